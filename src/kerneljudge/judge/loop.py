"""The one judging loop. `check`, `assert_conforms`, `run` and `Judge` differ only in the runner."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from torch import Tensor

from kerneljudge.core.assumptions import assumptions_label, describe_assumptions, parse_assumptions
from kerneljudge.core.case import Case, End
from kerneljudge.core.problem import Problem
from kerneljudge.core.records import Failure, Verdict
from kerneljudge.deadline import OutOfTime
from kerneljudge.inputs.calling import EARLIER
from kerneljudge.judge.coverage import AFTER_A_FAILURE
from kerneljudge.judge.failures import Retry, is_small
from kerneljudge.judge.runner import Answer, Reply, Runner
from kerneljudge.judge.tally import Tally, failure_of, worst
from kerneljudge.judge.truths import Truths
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.numerics.rules.base import Kind
from kerneljudge.numerics.tensors import tensors
from kerneljudge.process.child import Ended
from kerneljudge.worker.guards import repeats
from kerneljudge.worker.guards.blocks import UNWATCHED, can_watch_pages
from kerneljudge.worker.messages import Unrunnable, Unsupported

# Of the judge's own work, which a busy machine leaves as it is. No further case starts after it.
SECONDS, THOROUGH_SECONDS = 60.0, 600.0
CUT_SHORT = "cut short"  # a label
OUT_OF_TIME = "the time ran out. Give it more seconds, or smaller inputs"
_UNREPEATABLE = "unrepeatable"  # a label
_DEPENDS = "Its failures depend on earlier calls, or on chance, and not only on the inputs shown"
_BATCH_ELEMENTS, _SEARCH_BATCH = 1 << 20, 12

Batch = list[tuple[Case, Expectation]]


def judge(
    truths: Truths, runner: Runner, tally: Tally, guard: Callable[[], None] = lambda: None
) -> None:
    """Put the problem's cases to the kernel, shrink its failures, and look for races.

    `guard` runs before the races, for what only a kernel that is not trusted is held to.
    """
    problem = truths.problem
    if assume := parse_assumptions(problem.settings.assume):
        problem.remark(assumptions_label(assume), describe_assumptions(assume))
    _Cases(truths, runner, tally).run()
    for reason, count in problem.left_out.items():
        tally.coverage.leave(reason, count, needed=True)
    if runner.sound and tally.failed and not tally.fail_fast:
        retry = partial(_retry, runner, problem)
        if history := _history(tally, retry):
            problem.remark(_UNREPEATABLE, history)
        elif runner.sound:
            tally.failures.shrink(problem, retry)
    guard()
    if not tally.passing or runner.interpreted or not tally.subjects.wanted:
        return
    if problem.settings.device == "cpu" and not can_watch_pages():
        problem.remark(None, UNWATCHED)
    if problem.contract.repeated and (case := tally.subjects.repeated):
        try:
            _look_for_races(truths, runner, tally, case)
        except Ended as ended:
            tally.end(case, ended)
    elif problem.settings.device != "cpu":
        problem.remark(None, "Races were not looked for: no case suits many repeats.")


class _Cases:
    """One kernel's way through a problem's cases, and through those that their ends call for."""

    def __init__(self, truths: Truths, runner: Runner, tally: Tally) -> None:
        self._truths, self._problem = truths, truths.problem
        self._runner, self._tally, self._coverage = runner, tally, tally.coverage
        self._streams = deque([truths.cases()])
        self._followed: set[tuple[str, End]] = set()  # by family
        self._batch: Batch = []  # made, and not yet counted
        self._last: Case | None = None  # the last that was made, without its arguments
        seconds = THOROUGH_SECONDS if self._problem.settings.thorough else SECONDS
        self._last_start = time.thread_time() + seconds

    def run(self) -> None:
        while self._streams and self._runner.sound and not self._has_failed_fast:
            cases = self._streams.popleft()
            try:
                self._judge_all(cases)
            except Ended as ended:
                self._tally.own.see(self._problem, *self._batch[0], None)
                self._tally.end(self._batch.pop(0)[0], ended)
                is_failure = ended.verdict != Verdict.UNTESTED
                self._leave_rest(cases, AFTER_A_FAILURE if is_failure else ended.reason)
                return
            except OutOfTime:
                self._run_out()
                return

    @property
    def _has_failed_fast(self) -> bool:
        return self._tally.fail_fast and self._tally.failed > 0

    def _judge_all(self, cases: Iterator[Case]) -> None:
        size = 1  # small at first, since the first replies decide what follows
        while self._fill_batch(cases, size):
            replies = self._runner.call([case for case, _ in self._batch])
            while self._batch:
                self._count(*self._batch[0], next(replies))
                self._batch.pop(0)  # its truth and budgets may be large
                if self._has_failed_fast:
                    self._runner.sound &= not self._batch  # it is still at the rest of them
                    return
            if self._coverage.gap and not (self._tally.passed or self._tally.failed):
                self._leave_rest(cases, self._coverage.gap)  # nor would the rest run
                return
            size = min(2 * size, self._runner.most_cases)
            if self._last is None:
                return

    def _fill_batch(self, cases: Iterator[Case], size: int) -> bool:
        """Whether it took any case. `_last` is None once there are no more to take."""
        elements = 0
        for case in cases:
            self._last = replace(case, args=(), kwargs={}, options={})
            if reason := self._why_stop(case):
                self._coverage.leave(reason, 1 + self._count_rest(cases))
                break
            if self._tally.count_if_settled(case):
                self._follow(case, "passed")
                continue
            if expectation := self._truths.expect(case):
                self._batch.append((case, expectation))
                held = tensors((case.arguments, expectation.reference.result))
                elements += sum(map(Tensor.numel, held))
                del held
            most = min(size, _SEARCH_BATCH) if case.family else size
            del case, expectation  # or they would outlive the batch, while the next case is made
            if len(self._batch) >= most or elements >= _BATCH_ELEMENTS:
                return True
        self._last = None
        return bool(self._batch)

    def _why_stop(self, case: Case) -> str | None:
        if case.family and self._tally.given_failed:  # so would all others, for the same cause
            return AFTER_A_FAILURE
        if case.role != "further" or not case.family:
            return None
        # Where it may not refuse a case, a kernel may not stall its way out of one either.
        stalled = self._runner.is_short_of_time and case.may_refuse
        if stalled or time.thread_time() > self._last_start:
            self._problem.remark(CUT_SHORT, "The search ran out of time after its core.")
            return "there was no time left"
        return None

    def _count(self, case: Case, expectation: Expectation, reply: Reply) -> None:
        end = self._tally.judge(case, expectation, reply)
        if end != "refused":
            self._tally.own.see(self._problem, case, expectation, reply)
        too_large = isinstance(reply, Unrunnable) and reply.too_large
        if end == "unjudged" and not too_large:
            return
        if self._follow(case, end) and isinstance(reply, Unrunnable):
            self._coverage.fill_gap(reply.reason)

    def _follow(self, case: Case, end: End) -> bool:
        """Queue the cases that this end calls for, and say whether there are any."""
        if (case.family, end) in self._followed:
            return False
        if (more := self._problem.cases_after(case, end)) is None:
            return False
        self._streams.append(more)
        if case.family:
            self._followed.add((case.family, end))
        return True

    def _leave_rest(self, cases: Iterator[Case], reason: str) -> None:
        """They are counted, or crashing early would raise a kernel's share of passes."""
        if not self._tally.fail_fast:
            self._coverage.leave(reason, len(self._batch) + self._count_rest(cases))

    def _count_rest(self, cases: Iterator[Case]) -> int:
        """Without making those that the search has planned."""
        count, last = 0, self._last
        with suppress(OutOfTime):
            while last is not None and not last.family:
                last = next(cases, None)
                count += last is not None
        return count + (last.planned_after if last else 0)

    def _run_out(self) -> None:
        """No more of the core may be left, not even in another stream of cases."""
        first = self._batch[0][0] if self._batch else self._last
        is_further = first is not None and first.role == "further"
        count = max(1, len(self._batch)) + (self._last.planned_after if self._last else 0)
        self._coverage.leave(OUT_OF_TIME, count, needed=bool(self._streams) or not is_further)
        self._problem.remark(CUT_SHORT, "The search ran out of time.")


