"""One task, from loading its kernel to its record."""

import traceback
import warnings
from dataclasses import replace

import torch

from kerneljudge.errors import InputError
from kerneljudge.judge.correctness import Tally, check_cases
from kerneljudge.judge.locks import alone_on_machine, sharing_machine
from kerneljudge.judge.messages import Load, Loaded, Raised
from kerneljudge.judge.remote import Ended, Worker
from kerneljudge.judge.server import Server
from kerneljudge.judge.settings import Settings
from kerneljudge.judge.speed import overall_speedup, time_cases
from kerneljudge.judge.subjects import Subject, make_subject
from kerneljudge.numerics.formats import set_precision
from kerneljudge.numerics.rules.base import Kind
from kerneljudge.store.records import Task, TaskRecord, Verdict
from kerneljudge.store.runs import now


def grade(task: Task, settings: Settings, server: Server) -> TaskRecord:
    """Never raises for a fault of the kernel, and never blames the kernel for one of ours."""
    record = blank_record(task, settings)
    if task.kernel is None:
        return replace(record, verdict=Verdict.MISSING, reason="no kernel was supplied")
    if task.kernel.fault:
        return replace(record, verdict=Verdict.ERROR, reason=task.kernel.fault)
    try:
        with warnings.catch_warnings(action="ignore"):  # PyTorch's, about the odd cases
            return replace(_grade(task, settings, server, record), graded_at=now())
    except Ended as end:
        return replace(record, verdict=end.verdict, reason=end.reason, traceback=end.traceback)
    except InputError as error:
        return replace(record, reason=str(error))
    except Exception as error:  # noqa: BLE001 - recorded as our fault; the other tasks go on
        return judge_fault(record, repr(error)[:200], traceback.format_exc())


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
    )


def judge_fault(record: TaskRecord, why: str, details: str | None = None) -> TaskRecord:
    return replace(record, reason=f"the judge failed: {why}", traceback=details, judge_failed=True)


def load_kernel(worker: Worker, task: Task, settings: Settings) -> Loaded:
    loaded = worker.load(Load(task, settings, torch.get_num_threads()))
    if not isinstance(loaded, Raised):
        return loaded
    if loaded.missing_module == "triton":
        raise Ended(Verdict.UNTESTED, "it needs Triton, which is not installed (extra: triton)")
    raise Ended(Verdict.ERROR, f"would not load: {loaded.summary}", loaded.traceback)


def _grade(task: Task, settings: Settings, server: Server, record: TaskRecord) -> TaskRecord:
    assert settings.seed is not None
    set_precision("full")  # the reference here is a yardstick; only the timed baseline is lowered
    subject, tally, timings = make_subject(task, settings), Tally(), []
    with Worker(server, settings.device, settings.timeout) as worker:
        with sharing_machine():
            loaded = load_kernel(worker, task, settings)
            check_cases(worker, subject, tally)
        if tally.verdict == Verdict.PASS and not settings.no_timing:
            if loaded.interpreted:
                subject.notes.append("Not timed: without a GPU, Triton only interprets it.")
            else:
                with alone_on_machine():
                    timings = time_cases(worker, subject, tally, settings.seed)
    record = _with_tally(record, subject, tally)
    return replace(
        record, setup_seconds=loaded.seconds, timings=timings, speedup=overall_speedup(timings)
    )


def _with_tally(record: TaskRecord, subject: Subject, tally: Tally) -> TaskRecord:
    failures, generic = tally.worst_failures, Kind.GENERIC in tally.rules
    rule = Kind.GENERIC if generic else next((r for r, _ in tally.rules.most_common(1)), None)
    reason = f"{failures[0].message}, on {failures[0].call}" if failures else None
    if tally.verdict == Verdict.UNTESTED:
        reason = "no case applies: the chosen suites have none that PyTorch accepts in this dtype"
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
    )
