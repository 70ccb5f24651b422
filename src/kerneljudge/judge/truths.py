"""A problem's cases and what is expected on them, kept for its next sample in this judge."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

from torch import Tensor

from kerneljudge.core.case import Case
from kerneljudge.core.problem import Problem
from kerneljudge.core.records import Task
from kerneljudge.core.registry import open_problem
from kerneljudge.core.settings import Settings
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.numerics.tensors import tensors
from kerneljudge.runtimes.emulation import is_emulated

_MOST_ELEMENTS = 1 << 24  # of inputs and results; with their truths and budgets, about 1 GiB

_kept: dict[object, "Truths"] = {}  # at most one


class Truths:
    def __init__(self, problem: Problem, shared: bool = False) -> None:
        self.problem, self.shared = problem, shared
        self._source = problem.cases()
        self._cases: list[Case] = []
        self._expected: dict[int, Expectation | None] = {}  # by the identity of a kept case
        self._elements = 0
        # What is said of the problem, as opposed to any one kernel.
        self._labels, self._notes = list(problem.labels), list(problem.notes)

    def cases(self) -> Iterator[Case]:
        """For one sample. It goes on from wherever the samples before it stopped."""
        for number in count():
            if self.shared and number < len(self._cases):
                yield self._cases[number]
                continue
            with self._remarks_kept():
                case = next(self._source, None)
            if case is None:
                return
            if self.shared:
                self._cases.append(case)
            yield case
            del case

    def expect(self, case: Case) -> Expectation | None:
        if id(case) in self._expected:
            return self._expected[id(case)]
        if not (self.shared and any(case is kept for kept in self._cases)):
            return self.problem.expect(case)
        with self._remarks_kept():
            expectation = self._expected[id(case)] = self.problem.expect(case)
        held = tensors((case.arguments, expectation and expectation.reference.result))
        self._elements += sum(map(Tensor.numel, held))
        if self._elements > _MOST_ELEMENTS:
            self.stop_sharing()
        return expectation

    def stop_sharing(self) -> None:
        self.shared = False
        self._cases, self._expected = [], {}

    def pass_to(self, task: Task) -> None:
        self.problem.pass_to(task)
        # In place, since whatever makes its cases may hold these lists.
        self.problem.labels[:], self.problem.notes[:] = self._labels, self._notes

    @contextmanager
    def _remarks_kept(self) -> Iterator[None]:
        labels, notes = len(self.problem.labels), len(self.problem.notes)
        try:
            yield
        except BaseException:  # its cases would otherwise seem to end here
            self.stop_sharing()
            raise
        self._labels += self.problem.labels[labels:]
        self._notes += self.problem.notes[notes:]


def truths_for(task: Task, settings: Settings) -> Truths:
    assert task.kernel is not None
    unsolved = replace(task, key=task.key._replace(sample=0), kernel=None, against=None)
    # An emulated kernel gets smaller cases.
    key = repr(unsolved), settings, is_emulated(task.kernel, settings)
    sharable = not task.kernel.builtin and settings.device == "cpu"
    truths = _kept.pop(key, None)
    _kept.clear()
    problem = open_problem(task, settings)
    # A format may open one problem in several ways, according to the kernel.
    if sharable and truths and truths.shared and type(truths.problem) is type(problem):
        truths.pass_to(task)
    else:
        truths = Truths(problem, shared=sharable and problem.shares_truths)
    if truths.shared:
        _kept[key] = truths
    return truths