def _history(tally: Tally, retry: Retry) -> str | None:
    """What shows that its failures are not down to their inputs alone, if anything does."""
    with suppress(Ended, OutOfTime):
        if tally.first_passed and retry(tally.first_passed):
            tally.failures.put_down_to_history()
            return f"{_DEPENDS}: it now fails on {tally.first_passed.call}, which it had passed."
        cases = [case for case in tally.failures.cases() if case and is_small(case)]
        for case in cases:
            alone = {name: value for name, value in case.options.items() if name != EARLIER}
            if not retry(replace(case, options=alone)):
                if any(EARLIER in failed.options for failed in cases):  # so it is no mere chance
                    tally.failures.put_down_to_history()
                return f"{_DEPENDS}: called again on {case.call}, it was right."
    return None


def _retry(runner: Runner, problem: Problem, case: Case) -> tuple[Verdict, Failure] | None:
    """How the kernel fails on a smaller case, if it does."""
    if not (expectation := problem.expect(case)):
        return None
    reply, assessment = next(runner.call([case])), None
    if isinstance(reply, Unrunnable | Unsupported):
        return None
    if isinstance(reply, Answer):
        reply, assessment = worst(expectation, reply, excusing=True)
        if assessment.mismatch is None:
            return None
    return failure_of(case, reply, assessment)


def _look_for_races(truths: Truths, runner: Runner, tally: Tally, case: Case) -> None:
    """The runner compares many calls' bits. Those that differ most are judged here."""
    try:
        expectation = truths.expect(case)
        if expectation is None or expectation.rule in (Kind.RANDOM, Kind.UNINITIALISED):
            return
        made, replies = runner.repeat(case, bool(expectation.writable or expectation.aliases))
        said = repeats.describe_repeats(made.calls, made.differing)
        for reply in replies:
            if tally.passing:
                tally.verify(case.also(f"where {said}"), expectation, reply)
    except OutOfTime:
        tally.coverage.leave(OUT_OF_TIME, needed=True)
        return
    if made.differing and tally.passing:
        truths.problem.remark(repeats.NONDETERMINISTIC, f"{said}, all within the budget.")
    if made.calls < repeats.CALLS and tally.passing:
        truths.problem.remark(None, repeats.describe_few(made.calls))
