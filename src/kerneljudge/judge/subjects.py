"""What a task asks for: its cases, and what is due on each."""

from collections.abc import Iterator
from typing import Protocol

from kerneljudge.core.case import Case
from kerneljudge.core.records import Task
from kerneljudge.core.settings import Settings
from kerneljudge.formats.aten.cases import OperatorCases
from kerneljudge.formats.aten.opinfo import REJECTED
from kerneljudge.formats.kernelbench.problem import ProblemSubject
from kerneljudge.formats.models.problem import BackendSubject
from kerneljudge.numerics.calls import Call, find_operator
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.numerics.formats import Tolerance
from kerneljudge.numerics.operators import expect_call
from kerneljudge.numerics.repeated_draws import EarlierDraws
from kerneljudge.numerics.rules import operator_rule
from kerneljudge.numerics.rules.base import Kind
from kerneljudge.torchapi import is_view


class Subject(Protocol):
    labels: list[str]  # both may grow as cases are made
    notes: list[str]

    def cases(self) -> Iterator[Case]: ...

    def timing_cases(self) -> Iterator[Case]: ...

    def expect(self, case: Case) -> Expectation | None:
        """None if the reference itself refuses the case."""

    def is_overhead(self, case: Case) -> bool:
        """Whether the baseline does nothing but dispatch."""


class OperatorSubject:
    def __init__(self, task: Task, settings: Settings) -> None:
        assert settings.seed is not None
        self.op, self._trace, self._suites = (
            find_operator(task.key.name),
            task.trace,
            settings.suite,
        )
        self._cases = OperatorCases(self.op, task.key.dtype, settings.device, settings.seed)
        limit = settings.ulp_limits.get(task.key.name)
        self.tolerance = Tolerance(settings.precision, limit)
        self.labels = [] if limit is None else [f"limit {limit:g} ULPs"]
        self.notes = self._cases.notes
        self._draws = EarlierDraws()

    def cases(self) -> Iterator[Case]:
        for suite in self._suites:
            yield from self._cases.of(suite)
        yield from self._cases.traced(self._trace or ())

    def timing_cases(self) -> Iterator[Case]:
        if self._trace == ():
            self.notes.append("Not timed: the trace never calls it.")
        return self._cases.shapes() if self._trace is None else self._cases.traced(self._trace)

    def expect(self, case: Case) -> Expectation | None:
        call = Call(self.op, case.args, case.kwargs)
        try:
            reference = call.outcome()
        except REJECTED as error:
            note = f"Skipped {case.call[:100]}, which PyTorch refuses: {error}".splitlines()[0]
            self.notes += [note] * (case.id.startswith("trace/") and note not in self.notes)
            return None
        return self._draws.watch(expect_call(call, self.tolerance, reference))

    def is_overhead(self, case: Case) -> bool:
        call = Call(self.op, case.args, case.kwargs)
        sizes = [tensor.numel() for tensor in call.tensors()]
        idle = is_view(self.op) or operator_rule(self.op).kind == Kind.UNINITIALISED
        return idle or (max(sizes, default=2) <= 1 and "size" not in call.named)


def make_subject(task: Task, settings: Settings) -> Subject:
    if task.setup is None:
        return OperatorSubject(task, settings)
    return (ProblemSubject if task.setup.operators is None else BackendSubject)(task, settings)
