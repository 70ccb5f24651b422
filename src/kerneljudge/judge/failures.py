"""A task's failures, grouped by cause. Each group keeps its count and one example."""

import ast
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from kerneljudge.core.assumptions import WIDER
from kerneljudge.core.case import GIVEN, Case
from kerneljudge.core.problem import Problem
from kerneljudge.core.records import Failure, Kernel, Verdict
from kerneljudge.deadline import OutOfTime
from kerneljudge.inputs.causes import (
    CUT_DOWN,
    EXTREME,
    FORMS,
    LATER_CALLS,
    ORDINARY,
    SPECIAL,
    UPDATED,
    Cause,
    assumptions_of,
    cause_of,
)
from kerneljudge.numerics.tensors import tensors
from kerneljudge.process.child import Ended

# The gravest decides. Wrong values say more about a kernel than a case that it refused.
GRAVITY = (Verdict.CRASH, Verdict.TIMEOUT, Verdict.FOUL, Verdict.WRONG, Verdict.ERROR)
_GROUPS_KEPT, _GROUPS_SHRUNK = 6, 3
_SHRINK_SECONDS, _SHRINK_ELEMENTS = 5.0, 1 << 21  # for each group

# The verdict and the failure on a case, or None if the kernel is right on it.
Retry = Callable[[Case], tuple[Verdict, Failure] | None]


@dataclass(eq=False)
class _Group:
    verdict: Verdict
    cause: Cause
    example: Failure
    case: Case | None  # if one call shows it; the smallest, once it is shrunk
    count: int = 1
    needs_extremes: bool = False  # each of its cases had extreme values in another form
    common: tuple[str, ...] = ()  # the assumptions that would leave all its cases out

    @property
    def summary(self) -> Failure:
        """A narrow word that leaves out all its cases spares a trial of the example's own."""
        narrow = (word for word in self.common if word in WIDER)
        assumption = next(narrow, self.example.assumption)
        return replace(self.example, count=self.count, verdict=self.verdict, assumption=assumption)


@dataclass
class Failures:
    _groups: list[_Group] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict | None:
        found = {group.verdict for group in self._groups}
        return next((verdict for verdict in GRAVITY if verdict in found), None)

    def add(self, verdict: Verdict, failure: Failure, case: Case | None = None) -> None:
        """A failure without its case, such as a crash or a foul, is a group of its own."""
        if case is None:
            self._groups.append(_Group(verdict, Cause(failure.message, ORDINARY), failure, None))
            return
        cause = cause_of(case, failure.message, failure.got)
        alike = [
            g for g in self._groups if (g.verdict, g.cause.symptom) == (verdict, cause.symptom)
        ]
        # What goes wrong on ordinary inputs needs no other cause where it shows on odd ones, and
        # what goes wrong on extreme values none where those come at another size or layout.
        needs_extremes = case.extreme and cause.inputs in FORMS
        words = assumptions_of(case)
        for group in alike:
            if group.cause.inputs in (ORDINARY, CUT_DOWN, cause.inputs, needs_extremes and EXTREME):
                group.count += 1
                group.needs_extremes &= needs_extremes
                group.common = tuple(word for word in group.common if word in words)
                return
        example = replace(failure, cause=cause.inputs, assumption=next(iter(words), None))
        is_kept = case.id == GIVEN or is_small(case)  # others may hold much memory
        new = _Group(verdict, cause, example, case if is_kept else None, 1, needs_extremes, words)
        self._groups.append(new)
        for group in alike:
            if cause.inputs == ORDINARY or (cause.inputs == EXTREME and group.needs_extremes):
                new.count += group.count
                self._groups.remove(group)

    def examples(self) -> list[Failure]:
        return [group.summary for group in self._kept()]

    def cases(self) -> list[Case | None]:
        """The smallest case of each of the `examples`."""
        return [group.case for group in self._kept()]

    def reword_first(self, message: str) -> None:
        group = self._kept()[0]
        group.example = replace(group.example, message=message)

    def put_down_to_history(self) -> None:
        """Keep one group for each symptom, since the kinds of input only came after other calls."""
        first: dict[tuple[Verdict, str], _Group] = {}
        for group in self._groups:
            kept = first.setdefault((group.verdict, group.cause.symptom), group)
            if kept is not group:
                kept.count += group.count
            elif group.example.cause not in (None, UPDATED):
                group.example = replace(group.example, cause=LATER_CALLS)
        self._groups = list(first.values())

    def shrink(self, problem: Problem, retry: Retry) -> None:
        with suppress(Ended, OutOfTime):  # the verdict stands as it is
            for group in self._kept()[:_GROUPS_SHRUNK]:
                if group.case is not None and is_small(group.case):
                    _shrink(group, group.case, problem, retry)

    def _kept(self) -> list[_Group]:
        """The gravest first, and finite inputs before others. A rare fault must not crowd out
        the commonest."""
        groups = sorted(
            self._groups, key=lambda g: (GRAVITY.index(g.verdict), g.cause.inputs == SPECIAL)
        )
        common = sorted(groups[1:], key=lambda group: -group.count)[: _GROUPS_KEPT - 1]
        return groups[:1] + [group for group in groups[1:] if any(group is g for g in common)]


def is_small(case: Case) -> bool:
    return sum(tensor.numel() for tensor in tensors(case.arguments)) <= _SHRINK_ELEMENTS


def _shrink(group: _Group, case: Case, problem: Problem, retry: Retry) -> None:
    deadline = time.monotonic() + _SHRINK_SECONDS
    found: dict[str, Failure] = {}

    def still_fails(smaller: Case) -> bool:
        if time.monotonic() > deadline or not (failed := retry(smaller)):
            return False
        verdict, failure = failed
        symptom = cause_of(smaller, failure.message, failure.got).symptom
        if (verdict, symptom) != (group.verdict, group.cause.symptom):
            return False
        if failure.output != group.example.output:
            return False
        found[smaller.call] = failure
        return True

    smallest = problem.shrink(case, still_fails)
    if smallest.call != case.call and (failure := found.get(smallest.call)):
        group.case = smallest
        shrunk = ": ".join(filter(None, (smallest.named_call, failure.where)))
        group.example = replace(group.example, shrunk=shrunk)


def located(failure: Failure, kernel: Kernel) -> Failure:
    """A foul that no one line commits is put down to the kernel's definition."""
    source = kernel.source
    if failure.verdict != Verdict.FOUL or source is None or source.entry not in source.files:
        return failure
    if any(f"{name.rpartition('/')[2]}:" in failure.message for name in source.files):
        return failure
    line = 1
    with suppress(SyntaxError, ValueError):
        for node in ast.parse(source.entry_text or "").body:
            names = [getattr(target, "id", None) for target in getattr(node, "targets", ())]
            if kernel.defines in (getattr(node, "name", None), *names):
                line = node.lineno
    where = f"in {kernel.defines}, at {source.entry}:{line}"
    return replace(failure, message=f"{failure.message}; {where}")
