"""One case, put to a candidate in this process."""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from kerneljudge.core.case import Case, Function
from kerneljudge.core.devices import is_poisoned
from kerneljudge.core.records import Verdict
from kerneljudge.numerics.calls import Call, Outcome
from kerneljudge.numerics.compare import Mismatch
from kerneljudge.numerics.expectation import Assessment, Expectation
from kerneljudge.numerics.formats import Tolerance
from kerneljudge.numerics.operators import expect_call
from kerneljudge.numerics.repeatable import repeatable, run_repeatably
from kerneljudge.numerics.results import named_leaves
from kerneljudge.numerics.semantics import check_mutation
from kerneljudge.runtimes.emulation import Emulator, KernelFault, NeedsGpu
from kerneljudge.search.arguments import leaf_names
from kerneljudge.search.blocks import Overrun, Side, can_watch_pages
from kerneljudge.search.calling import as_candidate
from kerneljudge.search.cases import Search
from kerneljudge.search.causes import Cause, cause_of, is_refusal
from kerneljudge.search.memory import GuardedMemory, find_overread
from kerneljudge.search.repeats import Repeats, describe_repeats, repeat, same_bits, with_own_result
from kerneljudge.torchapi import Operator, outside_modes
from kerneljudge.worker.devices import open_device


@dataclass(frozen=True)
class Finding:
    """What came of one case. `untested` is a case that was refused, or could not be run."""

    case: Case
    verdict: Verdict
    mismatch: Mismatch | None = None
    assessment: Assessment | None = None
    seconds: float = 0.0  # of the candidate's call
    error: BaseException | None = None
    judged: tuple[Expectation, Outcome] | None = field(default=None, repr=False)
    remark: str = ""
    in_repeats: bool = False
    refusal: str = ""  # what it raised, if that was one

    @property
    def failed(self) -> bool:
        return self.verdict in (Verdict.WRONG, Verdict.ERROR)

    @property
    def cause(self) -> Cause:
        assert self.mismatch is not None
        return cause_of(self.case, self.mismatch.message, self.mismatch.got)


