"""Noise propagation: run a function while float64 twins of its tensors follow along.

The function itself sees its ordinary tensors, so hard-coded dtypes, control flow and autograd
behave as usual. Beside each result are several lanes. The first is the truth. In the others,
every operator adds its rule's noise, and their spread around the truth is the budget.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.discontinuities import decided, jumps, linear_lanes, near_kinks
from kerneljudge.numerics.formats import (
    Arithmetic,
    Precision,
    default_dtype,
    roundoff,
    ulp,
    wide_type,
    widen,
)
from kerneljudge.numerics.noise import Noise
from kerneljudge.numerics.rules import rule_for
from kerneljudge.numerics.rules.base import Kind, Rule
from kerneljudge.numerics.rules.composites import chained
from kerneljudge.numerics.rules.conditioned import GENERIC
from kerneljudge.numerics.rules.random import LIKE_PYTORCH
from kerneljudge.numerics.tensors import is_inexact, leaves, tensors, view_like
from kerneljudge.numerics.truth import arithmetic_of, as_float64, deviations, evaluate
from kerneljudge.numerics.unfused import run_as_usual
from kerneljudge.torchapi import DispatchMode, Operator, is_chain, is_view, storage_id

_OPERAND = torch.ops.aten.lift_fresh_copy.default  # see rules.base.stored
_ITEM = torch.ops.aten._local_scalar_dense.default
_UNDECLARED_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
_COMPUTED = (Kind.ROUNDING, Kind.ELEMENTARY, Kind.PRODUCT)


@dataclass(frozen=True)
class _Twin:
    dtype: torch.dtype  # of the real memory, which a view may reinterpret
    lanes: list[Tensor]


class Shadow(DispatchMode):
    """Follows the operators run under it, with `samples` noisy lanes."""

    def __init__(
        self, samples: int, noise: Noise, precision: Precision = "full", slack: float = 1.0
    ) -> None:
        super().__init__()
        self.slack = slack
        self.generic: set[str] = set()  # operators met that have no proper rule
        self.jumps: set[str] = set()  # those whose result can leap when an input is rounded
        self._count, self._noise, self._precision = samples + 1, noise, precision
        # Keyed by memory, so that views and in-place writes need no bookkeeping.
        self._twins: WeakKeyDictionary[Any, _Twin] = WeakKeyDictionary()
        self._numbers: dict[float, list[float]] = {}  # the lanes of what `.item()` gave

    def followed(self, tensor: Tensor) -> bool:
        """Whether any rounding went into it. If not, its own values are the truth."""
        twin = self._twins.get(tensor.untyped_storage())
        return twin is not None and twin.dtype == tensor.dtype.to_real()

    def lanes(self, tensor: Tensor) -> list[Tensor]:
        if not self.followed(tensor):
            return [widen(tensor.detach())] * self._count
        twin = self._twins[tensor.untyped_storage()]
        return [view_like(memory, tensor, wide_type(tensor.dtype)) for memory in twin.lanes]

    def number_lanes(self, number: float) -> list[Tensor] | None:
        """For a result that is a Python float, which only `.item()` can have rounded."""
        if not self._numbers:
            return None
        if number in self._numbers:
            return list(torch.tensor(self._numbers[number], dtype=torch.float64))
        # Python has worked on it, out of sight. It gets the noisiest number's relative noise.
        known = torch.tensor(
            [[*lanes, real] for real, lanes in self._numbers.items()], dtype=torch.float64
        )
        shares = (known[:, 1:] / known[:, :1]).nan_to_num(1, 1, 1)
        worst = shares[(shares - 1).abs().amax(1).argmax()]
        return [worst.new_tensor(number), *(number * (1 + (worst[:-1] - 1) * 2**0.5))]

    def _item(self, call: Call) -> Any:
        number = call.run()
        if type(number) is float and self.followed(call["self"]):
            self._numbers[number] = [lane.item() for lane in self.lanes(call["self"])]
        return number

    def dispatch(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_view(op) or (family(op) in _UNDECLARED_VIEWS and "out" not in kwargs):
            return op(*args, **kwargs)
        call = Call(op, args, kwargs)
        if op == _ITEM:
            return self._item(call)
        rule = rule_for(call)
        if is_chain(op):
            with self:
                return chained(call)
        if rule.kind in (Kind.RANDOM, Kind.UNINITIALISED) or rule is LIKE_PYTORCH:
            return self._as_constant(call)
        moves = rule.kind in (Kind.EXACT, Kind.CHOICE) and not _narrows(call) and op != _OPERAND
        if moves and not any(map(self.followed, call.tensors())):
            return call.run()
        if jumps(call) or any(not is_inexact(t) and self.followed(t) for t in call.tensors()):
            self.jumps.add(str(op))
        for written in tensors(call.written()):
            self._follow(written)
        lanes = self._lane_calls(call)
        result = run_as_usual(call)
        if self._is_plain(call, result):
            return result
        arithmetic = self._arithmetic(result)
        outputs = self.step(rule, lanes, arithmetic, self._known_truth(call, rule, result))
        for real, values in zip(leaves(result), outputs, strict=False):
            if isinstance(real, Tensor) and all(_fits(value, real) for value in values):
                self._bind(real, self._at_edge(call, real, values, moves))
        return result

    def step(
        self, rule: Rule, lanes: list[Call], arithmetic: Arithmetic, truth: Any = None
    ) -> list[Sequence[Any]]:
        """One operator on every lane; for each output, its lanes."""
        if rule.parts and _has_values(lanes[0]):
            inner = _Parts(self, arithmetic, lanes)
            with default_dtype(torch.float64), inner:
                outputs = leaves(rule.parts(lanes[0]))
            return [inner.results(out) if isinstance(out, Tensor) else [out] for out in outputs]
        if rule.kind == Kind.GENERIC:
            self.generic.add(str(lanes[0].op))
        truth = evaluate(rule, lanes[0], arithmetic) if truth is None else truth
        spreads = self._deviations(rule, lanes[0], truth, arithmetic)
        shifts = rule.backward(lanes[0], arithmetic) if rule.backward else {}
        rows = [leaves(truth)]
        products = None if shifts else linear_lanes(lanes, truth, arithmetic)
        for number, lane in enumerate(lanes[1:]):
            if products:
                values = [products[number]]
            elif not shifts and lane is lanes[0]:
                values = rows[0]
            else:
                values = self._lane(rule, lane, shifts, arithmetic) or rows[0]
                values = self._decide(rule, (lanes[0], lane), values, arithmetic)
            # Only a rule's own result is fresh: a moved value may be an input's memory.
            fresh = values is not rows[0] and rule.kind in _COMPUTED and not lane.written()
            rows.append([self._noisy(*pair, fresh) for pair in zip(values, spreads, strict=True)])
        near_kinks(lanes, rows)
        return list(zip(*rows, strict=True))

    def _deviations(
        self, rule: Rule, call: Call, truth: Any, arithmetic: Arithmetic
    ) -> list[Tensor | None]:
        """Slack multiplies the working type's share of a rule's noise, and no other."""
        whole = deviations(rule, call, truth, arithmetic)
        if self.slack == 1:
            return whole
        plain = Arithmetic(arithmetic.working)
        working = whole if plain == arithmetic else deviations(rule, call, truth, plain)
        return [
            total if total is None or part is None else total.add(part, alpha=self.slack - 1)
            for total, part in zip(whole, working, strict=True)
        ]

    def _decide(
        self, rule: Rule, lanes: tuple[Call, Call], values: list[Any], arithmetic: Arithmetic
    ) -> list[Any]:
        found = None if lanes[0].written() else decided(lanes[1], lanes[0], values)
        others = found and self._lane(rule, found[0], {}, arithmetic)
        if not found or not others or len(others) != len(values):
            return values
        return [b if taken else a for a, b, taken in zip(values, others, found[1], strict=True)]

    def _lane(
        self, rule: Rule, lane: Call, shifts: dict[str, Tensor], arithmetic: Arithmetic
    ) -> list[Any] | None:
        moved = {
            k: self._noise.added(lane[k], by.nan_to_num(0, 0) * self.slack)
            for k, by in shifts.items()
        }
        try:
            return leaves(evaluate(rule, lane.replace(**moved) if moved else lane, arithmetic))
        except (torch.OutOfMemoryError, torch.AcceleratorError):
            raise
        except RuntimeError as error:
            if "can't allocate memory" in str(error):  # the CPU's allocator has no type of its own
                raise MemoryError(str(error)) from error
            # Noise took an argument out of a checked domain, such as a probability past 1.
            return None

    def _noisy(self, value: Any, deviation: Tensor | None, fresh: bool) -> Any:
        if deviation is None or not is_inexact(value) or value.shape != deviation.shape:
            return value
        return (self._noise.add_to if fresh else self._noise.added)(value, deviation)

    def _known_truth(self, call: Call, rule: Rule, result: Any) -> Any:
        return None

    def _arithmetic(self, result: Any) -> Arithmetic:
        return arithmetic_of(result, self._precision)

    def _is_plain(self, call: Call, result: Any) -> bool:
        """Integer results of values that no rounding has touched."""
        inexact = any(map(is_inexact, leaves(result)))
        return not inexact and not any(map(self.followed, call.tensors()))

    def _at_edge(
        self, call: Call, real: Tensor, lanes: Sequence[Any], moves: bool
    ) -> Sequence[Any]:
        """Add the rounding to the result's own type, where that is not the working one."""
        rounds = is_inexact(real) and not moves and call.op != _OPERAND
        if rounds and (Arithmetic(real.dtype).narrow or _narrows(call)):
            return self._rounded(lanes, real.dtype)
        return lanes

    def _rounded(self, lanes: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
        truth = lanes[0]
        deviation = torch.minimum(ulp(truth, dtype) / 12**0.5, truth.abs()).nan_to_num_(0, 0)
        return [truth, *(self._noise.added(lane, deviation) for lane in lanes[1:])]

    def _lane_calls(self, call: Call) -> list[Call]:
        call = call.functional()
        arguments = call.tensors()
        lanes = {id(tensor): self.lanes(tensor) for tensor in arguments}

        # A small whole number is more likely a constant of the code's own.
        floats = (v for v in call.args if type(v) is float and (v % 1 or abs(v) > 1024))
        numbers = [v for v in floats if v in self._numbers]

        def twin(value: Any, index: int) -> Any:
            if isinstance(value, Tensor):
                return lanes[id(value)][index]
            known = type(value) is float and value in numbers
            return self._numbers[value][index] if known else widen(value)

        def lane(index: int) -> Call:
            return as_float64(call.map(lambda value: twin(value, index)))

        if not numbers and not any(map(self.followed, arguments)):
            return [lane(0)] * self._count
        return [lane(index) for index in range(self._count)]

    def _as_constant(self, call: Call) -> Any:
        """A random draw is what it is, in every lane."""
        result = call.run()
        for written in filter(self.followed, tensors(call.written())):
            self._bind(written, [widen(written)] * self._count)
        return result

    def _follow(self, tensor: Tensor) -> None:
        """Give a tensor lanes of its own, which start from its present values."""
        if not self.followed(tensor):
            count = tensor.untyped_storage().nbytes() // tensor.itemsize
            whole = widen(tensor.detach().as_strided((count,), (1,), 0))
            self.adopt(tensor, [whole.clone() for _ in range(self._count)])

    def adopt(self, tensor: Tensor, memories: Sequence[Tensor]) -> None:
        self._twins[tensor.untyped_storage()] = _Twin(tensor.dtype.to_real(), list(memories))

    def _bind(self, real: Tensor, lanes: Sequence[Tensor]) -> None:
        if real.numel() == 0:
            return
        if not self.followed(real):
            if _interchangeable(real, lanes):
                self.adopt(real, lanes)
                return
            self._follow(real)
        for target, value in zip(self.lanes(real), lanes, strict=True):
            target.copy_(value)


class _Parts(Shadow):
    """Inside one operator. The tensors are the truth already, and all steps share one type."""

    def __init__(self, outer: Shadow, arithmetic: Arithmetic, lanes: list[Call]) -> None:
        super().__init__(outer._count - 1, outer._noise, arithmetic.precision, outer.slack)
        self.generic, self._working = outer.generic, arithmetic
        self._open: list[Operator] = [lanes[0].op]
        for twins in zip(*(lane.tensors() for lane in lanes), strict=True):
            if twins[0] is not twins[-1]:
                self.adopt(twins[0], twins)
        self._inputs = {storage_id(tensor) for tensor in lanes[0].tensors()}

    def results(self, output: Tensor) -> list[Tensor]:
        """An output's lanes, in memory that no input's lanes share."""
        lanes = self.lanes(output)
        return [lane.clone() for lane in lanes] if storage_id(output) in self._inputs else lanes

    def dispatch(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = Call(op, args, kwargs)
        parts = None if is_view(op) or call.written() else rule_for(call).parts
        # PyTorch's decompositions can lead back to the operator that they started from.
        if not parts or op in self._open or not _has_values(call):
            return super().dispatch(op, args, kwargs)
        if rule_for(call).scratch:  # the parts may leave those outputs out
            return super().dispatch(op, args, kwargs)
        self._open.append(op)
        with self:
            result = parts(call)
        self._open.pop()
        return result

    def step(
        self, rule: Rule, lanes: list[Call], arithmetic: Arithmetic, truth: Any = None
    ) -> list[Sequence[Any]]:
        looped = rule.parts and lanes[0].op in self._open
        return super().step(GENERIC if looped else rule, lanes, arithmetic, truth)

    def _known_truth(self, call: Call, rule: Rule, result: Any) -> Any:
        return None if rule.truth or call.written() else result

    def _lane_calls(self, call: Call) -> list[Call]:
        first, *others = super()._lane_calls(call)
        # The first lane is the real tensor here, which the real call is about to overwrite.
        return [first.copy() if call.written() else first, *others]

    def _arithmetic(self, result: Any) -> Arithmetic:
        return self._working

    def _at_edge(
        self, call: Call, real: Tensor, lanes: Sequence[Any], moves: bool
    ) -> Sequence[Any]:
        narrow = call.op == _OPERAND and self._working.narrow
        return self._rounded(lanes, self._working.result) if narrow else lanes


def _has_values(call: Call) -> bool:
    """Whether there is any arithmetic to follow. An empty vector only stands in for None."""
    given = call.tensors()
    return all(t.numel() or (t.dim() == 1 and t is not given[0]) for t in given)


def _narrows(call: Call) -> bool:
    """Whether it is a cast to a floating type with fewer bits."""
    source = call.get("src") if "non_blocking" in call.named else None
    if source is not None:
        target = call["self"].dtype
    elif "non_blocking" in call.named:
        source, target = call["self"], call.get("dtype", call["self"].dtype)
    else:
        return False
    inexact = is_inexact(source) and (target.is_floating_point or target.is_complex)
    return inexact and roundoff(target) > roundoff(source.dtype)


def _fits(value: Any, real: Tensor) -> bool:
    """A shape can depend on values (`nonzero`), and then the lanes cannot follow."""
    return isinstance(value, Tensor) and value.shape == real.shape


def _interchangeable(real: Tensor, lanes: Sequence[Tensor]) -> bool:
    """Whether the lanes can serve as the twin's memory, without a copy."""
    if len({lane.data_ptr() for lane in lanes}) < len(lanes) or real.is_conj():
        return False
    slots = real.untyped_storage().nbytes() // real.itemsize
    return all(
        lane.dtype == wide_type(real.dtype)
        and (lane.stride(), lane.storage_offset()) == (real.stride(), real.storage_offset())
        and lane.untyped_storage().nbytes() == slots * lane.itemsize
        and not lane.is_conj()
        for lane in lanes
    )
