"""Noise propagation: run a function while float64 twins of its tensors follow along.

The function itself sees its ordinary tensors, so hard-coded dtypes, control flow and autograd
behave as usual. Beside each result are several lanes. The first is the truth. In the others,
every operator adds its rule's noise, and their spread around the truth is the budget.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.discontinuities import decided, jumps, linear_lanes, near_kinks
from kerneljudge.numerics.formats import (
    Arithmetic,
    Precision,
    default_dtype,
    raise_machine_fault,
    roundoff,
    ulp,
)
from kerneljudge.numerics.noise import Noise
from kerneljudge.numerics.rules import rule_for
from kerneljudge.numerics.rules.base import Kind, Rule
from kerneljudge.numerics.rules.composites import chained
from kerneljudge.numerics.rules.conditioned import GENERIC
from kerneljudge.numerics.rules.random import LIKE_PYTORCH
from kerneljudge.numerics.tensors import is_inexact, leaves, tensors
from kerneljudge.numerics.truth import arithmetic_of, deviations, evaluate
from kerneljudge.numerics.twins import Twins
from kerneljudge.numerics.unfused import run_as_usual
from kerneljudge.torchapi import DispatchMode, Operator, is_chain, is_view, storage_id

_OPERAND = torch.ops.aten.lift_fresh_copy.default  # see rules.base.stored
_ITEM = torch.ops.aten._local_scalar_dense.default
_UNDECLARED_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
_COMPUTED = (Kind.ROUNDING, Kind.ELEMENTARY, Kind.PRODUCT)


class Shadow(DispatchMode):
    """Follows the operators run under it, with `samples` noisy lanes."""

    def __init__(
        self, samples: int, noise: Noise, precision: Precision = "full", slack: float = 1.0
    ) -> None:
        super().__init__()
        self.slack = slack
        self.generic: set[str] = set()  # operators met that have no proper rule
        self.jumps: set[str] = set()  # those whose result can leap when an input is rounded
        self.twins = Twins(samples + 1)
        self._noise, self._precision = noise, precision

    def dispatch(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_view(op) or (family(op) in _UNDECLARED_VIEWS and "out" not in kwargs):
            return op(*args, **kwargs)
        call = Call(op, args, kwargs)
        if op == _ITEM:
            number = call.run()
            self.twins.keep_number(number, call["self"])
            return number
        rule = rule_for(call)
        if is_chain(op):
            with self:
                return chained(call)
        if rule.kind in (Kind.RANDOM, Kind.UNINITIALISED) or rule is LIKE_PYTORCH:
            return self._as_constant(call)
        moves = rule.kind in (Kind.EXACT, Kind.CHOICE) and not narrows(call) and op != _OPERAND
        if moves and not self._has_noise(call):
            return call.run()
        if jumps(call) or any(not is_inexact(t) and self.twins.followed(t) for t in call.tensors()):
            self.jumps.add(str(op))
        for written in tensors(call.written()):
            self.twins.follow(written)
        lanes = self._lane_calls(call)
        result = run_as_usual(call)
        if not any(map(is_inexact, leaves(result))) and not self._has_noise(call):
            return result
        arithmetic = self._arithmetic(call, result)
        outputs = self.step(rule, lanes, arithmetic, self._known_truth(call, rule, result))
        for real, values in zip(leaves(result), outputs, strict=False):
            if isinstance(real, Tensor) and _fits(values[0], real):
                fitting = [value if _fits(value, real) else values[0] for value in values]
                self.twins.bind(real, self._at_edge(call, real, fitting, moves))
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
        if rule.bias and (bias := rule.bias(lanes[0], arithmetic)):
            rows[1:] = [_shrunk(row, rows[0], bias * self._noise.sign()) for row in rows[1:]]
        near_kinks(lanes, rows)
        return list(zip(*rows, strict=True))

    def _deviations(
        self, rule: Rule, call: Call, truth: Any, arithmetic: Arithmetic
    ) -> list[Tensor | None]:
        """Slack multiplies the working type's share of a rule's noise, and no other."""
        arithmetic = replace(arithmetic, slack=self.slack)
        whole = deviations(rule, call, truth, arithmetic)
        if self.slack == 1:
            return whole
        plain = Arithmetic(arithmetic.working, slack=self.slack)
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
        except RuntimeError as error:
            raise_machine_fault(error)
            # Noise took an argument out of a checked domain, such as a probability past 1.
            return None

    def _noisy(self, value: Any, deviation: Tensor | None, fresh: bool) -> Any:
        if deviation is None or not is_inexact(value) or value.shape != deviation.shape:
            return value
        return (self._noise.add_to if fresh else self._noise.added)(value, deviation)

    def _known_truth(self, call: Call, rule: Rule, result: Any) -> Any:
        return None

    def _arithmetic(self, call: Call, result: Any) -> Arithmetic:
        return arithmetic_of(result, self._precision)

    def _has_noise(self, call: Call) -> bool:
        """Whether any rounding has touched its arguments."""
        return any(map(self.twins.followed, call.tensors()))

    def _at_edge(
        self, call: Call, real: Tensor, lanes: Sequence[Any], moves: bool
    ) -> Sequence[Any]:
        """Add the rounding to the result's own type, where that is not the working one."""
        rounds = is_inexact(real) and not moves and call.op != _OPERAND
        if rounds and (Arithmetic(real.dtype).narrow or narrows(call)):
            return self._rounded(lanes, real.dtype)
        return lanes

    def _rounded(self, lanes: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
        truth = lanes[0]
        deviation = torch.minimum(ulp(truth, dtype) / 12**0.5, truth.abs()).nan_to_num_(0, 0)
        return [truth, *(self._noise.added(lane, deviation) for lane in lanes[1:])]

    def _lane_calls(self, call: Call) -> list[Call]:
        return self.twins.lane_calls(call)

    def inside(self, outer: Call, call: Call, lanes: Sequence[Any]) -> Sequence[Any]:
        """The lanes of `call`, which is one of the parts of `outer`."""
        return lanes

    def _as_constant(self, call: Call) -> Any:
        """A random draw is what it is, in every lane."""
        result = call.run()
        for written in tensors(call.written()):
            self.twins.make_constant(written)
        return result


class _Parts(Shadow):
    """Inside one operator. The tensors are the truth already, and all steps share one type."""

    def __init__(self, outer: Shadow, arithmetic: Arithmetic, lanes: list[Call]) -> None:
        super().__init__(outer.twins.count - 1, outer._noise, arithmetic.precision, outer.slack)
        self.generic, self._working = outer.generic, arithmetic
        self._outer, self._call = outer, lanes[0]
        self._open: list[Operator] = [lanes[0].op]
        for twins in zip(*(lane.tensors() for lane in lanes), strict=True):
            if twins[0] is not twins[-1]:
                self.twins.adopt(twins[0], twins)
        self._inputs = {storage_id(tensor) for tensor in lanes[0].tensors()}

    def results(self, output: Tensor) -> list[Tensor]:
        """An output's lanes, in memory that no input's lanes share."""
        lanes = self.twins.lanes(output)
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

    def _arithmetic(self, call: Call, result: Any) -> Arithmetic:
        return self._working

    def _at_edge(
        self, call: Call, real: Tensor, lanes: Sequence[Any], moves: bool
    ) -> Sequence[Any]:
        if call.op == _OPERAND and self._working.narrow:
            return self._rounded(lanes, self._working.result)
        return self._outer.inside(self._call, call, lanes)


def _shrunk(values: list[Any], truths: list[Any], share: float) -> list[Any]:
    """Lanes shrink or grow, since a kernel may truncate in some of its products only."""
    return [
        value.sub(truth.nan_to_num(0, 0, 0), alpha=share) if is_inexact(value) else value
        for value, truth in zip(values, truths, strict=True)
    ]


def _has_values(call: Call) -> bool:
    """Whether there is any arithmetic to follow. An empty vector only stands in for None."""
    given = call.tensors()
    return all(t.numel() or (t.dim() == 1 and t is not given[0]) for t in given)


def narrows(call: Call) -> bool:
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
    """A shape can depend on values (`nonzero`), and then a lane cannot follow."""
    return isinstance(value, Tensor) and value.shape == real.shape