class Examiner:
    def __init__(
        self, candidate: Function, reference: Function, search: Search, tolerance: Tolerance
    ) -> None:
        self.emulator = Emulator()
        self._candidate = as_candidate(candidate, self.emulator.wrap)
        self._reference, self._search, self._tolerance = reference, search, tolerance
        device = next((t.device for t in search.space.tensors.values() if t.is_cuda), "cpu")
        self._device = open_device(str(device), None)

    @property
    def sees_reads(self) -> bool:
        """Whether pages are watched. The interpreter checks every address itself."""
        return self._device.name == "cpu" and can_watch_pages() and not self.emulator.interpreted

    @property
    def misses_reads(self) -> bool:
        """Whether this system keeps a CPU kernel's pages from being watched."""
        return self._device.name == "cpu" and not (self.sees_reads or self.emulator.interpreted)

    def examine(self, case: Case, sides: tuple[Side, ...] = ("end",)) -> Finding:
        """With each autotune configuration, until one does not pass."""
        found, expectation = [], None
        for _ in self.emulator.configurations():
            try:
                outcome, overrun, seconds = self._call(case)
                overrun = overrun or self._overread(case, sides)
            except Exception as error:  # noqa: BLE001 - the candidate's
                return self._raised(case, error)
            if overrun:
                return Finding(case, Verdict.WRONG, Mismatch(f"it {overrun}"))
            if expectation is None and self._is_the_references(case, outcome):
                found.append(Finding(case, Verdict.PASS, None, Assessment(None, 0.0), seconds))
                continue
            expectation = expectation or self._expect(case)
            found.append(replace(self._judge(case, expectation, outcome), seconds=seconds))
            if found[-1].failed:
                return replace(found[-1], remark=self.emulator.last.remarks())
        return max(found, key=lambda f: f.assessment.margin if f.assessment else 0.0)

    def race(self, case: Case, calls: int, seconds: float) -> tuple[Repeats | None, Finding | None]:
        """The repeats of a case that passed, and a failure if one of them is."""
        inputs = Outcome(None, *case.arguments)

        def call() -> Any:
            outcome = run_repeatably(self._candidate, inputs)
            return outcome.result, outcome.args, outcome.kwargs

        try:
            repeats = repeat(call, calls, seconds, keep=with_own_result)
        except Exception as error:  # noqa: BLE001 - the candidate's
            found = self._raised(replace(case, may_refuse=False), error)
            return None, replace(
                found, remark="It had passed on the same inputs before.", in_repeats=True
            )
        expectation = self._expect(case) if repeats.outcomes else None
        for outcome in repeats.outcomes if expectation else ():
            assert expectation is not None
            if (found := self._judge(case, expectation, Outcome(*outcome))).failed:
                remark = f"A race? {describe_repeats(repeats.calls, repeats.differing)}."
                return repeats, replace(found, remark=remark, judged=None, in_repeats=True)
        return repeats, None

    def _call(self, case: Case) -> tuple[Outcome, Overrun | None, float]:
        memory = GuardedMemory()
        start = time.perf_counter()
        with self._device.dirty_memory():
            result, args, kwargs = self._call_in(case, memory)
        self._device.wait()
        seconds = time.perf_counter() - start
        outcome = Outcome(*memory.without_guards((result, args, kwargs)))
        return outcome, memory.overrun(result), seconds

    def _call_in(self, case: Case, memory: GuardedMemory) -> tuple[Any, ...]:
        names = leaf_names(self._reference, case.arguments)
        args, kwargs = memory.arguments(case.arguments, names)
        with repeatable(self._candidate), memory:
            return self._candidate(*args, **kwargs), args, kwargs

    def _overread(self, case: Case, sides: tuple[Side, ...]) -> Overrun | None:
        aligned = "contiguous" in self._search.assume
        for side in sides if self.sees_reads else ():
            with suppress(AssertionError, ValueError, RuntimeError):  # it wants aligned memory
                if found := find_overread(lambda at: self._call_in(case, at)[0], side, aligned):
                    return found
        return None

    def _is_the_references(self, case: Case, outcome: Outcome) -> bool:
        """The reference's own bits need no budget, which costs ten times as much as its run."""
        if not case.generated or isinstance(self._reference, Operator):
            return False
        with outside_modes():
            own = run_repeatably(self._search.reference, Outcome(None, *case.arguments))
            strays = check_mutation(own, outcome, [])
            return not strays and same_bits(named_leaves(outcome.result), named_leaves(own.result))

    def _expect(self, case: Case) -> Expectation:
        if isinstance(self._reference, Operator) and not (case.options or case.extreme):
            with outside_modes():
                return expect_call(Call(self._reference, case.args, case.kwargs), self._tolerance)
        return self._search.expect(case, self._tolerance)

    def _judge(self, case: Case, expectation: Expectation, outcome: Outcome) -> Finding:
        found = expectation.assess(outcome)
        if found.mismatch is None:
            return Finding(case, Verdict.PASS, assessment=found)
        return Finding(case, Verdict.WRONG, found.mismatch, found, judged=(expectation, outcome))

    def _raised(self, case: Case, error: Exception) -> Finding:
        if isinstance(error, KernelFault):
            remark = self.emulator.last.configuration_remarks()
            return Finding(case, Verdict.WRONG, Mismatch(str(error)), remark=remark)
        if isinstance(error, NeedsGpu):
            return Finding(case, Verdict.UNTESTED, Mismatch(str(error)), error=error)
        first_line = str(error).strip().partition("\n")[0]
        summary = f"{type(error).__name__}: {first_line}".removesuffix(": ")[:300]
        if is_refusal(case, summary) and not is_poisoned(self._device.name):
            return Finding(case, Verdict.UNTESTED, Mismatch(summary), refusal=summary)
        return Finding(case, Verdict.ERROR, Mismatch(f"it raised {summary}"), error=error)
