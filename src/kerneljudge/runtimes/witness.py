"""Every operator's inputs and result inside a model, as a runtime that takes it whole has them."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from kerneljudge.core.case import Function
from kerneljudge.core.runtime import Runtime
from kerneljudge.numerics.nested import flatten
from kerneljudge.numerics.tensors import map_tensors, tensors
from kerneljudge.torchapi import Operator, is_view, schema


class Witnessing(Runtime):
    """Has another runtime run the model with all its intermediate values as outputs.

    Its function returns each aten call in order, as (name, args, kwargs, result).
    """

    def __init__(self, runtime: Runtime) -> None:
        super().__init__()
        self._runtime = runtime

    def build(self, reference: Function, random: bool = False) -> Function:
        def calls(*args: Any, **kwargs: Any) -> list[Any]:
            inputs = [tensor.detach().contiguous().clone() for tensor in tensors((args, kwargs))]
            with self._runtime.preparing():
                program = torch.export.export(_OnTensors(reference, args, kwargs), tuple(inputs))
                module = program.run_decompositions({}).module()  # functional, with chains whole
            nodes = _expose(module)
            values = self._runtime.build(module, random)(*inputs)
            return _calls(dict(zip(nodes, values, strict=True)))

        return calls


class _OnTensors(torch.nn.Module):
    def __init__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super().__init__()
        self.function, self.arguments = function, lambda: (args, kwargs)

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        remaining = iter(inputs)
        args, kwargs = map_tensors(lambda _: next(remaining), self.arguments())
        return tensors(self.function(*args, **kwargs))


def _expose(module: GraphModule) -> list[Node]:
    """Make it return every tensor that it reads or computes, and write none."""
    graph = module.graph
    *steps, output = graph.nodes
    output.args = ((),)
    for node in reversed(steps):
        writes = node.target is torch.ops.aten.copy_.default
        if writes or node.op == "call_module":  # the latter checks the inputs' shapes
            graph.erase_node(node)
    nodes = [node for node in graph.nodes if node is not output and _is_tensor(node, module)]
    with graph.inserting_before(output):
        output.args = ([graph.call_function(torch.ops.aten.clone.default, (n,)) for n in nodes],)
    graph.set_codegen(torch.fx.graph.CodeGen())
    module.recompile()
    return nodes


def _is_tensor(node: Node, module: GraphModule) -> bool:
    if node.op == "get_attr":
        return isinstance(operator.attrgetter(str(node.target))(module), Tensor)
    return node.op == "placeholder" or isinstance(node.meta.get("val"), Tensor)


def _calls(values: dict[Node, Tensor]) -> list[Any]:
    calls = []
    for node in next(iter(values)).graph.nodes:
        op = node.target
        if not isinstance(op, Operator) or is_view(op) or schema(op).aliases:
            continue
        if any(source not in values for source in node.all_input_nodes):
            continue
        # Of several results, those that the model never reads are None.
        parts = {u.args[1]: values.get(u) for u in node.users if u.target is operator.getitem}
        count = len(list(flatten(node.meta.get("val"))))
        result = values[node] if node in values else tuple(map(parts.get, range(count)))
        if tensors(result) and not _is_exposing(node):
            args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
            calls.append((str(op), tuple(_plain(args)), _plain(kwargs), result))
    return calls


def _is_exposing(node: Node) -> bool:
    return "val" not in node.meta


def _plain(value: Any) -> Any:
    """Without FX's immutable containers."""
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    return [_plain(part) for part in value] if isinstance(value, list | tuple) else value
