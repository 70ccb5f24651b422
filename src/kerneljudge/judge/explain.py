"""Replaying one stored failure, and shrinking it."""

import warnings
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain
from sqlite3 import Connection

from kerneljudge.core.case import Case
from kerneljudge.core.fresh import timed_case, values_seed
from kerneljudge.core.records import Failure, Task, TaskRecord, Verdict
from kerneljudge.core.settings import Settings, stored_settings
from kerneljudge.errors import InputError, suggestion
from kerneljudge.formats.aten.shrinking import shrink
from kerneljudge.judge.correctness import Tally
from kerneljudge.judge.remote import Ended, Worker
from kerneljudge.judge.subjects import OperatorSubject, Subject, make_subject
from kerneljudge.judge.trial import load_kernel
from kerneljudge.numerics.calls import Call
from kerneljudge.numerics.expectation import Expectation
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


@dataclass(frozen=True)
class Trial:
    """A case, and how the kernel fared on it."""

    case: Case
    expectation: Expectation
    verdict: Verdict
    failure: Failure | None
    traceback: str | None


def find_failure(store: Connection, name: str | None, choice: Choice) -> Stored:
    run = load_run(store, choice.run)
    records = load_tasks(store, run.id)
    spellings = (name, f"aten.{name}", f"{name}.default", f"aten.{name}.default")
    named = [record for record in records if name is None or record.name in spellings]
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
    return Stored(
        task, stored_settings(run.settings), record, choice.case or record.failures[0].case
    )


def replay(stored: Stored, server: Server) -> tuple[Trial, Trial]:
    """The case as it was, and the smallest one found that fails in the same way."""
    subject = make_subject(stored.task, stored.settings)
    with warnings.catch_warnings(action="ignore"), _Trials(stored, subject, server) as trials:
        first = trials.run(_find_case(subject, stored))
        if first is None:
            raise InputError(f"The reference no longer accepts the case {stored.case}.")
        # Each trial of a hang would take the whole time-out.
        fails_soon = first.failure is not None and first.verdict != Verdict.TIMEOUT
        if fails_soon and isinstance(subject, OperatorSubject):
            return first, _shrunk(first, subject, trials)
        return first, first


def _shrunk(first: Trial, subject: OperatorSubject, trials: "_Trials") -> Trial:
    failing = [first]

    def still_fails(call: Call) -> bool:
        # As a generated case, it is not held against the kernel if PyTorch fails it too.
        trial = trials.run(Case(first.case.id, call.args, call.kwargs))
        failing.extend([trial] if trial and trial.verdict == first.verdict else [])
        return failing[-1] is trial

    shrink(Call(subject.op, first.case.args, first.case.kwargs), still_fails)
    return failing[-1]


def _find_case(subject: Subject, stored: Stored) -> Case:
    name, timed, draw = stored.case.partition("@")
    cases = subject.timing_cases() if timed else chain(subject.cases(), subject.timing_cases())
    case = next((case for case in cases if case.id == name), None)
    if case is None or (timed and not draw.isdecimal()):
        raise InputError(f"{stored.record.name} has no case {stored.case}.")
    seed = values_seed(stored.settings.seed or 0, case)
    return replace(timed_case(case, seed, int(draw)), id=stored.case) if timed else case


class _Trials(ExitStack):
    """Single cases on one worker, which is replaced whenever it dies."""

    def __init__(self, stored: Stored, subject: Subject, server: Server) -> None:
        super().__init__()
        self._stored, self._subject, self._server = stored, subject, server
        self._worker: Worker | None = None

    def run(self, case: Case) -> Trial | None:
        if not (expectation := self._subject.expect(case)):
            return None
        tally = Tally()
        try:
            tally.judge(case, expectation, next(self._loaded().call([case])))
        except Ended as ended:
            tally.end(case, ended)
            self._worker = None
            self.close()
        failure = next(iter(tally.worst_failures), None)
        return Trial(case, expectation, tally.verdict, failure, tally.traceback)

    def _loaded(self) -> Worker:
        if self._worker is None:
            task, settings = self._stored.task, self._stored.settings
            self._worker = self.enter_context(
                Worker(self._server, settings.device, settings.timeout)
            )
            load_kernel(self._worker, task, settings)
        return self._worker
