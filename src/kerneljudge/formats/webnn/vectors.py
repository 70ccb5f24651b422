"""A conformance vector as its file holds it, and as a call of a PyTorch function."""

import inspect
import math
import re
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from kerneljudge.config import read_text
from kerneljudge.core.case import Arguments
from kerneljudge.core.reading import parse_json, typed
from kerneljudge.errors import InputError, suggestion
from kerneljudge.formats.webnn.operators import OPERATORS

_DTYPES = ("float32", "float16", "int64", "uint64", "int32", "uint32", "int8", "uint8")
_NUMBER = re.compile(r"[-+]?(\d+n?|Infinity|NaN)")
Number = int | float | str


class Descriptor(msgspec.Struct, rename="camel"):
    shape: list[int]
    data_type: str


class Operand(msgspec.Struct):
    data: list[Number] | Number  # flat and row-major, or one number to fill with
    descriptor: Descriptor

    def tensor(self) -> Tensor:
        shape, dtype = self.descriptor.shape, getattr(torch, self.descriptor.data_type)
        listed = self.data if isinstance(self.data, list) else [self.data]
        numbers = [_number(item) for item in listed]
        if dtype.is_floating_point:
            values = torch.tensor([float(number) for number in numbers], dtype=torch.float64)
        else:  # wrapping, as JavaScript's typed arrays do
            values = torch.tensor([(int(n) + (1 << 63)) % (1 << 64) - (1 << 63) for n in numbers])
        values = values.to(dtype)
        return values.reshape(shape) if listed is self.data else values[0].expand(shape).clone()


class Operator(msgspec.Struct):
    name: str
    arguments: list[dict[str, Any]]  # a string among them may name a tensor
    outputs: str | list[str]

    @property
    def output_names(self) -> list[str]:
        return [self.outputs] if isinstance(self.outputs, str) else self.outputs


class Graph(msgspec.Struct, rename="camel"):
    inputs: dict[str, Operand]
    operators: list[Operator]
    expected_outputs: dict[str, Operand]


class Vector(msgspec.Struct):
    name: str
    graph: Graph

    @property
    def dtype(self) -> str:
        return next(iter(self.graph.inputs.values())).descriptor.data_type

    @property
    def elements(self) -> int:
        operands = (*self.graph.inputs.values(), *self.graph.expected_outputs.values())
        return sum(math.prod(operand.descriptor.shape) for operand in operands)

    def arguments(self) -> Arguments:
        """For its one operator, or for `run_graph` if it has several."""
        graph = self.graph
        inputs = {name: operand.tensor() for name, operand in graph.inputs.items()}
        if len(graph.operators) == 1:
            return _call(graph.operators[0], inputs)
        return (inputs, msgspec.to_builtins(graph.operators), list(graph.expected_outputs)), {}

    def expected(self) -> list[Tensor]:
        outputs, operators = self.graph.expected_outputs, self.graph.operators
        names = operators[0].output_names if len(operators) == 1 else list(outputs)
        return [outputs[name].tensor() for name in names]


class _File(msgspec.Struct):
    tests: list[Vector]


def run_graph(
    inputs: dict[str, Tensor], operators: list[dict[str, Any]], outputs: list[str]
) -> list[Tensor]:
    values = dict(inputs)
    for operator in (Operator(**fields) for fields in operators):
        args, kwargs = _call(operator, values)
        result = OPERATORS[operator.name](*args, **kwargs)
        results = [result] if isinstance(result, Tensor) else result
        values |= dict(zip(operator.output_names, results, strict=True))
    return [values[name] for name in outputs]


def read_vectors(file: Path) -> list[Vector]:
    vectors = typed(parse_json(read_text(file), file), _File, file, "WebNN's vectors").tests
    for number, vector in enumerate(vectors):
        graph, where = vector.graph, f"{file}: tests[{number}].graph"
        groups = {"inputs": graph.inputs, "expectedOutputs": graph.expected_outputs}
        for key, part in (groups | {"operators": graph.operators}).items():
            if not part:
                raise InputError(f"{where}.{key}: there are none.")
        for key, operands in groups.items():
            for name, operand in operands.items():
                _check_operand(operand, f"{where}.{key}.{name}")
        made = {name for operator in graph.operators for name in operator.output_names}
        unmatched = graph.expected_outputs.keys() - made
        if len(graph.operators) == 1:
            unmatched |= made - graph.expected_outputs.keys()
        if unmatched:
            raise InputError(f"{where}.expectedOutputs: '{min(unmatched)}' matches no output.")
    return vectors


def unsupported(vector: Vector) -> str | None:
    """What it has that is not lowered here."""
    graph = vector.graph
    for operand in (*graph.inputs.values(), *graph.expected_outputs.values()):
        if operand.descriptor.data_type not in _DTYPES:
            return f"PyTorch has no {operand.descriptor.data_type}"
    for operator in graph.operators:
        if operator.name not in OPERATORS:
            return f"the operator {operator.name} is not lowered"
        args, options = _call(operator, {})
        try:
            inspect.signature(OPERATORS[operator.name]).bind(*args, **options)
        except TypeError as error:
            return f"{operator.name}: {error}"
    return None


def _check_operand(operand: Operand, where: str) -> None:
    shape, dtype = operand.descriptor.shape, operand.descriptor.data_type
    if dtype not in (*_DTYPES, "int4", "uint4"):
        hint = suggestion(dtype, _DTYPES)
        raise InputError(f"{where}.descriptor.dataType: unknown dtype '{dtype}'.{hint}")
    if min(shape, default=0) < 0:
        raise InputError(f"{where}.descriptor.shape: {shape} has a negative size.")
    if isinstance(operand.data, list) and len(operand.data) != math.prod(shape):
        raise InputError(f"{where}.data: {len(operand.data)} values do not fill {shape}.")
    for item in operand.data if isinstance(operand.data, list) else [operand.data]:
        spelled = not isinstance(item, str) or _NUMBER.fullmatch(item)
        if not spelled or ("int" in dtype and not math.isfinite(_number(item))):
            raise InputError(f"{where}.data: '{item}' is no {dtype}.")


def _call(operator: Operator, tensors: dict[str, Tensor]) -> Arguments:
    def value(item: Any) -> Any:
        if isinstance(item, list):
            return [value(part) for part in item]
        if isinstance(item, str) and item in tensors:
            return tensors[item]
        return _number(item) if isinstance(item, str) and _NUMBER.fullmatch(item) else item

    args, options = [], {}
    for key, item in (pair for argument in operator.arguments for pair in argument.items()):
        if key == "options" and isinstance(item, dict):
            options = {name: value(option) for name, option in item.items() if name != "label"}
        else:
            args.append(value(item))
    return tuple(args), options


def _number(item: Number) -> int | float:
    if not isinstance(item, str):
        return item
    return float(item) if item.endswith(("Infinity", "NaN")) else int(item.removesuffix("n"))
