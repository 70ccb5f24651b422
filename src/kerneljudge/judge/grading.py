"""One task, from loading its kernel to its record."""

import platform
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import torch

from kerneljudge.core.case import Case
from kerneljudge.core.records import INTERPRETED, Task, TaskRecord, Verdict
from kerneljudge.core.settings import Settings
from kerneljudge.core.threads import using_threads
from kerneljudge.errors import InputError, JudgeError
from kerneljudge.judge import gpus, guards
from kerneljudge.judge.correctness import check_cases
from kerneljudge.judge.remote import Ended, Worker
from kerneljudge.judge.speed import overall_speedup, time_cases
from kerneljudge.judge.subjects import make_subject
from kerneljudge.judge.trial import Trial, load_kernel
from kerneljudge.numerics.formats import set_precision
from kerneljudge.numerics.rules.base import Kind
from kerneljudge.process.server import Server
from kerneljudge.store.runs import now
from kerneljudge.timing.locks import alone_on_machine, sharing_machine


class _ServerLost(Exception):
    """A kernel killed the server, but it may have been another task's."""


def grade(task: Task, settings: Settings, server: Server) -> TaskRecord:
    """Never raises for a fault of the kernel, and never blames the kernel for one of ours."""
    record = blank_record(task, settings)
    if task.kernel is None:
        return replace(record, verdict=Verdict.MISSING, reason="no kernel was supplied")
    if task.kernel.fault:
        return replace(record, verdict=Verdict.ERROR, reason=task.kernel.fault)
    try:
        # PyTorch warns about the odd cases.
        with warnings.catch_warnings(action="ignore"), gpus.on_device(settings.device):
            try:
                record = _grade(task, settings, server, record, retry=True)
            except _ServerLost:  # this judge now starts a server of its own
                record = _grade(task, settings, server, record, retry=False)
        return replace(record, graded_at=now())
    except Ended as end:
        return replace(record, verdict=end.verdict, reason=end.reason, traceback=end.traceback)
    except InputError as error:
        return replace(record, reason=str(error))
    except Exception as error:  # noqa: BLE001 - recorded as our fault; the other tasks go on
        return judge_fault(blank_record(task, settings), repr(error)[:200], traceback.format_exc())


def blank_record(task: Task, settings: Settings) -> TaskRecord:
    kernel, trace = task.kernel, task.trace
    return TaskRecord(
        task.key.name,
        task.key.dtype,
        Verdict.UNTESTED,
        task.key.sample,
        labels=[] if settings.precision == "full" else [settings.precision],
        notes=list(kernel.notes) if kernel else [],
        baseline=settings.baseline,
        calls=None if trace is None else sum(line.count for line in trace),
        source=kernel.source.digest if kernel and kernel.source else None,
        graded_at=now(),
        machine=platform.node(),
    )


def judge_fault(record: TaskRecord, why: str, details: str | None = None) -> TaskRecord:
    return replace(record, reason=f"the judge failed: {why}", traceback=details, judge_failed=True)


def _grade(
    task: Task, settings: Settings, server: Server, record: TaskRecord, retry: bool
) -> TaskRecord:
    if settings.sandbox and not server.sandbox:
        raise JudgeError("the sandbox was asked for, and this server has none")
    set_precision("full")  # the reference here is a yardstick; only the timed baseline is lowered
    with ExitStack() as closing:
        with sharing_machine(), using_threads(_threads_beside_worker(task)):
            subject = make_subject(task, settings)
            worker = closing.enter_context(_worker(task, settings, server, retry))
            trial = Trial(task, settings, subject, worker, server, closing)
            loaded = load_kernel(worker, task, settings)
            record = replace(record, setup_seconds=loaded.seconds)
            _check(trial)
            timed = trial.passing and not settings.no_timing
            if timed and trial.interpreted:
                trial.remark(INTERPRETED, "Not timed: without a GPU, Triton only interprets it.")
            if not timed or trial.interpreted:
                closing.close()  # what a failed kernel left running must not reach a timing
                return _with_tally(record, trial)
        with alone_on_machine():
            record = _time(trial, record)
            closing.close()
    return _with_tally(record, trial)


def _threads_beside_worker(task: Task) -> int:
    """On many small cases both work at once, and two full thread pools would starve each other."""
    threads = torch.get_num_threads()
    return threads if task.problem or task.trace else max(1, threads // 2)


@contextmanager
def _worker(task: Task, settings: Settings, server: Server, retry: bool) -> Iterator[Worker]:
    """Forking costs more than a small task, so PyTorch's own kernels share a worker."""
    assert task.kernel is not None
    plain = task.kernel.builtin in ("aten", "decomp") and settings.baseline == "aten"
    shared = plain and task.problem is None and settings.device == "cpu"
    spare = server.take_spare(settings) if shared else None
    with ExitStack() as closing:
        worker = closing.enter_context(spare or Worker(server, settings.device, settings.timeout))
        try:
            yield worker
        finally:
            if retry and worker.lost_server:
                raise _ServerLost
        if shared and worker.sound:
            server.spare.append((settings, worker))
            closing.pop_all()


def _check(trial: Trial) -> None:
    """Wrong values come first: they say more about a kernel than how it came by them."""
    check_cases(trial.worker, trial.subject, trial.tally, probed=trial.guarded)
    case, setup = trial.tally.probe, trial.task.setup
    if case is None or not trial.passing:
        return
    with _blaming(trial, case):
        guards.probe(trial, case)
        if trial.passing:
            guards.check_delegation(trial)
        if trial.passing and not (setup and setup.operators is not None):
            trial.steps = guards.profile(trial, case)
            if setup:
                guards.check_own_work(trial, case, trial.steps)


def _time(trial: Trial, record: TaskRecord) -> TaskRecord:
    before = gpus.read_state(trial.settings.device)
    timings, case = time_cases(trial)
    states = [state for state in (before, gpus.read_state(trial.settings.device)) if state]
    if warning := gpus.throttling(states):
        trial.remark("throttled", warning)
    if case and trial.guarded and trial.passing:
        with _blaming(trial, case):
            if trial.steps is not None:
                trial.steps = guards.profile(trial, case)
            guards.check_delegation(trial)
    if not trial.passing:
        return record
    return replace(record, timings=timings, speedup=overall_speedup(timings), gpu=states)


@contextmanager
def _blaming(trial: Trial, case: Case) -> Iterator[None]:
    try:
        yield
    except Ended as ended:
        trial.tally.end(case, ended)


def _with_tally(record: TaskRecord, trial: Trial) -> TaskRecord:
    tally, subject = trial.tally, trial.subject
    failures, generic = tally.worst_failures, Kind.GENERIC in tally.rules
    rule = Kind.GENERIC if generic else next((r for r, _ in tally.rules.most_common(1)), None)
    reason = f"{failures[0].message}, on {failures[0].call}" if failures else None
    if tally.verdict == Verdict.UNTESTED:
        reason = "no case applies: the chosen suites have none that PyTorch accepts in this dtype"
    share = guards.pytorch_share(trial)
    return replace(
        record,
        verdict=tally.verdict,
        passed=tally.passed,
        total=tally.total,
        excused=tally.excused,
        reason=reason,
        traceback=tally.traceback,
        rule=rule and str(rule),
        labels=[*record.labels, *subject.labels, *["generic rule"] * generic],
        notes=record.notes + subject.notes,
        failures=failures,
        first_call_seconds=tally.first_call,
        pytorch_share=share,
    )
