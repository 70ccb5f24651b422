"""A dry run of a problem: what a call takes and how it behaves, found without allocating."""

import math
import weakref
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from kerneljudge.formats.function.halving import Footprint
from kerneljudge.formats.function.modules import ProblemFault, problem_code, seeded
from kerneljudge.formats.kernelbench.problem_file import ProblemFile
from kerneljudge.formats.kernelbench.runner import Placement
from kerneljudge.formats.kernelbench.setup import Setup
from kerneljudge.formats.kernelbench.weights import held_state, parameters
from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.products import product_depth
from kerneljudge.numerics.results import named_leaves
from kerneljudge.numerics.tensors import leaves, map_tensors, tensors
from kerneljudge.torchapi import DispatchMode, Operator, is_view, storage_id

_MAX_NUMBERS = 200  # made up for `.item()`, on which a loop until convergence would never end
_MAX_SHAPES = 1 << 14
_shapes: dict[Any, Any] = {}  # PyTorch works most of them out in Python, slowly
Shapes = dict[Operator, list[Sequence[int]]]  # of each result in turn, and of a norm's groups


class TooLarge(ProblemFault):
    """A dry run would have passed its limit."""


class _Meter(DispatchMode):
    """Counts what the operators under it take. With no `limit`, tensors have no values."""

    def __init__(self, limit: int | None, most_calls: float = math.inf) -> None:
        super().__init__()
        self._limit, self._most_calls, self._alive = limit, most_calls, 0
        self._numbers = 0
        self.shapes: Shapes = defaultdict(list)
        self.restart()

    def restart(self) -> None:
        self._base, self.peak, self.results, self.calls, self.products = self._alive, 0, 0, 0, 0
        self.draws, self.population = 0, math.inf
        self.written: set[int] = set()

    def dispatch(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_view(op):
            view = op(*args, **kwargs)
            self.shapes[op] += [tensor.shape for tensor in tensors(view)]
            return view
        call = Call(op, args, kwargs)
        result = _without_values(call) if self._limit is None else self._within_limit(call)
        self.written |= set(map(storage_id, tensors(call.written())))
        given = set(map(storage_id, call.tensors()))
        for tensor in tensors(result):
            self.results += tensor.nbytes
            self.shapes[op].append(tensor.shape)
            if storage_id(tensor) not in given:
                self._hold(tensor)
        self._count(call, leaves(result))
        return result

    def _within_limit(self, call: Call) -> Any:
        assert self._limit is not None
        asked = 0 if call.tensors() else math.prod(call.get("size", ())) * 4
        if self._alive + asked > self._limit:
            raise TooLarge("it takes more memory than there is")
        return call.run()

    def _hold(self, tensor: Tensor) -> None:
        self._alive += tensor.nbytes
        self.peak = max(self.peak, self._alive - self._base)
        weakref.finalize(tensor.untyped_storage(), self._release, tensor.nbytes)

    def _release(self, size: int) -> None:
        self._alive -= size

    def _count(self, call: Call, results: list[Any]) -> None:
        name = family(call.op)
        self.calls += 1
        self._numbers += self._limit is None and name == "_local_scalar_dense"
        if self._numbers > _MAX_NUMBERS:
            raise RuntimeError("its loop depends on values")
        if self.calls > self._most_calls:
            raise TooLarge("it calls too many operators")
        if name == "native_group_norm":
            self.shapes[call.op].append([call["C"] // call["group"]])
        seeded_op = torch.Tag.nondeterministic_seeded in call.op.tags
        idle = call.get("dropout_p") == 0 or False in (call.get("train"), call.get("training"))
        self.draws += seeded_op and not idle
        if depth := product_depth(call):
            self.products += results[0].numel() * depth
        elif name == "convolution":  # transposed
            self.products += call["input"].numel() * math.prod(call["weight"].shape[1:])
        elif name.startswith("native_") and name.endswith("_norm") and call.get("training", True):
            self.population = min(self.population, results[0].numel() // max(1, results[1].numel()))


def _without_values(call: Call) -> Any:
    given = call.tensors()
    if given and not any(tensor.is_meta for tensor in given):
        return call.run()  # constants from NumPy, say
    if call.op == torch.ops.aten._local_scalar_dense.default:
        return 1.0 if call.args[0].is_floating_point() else 1
    if not all(tensor.is_meta for tensor in given):
        call = call.map_tensors(lambda tensor: tensor.to("meta"))
    if "device" in call.named:
        call = call.replace(device=torch.device("meta"))
    key = call.op, repr(map_tensors(_form, (call.args, call.kwargs)))
    written = tensors(call.written())
    if key in _shapes:
        return written[0] if _shapes[key] is None else map_tensors(_blank, _shapes[key])
    result = call.run()
    if len(_shapes) < _MAX_SHAPES and result is not None and call.get("out") is None:
        _shapes[key] = None if written and result is written[0] else map_tensors(_blank, result)
    return result


def _form(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.dtype


def _blank(like: Tensor) -> Tensor:
    return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="meta")


def survey(problem: ProblemFile, placement: Placement, limit: int) -> Setup:
    """Without values if it can be. Otherwise for real, in no more than `limit` bytes."""
    try:
        return survey_shapes(problem, placement)
    except ProblemFault as fault:
        try:
            return survey_values(problem, placement, limit)
        except TooLarge:
            raise TooLarge(f"it is too large to try, and without values {fault}") from None


def survey_shapes(
    problem: ProblemFile, placement: Placement, most_calls: float = math.inf
) -> Setup:
    with torch.device("meta"):
        return _survey(problem, replace(placement, device="meta"), _Meter(None, most_calls))


def shapes_at(problem: ProblemFile, sizes: dict[str, str]) -> Shapes:
    """Those that one call meets. There are none if it does not run so, or without values."""
    meter = _Meter(None)
    try:
        resized = problem.with_sizes(sizes)
        with torch.device("meta"):
            _survey(resized, Placement(torch.float32, "meta"), meter)
    except ProblemFault:
        return {}
    return meter.shapes


def survey_values(problem: ProblemFile, placement: Placement, limit: int) -> Setup:
    return _survey(problem, placement, _Meter(limit))


def _survey(problem: ProblemFile, placement: Placement, meter: _Meter) -> Setup:
    with meter, torch.no_grad(), seeded(0):
        inputs = placement.values(problem.inputs(0))
        model = placement.model(problem.model(0))
        setup = _call(model, inputs, meter)
        if setup.random and isinstance(model, Module):
            draws = meter.draws
            calmer = _call(model.eval(), inputs, meter)
            if meter.draws < draws:
                setup = replace(calmer, stateful=setup.stateful, evaluate=True)
    return replace(setup, sizes=problem.sizes)


def _call(model: Any, inputs: tuple[Any, ...], meter: _Meter) -> Setup:
    before = held_state(model)
    meter.restart()
    with problem_code("Model's forward"):
        outputs = tensors(named_leaves(model(*inputs)))
    footprint = Footprint(
        _bytes(tensors(inputs)),
        _bytes([*parameters(model).values(), *before.values()]),
        _bytes(outputs),
        meter.peak,
        meter.results,
        meter.calls,
        meter.products,
        None if meter.population == math.inf else int(meter.population),
        tuple(tuple(tensor.shape) for tensor in tensors(inputs)),
    )
    changed = (
        tensor is not before.get(place) or storage_id(tensor) in meter.written
        for place, tensor in held_state(model).items()
    )
    return Setup(
        footprint=footprint,
        random=meter.draws > 0,
        stateful=any(changed),
        mutates=any(storage_id(tensor) in meter.written for tensor in tensors(inputs)),
    )


def _bytes(held: list[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in held)
