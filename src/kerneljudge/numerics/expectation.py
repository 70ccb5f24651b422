"""What a right result of one call looks like, and the check of an outcome against it."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.compare import (
    Budget,
    Finding,
    Measure,
    Mismatch,
    as_measure,
    errors,
    measure,
)
from kerneljudge.numerics.excuses import excuse, excuse_property, is_blind
from kerneljudge.numerics.formats import AS_DERIVED, Tolerance, widen
from kerneljudge.numerics.nested import leaves
from kerneljudge.numerics.semantics import (
    as_tensor,
    check_aliasing,
    check_form,
    check_mutation,
    check_nesting,
)
from kerneljudge.numerics.tensors import pieces
from kerneljudge.torchapi import outside_modes

Budgets = list[Budget | None]  # one an output; None compares it with the reference's, exactly
# Budgets at a tolerance, the cheap ones first. Passing any stage is a pass.
Stages = Callable[[Tolerance], Iterator[Budgets]]

_HOPELESS_ELEMENTS = 16
_REMARKS_KEPT = 5


@dataclass(frozen=True)
class Output:
    """One value to judge: a result, or else an input that the call writes."""

    name: str | None
    result: int | None = None  # its position among the result's leaves
    argument: int | None = None  # or among the input arrays
    judged: bool = True
    other_dtypes: tuple[torch.dtype, ...] = ()
    leaf: int | None = None  # or, for a number, among all the inputs' leaves

    def of(self, outcome: Outcome) -> Any:
        if self.result is not None:
            return outcome.results[self.result]
        if self.leaf is not None:
            found = leaves((outcome.args, outcome.kwargs))
            return found[self.leaf] if self.leaf < len(found) else None
        return outcome.arrays[self.argument or 0]


def values_of(outputs: Iterable[Output], outcome: Outcome) -> list[Any]:
    """With numbers as tensors, and without gradients."""
    values = (as_tensor(output.of(outcome)) for output in outputs)
    return [value.detach() if isinstance(value, Tensor) else value for value in values]


@dataclass(frozen=True)
class Assessment:
    """The verdict on one outcome."""

    mismatch: Mismatch | None  # None if it is right
    margin: float  # the share of the limit that it used; infinite for a fault that has no size
    slack_needed: float = 1.0  # the least slack at which it would pass too
    excuses: tuple[str, ...] = ()  # a sentence for each output that was excused
    blind: tuple[str | None, ...] = ()  # the outputs in which zeros would have passed as well
    labels: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    ulps: float | None = None  # the most among its outputs, each at its worst element


def most_ulps(parts: Iterable[Assessment | Measure]) -> float | None:
    return max((part.ulps for part in parts if part.ulps is not None), default=None)


def combined(parts: Iterable[Assessment]) -> Assessment:
    """The first part that fails, or else what all the parts come to."""
    passed = [Assessment(None, 0.0)]
    for part in parts:
        if part.mismatch:
            return part
        passed.append(part)

    def merged(name: str) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(each for part in passed for each in getattr(part, name)))

    return Assessment(
        None,
        margin=max(part.margin for part in passed),
        slack_needed=max(part.slack_needed for part in passed),
        ulps=most_ulps(passed),
        excuses=merged("excuses")[:_REMARKS_KEPT],
        blind=merged("blind"),
        labels=merged("labels"),
        notes=merged("notes")[:_REMARKS_KEPT],
    )


@dataclass
class Expectation:
    """Made by `expect_call` or `expect_function`. Budgets are computed when first needed."""

    inputs: Outcome  # as they were before the call
    reference: Outcome  # the reference's own, in the same types
    outputs: list[Output]
    rule: str
    writable: list[Tensor] = field(default_factory=list)
    aliases: bool | None = None  # whether an operator's schema declares any; None for a function
    stages: Stages | None = None  # None: exactly the reference's values
    defining_property: Callable[[list[Any], list[Any]], Finding] | None = None
    # For a result too large to judge at once. Its arguments are as for `assess`.
    in_parts: Callable[[Outcome, Tolerance, bool], Assessment] | None = None
    tolerance: Tolerance = AS_DERIVED
    labels: tuple[str, ...] = ()  # of every assessment
    notes: tuple[str, ...] = ()
    # The results as the reference gives them, where `reference` has an unsorted top-k's in order.
    unsorted: list[Any] | None = None
    _computed: dict[Tolerance, tuple[list[Budgets], Iterator[Budgets]]] = field(
        default_factory=dict
    )

    @property
    def own_results(self) -> list[Any]:
        """What another harness would compare with."""
        return self.reference.results if self.unsorted is None else self.unsorted

    def assess(self, outcome: Outcome, *, excusing: bool = True) -> Assessment:
        """With `excusing`, an output may be about as far out as the reference's own is."""
        with outside_modes():
            found = self._assess(outcome, excusing)
            if found.mismatch:
                mismatch = replace(found.mismatch, allclose_accepts=self._allclose(outcome))
                found = replace(found, mismatch=mismatch)
        if not (self.labels or self.notes):
            return found
        return replace(found, labels=self.labels + found.labels, notes=self.notes + found.notes)

    def check(self, outcome: Outcome) -> Mismatch | None:
        """The fault, if there is one, with nothing excused."""
        return self.assess(outcome, excusing=False).mismatch

    def budgets(self, tolerance: Tolerance | None = None) -> Iterator[Budgets]:
        tolerance = tolerance or self.tolerance
        if self.stages is None:
            yield [None] * len(self.outputs)
            return
        if tolerance not in self._computed:
            self._computed[tolerance] = [], self.stages(tolerance)
        computed, remaining = self._computed[tolerance]
        yield from list(computed)
        # Not `yield from`, which would close the source when a caller stops early.
        for budgets in remaining:
            computed.append(budgets)
            yield budgets

    def _latest_budgets(self) -> Budgets:
        """The last stage that has been computed, or else the first."""
        first = next(self.budgets())
        return self._computed[self.tolerance][0][-1] if self.stages else first

    def _assess(self, outcome: Outcome, excusing: bool) -> Assessment:
        if wrong := self._check_forms(outcome):
            return Assessment(wrong, math.inf)
        strays = self._strays(outcome)
        if strays is None:
            return self._assess_values(outcome, excusing)
        if not excusing or strays != self._strays(self.reference):
            return Assessment(strays, math.inf)
        found = self._assess_values(outcome, excusing)
        return replace(found, excuses=(f"The reference too {strays}.", *found.excuses))

    def _check_forms(self, outcome: Outcome) -> Mismatch | None:
        count, expected_count = len(outcome.results), len(self.reference.results)
        if count != expected_count:
            return Mismatch(f"returned {count} values, due {expected_count}")
        if len(outcome.arrays) != len(self.reference.arrays):
            count, expected_count = len(outcome.arrays), len(self.reference.arrays)
            return Mismatch(f"left {count} tensors among its inputs, due {expected_count}")
        if self.aliases is not None and (wrong := check_nesting(outcome, self.reference)):
            return wrong
        for output in filter(lambda output: output.judged, self.outputs):
            got, expected = output.of(outcome), output.of(self.reference)
            wrong = check_form(got, expected, *output.other_dtypes)
            if not wrong and self.aliases is not None and isinstance(got, Tensor):
                declared = self.aliases or output.argument is not None
                wrong = check_aliasing(got, outcome, expected, self.reference, declared)
            if wrong:
                return self._strays(outcome) or replace(wrong, output=output.name)
        return None

    def _strays(self, outcome: Outcome) -> Mismatch | None:
        if len(outcome.arrays) != len(self.inputs.arrays):  # as the reference's; all are outputs
            return None
        return check_mutation(self.inputs, outcome, self.writable)

    def _assess_values(self, outcome: Outcome, excusing: bool) -> Assessment:
        if self.in_parts:
            return self.in_parts(outcome, self.tolerance, excusing)
        got = self._values(outcome)
        if self.defining_property:
            return self._by_property(got, excusing)
        declared = self.tolerance
        if declared.slack == 1 or declared.extreme:
            return self._by_budgets(got, declared, excusing)
        plain = replace(declared, slack=1.0)
        # Most results need no slack, and one round of samples shows it.
        found = self._by_budgets(got, plain, excusing=False, stages=1)
        all_float32 = all(budget.follows_slack for budget in next(self.budgets(plain)) if budget)
        if found.mismatch is None:
            return replace(found, margin=found.margin / declared.slack) if all_float32 else found
        found = self._by_budgets(got, declared, excusing)
        if found.mismatch or not (without := self._by_budgets(got, plain, excusing)).mismatch:
            return found
        if all_float32:
            needed = min(without.margin, declared.slack)
            found = replace(found, margin=needed / declared.slack)
        else:
            needed = _slack_between(without.margin, found.margin, declared.slack)
        note = f"It needed a slack of {needed:.1f}, of the {declared.slack:g} allowed."
        return replace(
            found, slack_needed=needed, labels=("needed slack",), notes=(note, *found.notes)
        )

    def _by_property(self, got: list[Any], excusing: bool) -> Assessment:
        assert self.defining_property is not None
        own = self._values(self.reference)
        found = as_measure(self.defining_property(got, own))
        if found.mismatch and excusing:
            theirs = as_measure(self.defining_property(own, own))
            if why := excuse_property(found, theirs):
                return Assessment(None, 1.0, excuses=(_excused(None, why),), blind=(None,))
        return Assessment(found.mismatch, found.margin)

    def _by_budgets(
        self, got: list[Any], tolerance: Tolerance, excusing: bool, stages: int | None = None
    ) -> Assessment:
        own = self._values(self.reference)
        pending = [p for p, o in enumerate(self.outputs) if o.judged and isinstance(own[p], Tensor)]
        held: dict[int, Budget] = {}
        found: dict[int, Measure] = {}
        excuses: dict[int, str] = {}

        def is_excused(position: int) -> bool:
            granted = excuse(got[position], own[position], held[position]) if excusing else None
            if granted:
                found[position], excuses[position] = granted
            return granted is not None

        failed = None
        for budgets in islice(self.budgets(tolerance), stages):
            for position in pending:
                held[position] = budgets[position] or Budget(own[position])
                found[position] = measure(got[position], held[position])
            pending = [p for p in pending if found[p].mismatch]
            lost = [p for p in pending if _is_hopeless(got[p], held[p])]
            failed = next((p for p in lost if not is_excused(p)), None)
            pending = [p for p in pending if p not in excuses]
            if failed is not None or not pending:
                break
        else:
            failed = next((p for p in pending if not is_excused(p)), None)
        if failed is not None:
            mismatch = found[failed].mismatch
            assert mismatch is not None
            named = replace(mismatch, output=self.outputs[failed].name)
            return Assessment(named, found[failed].margin, ulps=found[failed].ulps)
        names = [self.outputs[position].name for position in excuses]
        # An operator's own limits are no estimate, so only an excuse can make them say nothing.
        doubted = held if self.aliases is None else excuses
        blind = [p for p in doubted if is_blind(got[p], own[p], held[p], excused=p in excuses)]
        return Assessment(
            None,
            margin=max((each.margin for each in found.values()), default=0.0),
            excuses=tuple(map(_excused, names, excuses.values())),
            blind=tuple(self.outputs[position].name for position in blind),
            ulps=most_ulps(found.values()),
            notes=tuple(_loose(self.outputs[p].name, b) for p, b in held.items() if b.loose),
        )

    def _values(self, outcome: Outcome) -> list[Any]:
        return values_of(self.outputs, outcome)

    def _allclose(self, outcome: Outcome) -> bool:
        """Whether the usual check, of results and written arguments, would accept this."""
        if len(outcome.arrays) != len(self.reference.arrays):
            return False
        written = [output for output in self.outputs if output.judged and output.result is None]
        got = [*map(as_tensor, outcome.results), *values_of(written, outcome)]
        expected = [*map(as_tensor, self.own_results), *values_of(written, self.reference)]
        return len(got) == len(expected) and all(
            check_form(mine, theirs) is None and all(map(_are_close, pieces(mine), pieces(theirs)))
            for mine, theirs in zip(got, expected, strict=True)
            if isinstance(theirs, Tensor)
        )


def _are_close(mine: Tensor, theirs: Tensor) -> bool:
    return torch.allclose(widen(mine), widen(theirs), rtol=1e-2, atol=1e-2, equal_nan=True)


def _excused(name: str | None, why: str) -> str:
    return f"Excused {name or 'the result'}: {why}."


def _loose(name: str | None, budget: Budget) -> str:
    return (
        f"In {name or 'the result'}, {budget.loose:,} of {budget.truth.numel():,} elements depend "
        "on several close decisions, and are held only to the spread that those give."
    )


def _is_hopeless(got: Tensor, budget: Budget) -> bool:
    """The one rule for rejecting early: a tenth of it is further out than sampling could mend."""
    if budget.doubt == 1 or math.isinf(budget.doubt):
        return budget.doubt == 1
    far = errors(got, budget) > budget.doubt
    return int(far.sum()) >= max(_HOPELESS_ELEMENTS, got.numel() // 10)


def _slack_between(margin_without: float, margin_with: float, slack: float) -> float:
    """The slack at which the margin is 1. A limit's square is linear in the square of the slack."""
    least, most = margin_without**-2, max(margin_with, 1e-9) ** -2
    return math.sqrt(1 + (slack**2 - 1) * (1 - least) / (most - least))
