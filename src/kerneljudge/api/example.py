"""Two Python callables and one example call, as a problem that is judged in this process."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from torch import Tensor

from kerneljudge.api.state import shares_buffers, showing_state
from kerneljudge.core.assumptions import Predicate
from kerneljudge.core.case import Arguments, Case, Function
from kerneljudge.core.problem import Contract
from kerneljudge.core.records import Kernel, Task, TaskKey, TaskRecord, Verdict
from kerneljudge.core.settings import Settings
from kerneljudge.deadline import OutOfTime
from kerneljudge.formats.function.problem import FunctionProblem, Workload
from kerneljudge.inputs.calling import as_candidate
from kerneljudge.inputs.search import SLACK, Search
from kerneljudge.inputs.thresholds import launchers_source
from kerneljudge.judge.local import LocalRunner
from kerneljudge.judge.loop import OUT_OF_TIME, judge
from kerneljudge.judge.subjects import Subjects
from kerneljudge.judge.tally import Tally
from kerneljudge.judge.truths import Truths
from kerneljudge.numerics.arguments import Scratch
from kerneljudge.numerics.arrays import is_array
from kerneljudge.numerics.calls import Call, Outcome
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.numerics.formats import Tolerance
from kerneljudge.numerics.functions import OWN_STATE
from kerneljudge.numerics.operators import expect_call
from kerneljudge.numerics.tensors import tensors
from kerneljudge.runtimes.emulation import Emulator
from kerneljudge.runtimes.emulation.detection import reached
from kerneljudge.runtimes.runs import NeedsGpu
from kerneljudge.torchapi import Operator, outside_modes

# Judging sets PyTorch's default type, its precision and its seed, which every thread shares.
JUDGING = threading.RLock()


@dataclass(frozen=True)
class Example:
    """What a user hands to `check` or `assert_conforms`."""

    candidate: Function
    reference: Function
    arguments: Arguments
    scratch: Scratch
    predicates: tuple[Predicate, ...] = ()


@dataclass(frozen=True)
class Judged:
    record: TaskRecord
    cases: list[Case | None]  # the smallest of each of its failures
    error: BaseException | None  # the first exception that the candidate raised


def arguments_of(args: Sequence[Any] | Tensor, kwargs: Mapping[str, Any] | None) -> Arguments:
    is_one = isinstance(args, Tensor) or is_array(args)
    return ((args,) if is_one else tuple(args)), dict(kwargs or {})


class ExampleProblem(FunctionProblem):
    """Errors of the reference reach the caller as they are."""

    searched = True

    def __init__(self, example: Example, settings: Settings, emulator: Emulator) -> None:
        devices = (str(t.device) for t in tensors(example.arguments) if t.is_cuda)
        settings = replace(settings, device=next(devices, "cpu"))
        super().__init__(Task(TaskKey("", ""), Kernel(), format="function"), settings)
        self.example, self.kernel_emulator = example, emulator
        self.contract = Contract(repeated=self.searched)
        self.tolerance = Tolerance(
            settings.precision, slack=SLACK if settings.slack is None else settings.slack
        )

    @cached_property
    def sides(self) -> list[Function]:
        """The candidate and the reference."""
        example, inputs = self.example, Outcome(None, *self.example.arguments)
        with outside_modes():
            return showing_state(example.candidate, example.reference, inputs)

    @property
    def function(self) -> Function:
        return self.sides[1]

    def workloads(self) -> Sequence[Workload]:
        return [Workload("the given inputs", lambda: self.example.arguments)]

    @cached_property
    def search(self) -> Search:
        return Search(
            self.function,
            *self.example.arguments,
            assume=[*self.assumptions, *self.example.predicates],
            thorough=self.settings.thorough,
            seed=self.settings.seed or 0,
            scratch=self.example.scratch,
            wrap=self.emulator.wrap,
        )

    @property
    def kernel_source(self) -> str:
        return launchers_source(self.example.candidate, reached(self.example.candidate))

    def callable_kernel(self) -> Function:
        return as_candidate(self.sides[0], self.kernel_emulator.wrap)

    def _invented(self, search: Search) -> Iterator[Case]:
        search.small = self.kernel_emulator.interpreted
        return super()._invented(search)

    def _expectation(self, case: Case) -> Expectation:
        if isinstance(self.function, Operator) and not (case.options or case.extreme):
            call = Call(self.function, case.args, case.kwargs).map_tensors(Tensor.detach)
            with outside_modes():
                return expect_call(call, self.tolerance, scratch=self.example.scratch)
        expectation = self._function_expectation(case)
        if shares_buffers(self.example.candidate, self.example.reference):  # those are results
            expectation.notes = tuple(note for note in expectation.notes if note != OWN_STATE)
        return expectation

    def _function_expectation(self, case: Case) -> Expectation:
        return self.search.expect(case, self.tolerance)

    def judged(
        self, fail_fast: bool = False, advises: bool = True, settled: set[bytes] | None = None
    ) -> Judged:
        subjects = Subjects(wanted=self.searched)
        tally = Tally(fail_fast, advises=advises, subjects=subjects, settled=settled)
        emulator, error = self.kernel_emulator, None
        try:
            runner = LocalRunner(self.callable_kernel(), emulator, self, once=not self.searched)
            judge(Truths(self), runner, tally)
            error = runner.error
        except NeedsGpu as why:
            tally.coverage.leave(f"the reference cannot run here: {why}", needed=True)
        except OutOfTime:
            tally.coverage.leave(OUT_OF_TIME, needed=True)
        record = TaskRecord("", "", Verdict.UNTESTED, labels=emulator.labels, notes=emulator.notes)
        if self.tolerance.precision != "full":
            self.labels.append(self.tolerance.precision)
        if not tally.failed:
            tally.coverage.edges = emulator.reach.terms()
        record = tally.recorded_in(record, self)
        if record.advice and tally.advice:
            advice = tally.advice.words(subject="That case" if self.searched else "It")
            record = replace(record, advice=advice)
        return Judged(record, tally.failures.cases(), error)
