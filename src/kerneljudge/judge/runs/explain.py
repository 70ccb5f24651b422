"""Replaying one stored failure, and shrinking it."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain
from sqlite3 import Connection
from typing import get_args

from kerneljudge.core.case import Case, End
from kerneljudge.core.names import spellings
from kerneljudge.core.problem import Problem, Replay
from kerneljudge.core.records import Task, TaskRecord, Verdict
from kerneljudge.core.registry import open_problem
from kerneljudge.core.settings import Settings, stored_settings
from kerneljudge.errors import InputError, suggestion
from kerneljudge.inputs.fresh import timed_case, values_seed
from kerneljudge.judge.remote import Worker
from kerneljudge.judge.tally import Tally
from kerneljudge.judge.trial import load_kernel
from kerneljudge.process.child import Ended
from kerneljudge.process.server import Server
from kerneljudge.store.plans import load_plan
from kerneljudge.store.runs import load_run, load_tasks


@dataclass(frozen=True)
class Choice:
    """Which failure to replay.

    Parameters
    ----------
    run
        The run's number. Default: the latest.
    dtype
        The task's dtype, where the run had several.
    case
        The case's id, such as stress/12. Default: the task's first failure.
    sample
        The solution's number, where a problem had several.
    """

    run: int | None = None
    dtype: str | None = None
    case: str | None = None
    sample: int | None = None


@dataclass(frozen=True)
class Stored:
    task: Task
    settings: Settings
    record: TaskRecord
    case: str


def find_failure(store: Connection, name: str | None, choice: Choice) -> Stored:
    run = load_run(store, choice.run)
    records = load_tasks(store, run.id)
    named = [record for record in records if name is None or record.name in spellings(name)]
    if not named:
        hint = suggestion(name or "", (record.name for record in records))
        raise InputError(f"Run {run.id} has no task {name}.{hint}")
    chosen = [
        r for r in named if choice.dtype in (None, r.dtype) and choice.sample in (None, r.sample)
    ]
    failed = [record for record in chosen if record.failures] or (chosen if choice.case else [])
    if not failed:
        why = next((f" {r.name} is {r.verdict}: {r.reason}." for r in chosen if r.reason), "")
        raise InputError(f"Run {run.id} has no failed case there to replay.{why}")
    record = failed[0]
    task = next(task for task in load_plan(store, run.id) if task.key == record.key)
    if task.kernel is None or task.kernel.fault:
        raise InputError(f"{record.name} is {record.verdict}: {record.reason}.")
    task = replace(task, spec=record.spec or task.spec)
    return Stored(
        task, stored_settings(run.settings), record, choice.case or record.failures[0].case
    )


def replay(stored: Stored, server: Server) -> tuple[Replay, Replay]:
    """The case as it was, and the smallest one found that fails in the same way."""
    problem = open_problem(stored.task, stored.settings)
    with warnings.catch_warnings(action="ignore"), Replays(problem, server) as replays:
        first = replays.run(_find_case(problem, stored))
        if first is None:
            raise InputError(f"The reference no longer accepts the case {stored.case}.")
        smallest = first

        def still_fails(case: Case) -> bool:
            nonlocal smallest
            found = replays.run(case)
            if found is None or found.verdict != first.verdict:
                return False
            smallest = found
            return True

        # Each trial of a hang would take the whole time-out.
        if first.failure is not None and first.verdict != Verdict.TIMEOUT:
            problem.shrink(first.case, still_fails)
        return first, smallest


def _find_case(problem: Problem, stored: Stored) -> Case:
    name, timed, draw = stored.case.partition("@")
    cases = problem.timing_cases()
    if not timed:
        cases = chain(problem.cases(), cases, _following(problem, problem.cases()))
    case = next((case for case in cases if case.id == name), None)
    if case is None or (timed and not draw.isdecimal()):
        raise InputError(f"{stored.record.name} has no case {stored.case}.")
    seed = values_seed(stored.settings.seed or 0, case)
    if any(f.case == case.id and f.verdict == Verdict.ERROR for f in stored.record.failures):
        case = replace(case, may_refuse=False)  # it had taken that form in another case
    return replace(timed_case(case, seed, int(draw)), id=stored.case) if timed else case


def _following(problem: Problem, cases: Iterator[Case]) -> Iterator[Case]:
    """Whatever any end of these cases would have called for."""
    for case in cases:
        for end in get_args(End):
            if more := problem.cases_after(case, end):
                following = list(more)
                yield from following
                yield from _following(problem, iter(following))


class Replays(ExitStack):
    """Single cases on one worker, which is replaced whenever it dies."""

    def __init__(self, problem: Problem, server: Server) -> None:
        super().__init__()
        self._problem, self._server = problem, server
        self._worker: Worker | None = None

    def run(self, case: Case) -> Replay | None:
        if not (expectation := self._problem.expect(case)):
            return None
        tally = Tally()
        try:
            tally.judge(case, expectation, next(self._loaded().call([case])))
        except Ended as ended:
            tally.end(case, ended)
            self._worker = None
            self.close()
        failure = next(iter(tally.failures.examples()), None)
        return Replay(case, expectation, tally.verdict, failure, tally.traceback)

    def _loaded(self) -> Worker:
        if self._worker is None:
            settings = self._problem.settings
            self._worker = self.enter_context(
                Worker(self._server, settings.device, settings.timeout)
            )
            load_kernel(self._worker, self._problem, self._problem.kernel)
        return self._worker
