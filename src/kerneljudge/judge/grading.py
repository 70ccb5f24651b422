"""One task, from loading its kernel to its record."""

import platform
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import torch

from kerneljudge.core.assumptions import assumptions_label, describe_assumptions, parse_assumptions
from kerneljudge.core.problem import Problem
from kerneljudge.core.records import REFUSED, Task, TaskRecord, Verdict
from kerneljudge.core.settings import Settings
from kerneljudge.core.threads import using_threads
from kerneljudge.errors import InputError, JudgeError, KernelRefused
from kerneljudge.judge import gpus, guards
from kerneljudge.judge.correctness import Tally, check_cases
from kerneljudge.judge.diagnosis import diagnose, with_unsupported
from kerneljudge.judge.failures import located
from kerneljudge.judge.machine import beyond_doubt
from kerneljudge.judge.remote import Worker
from kerneljudge.judge.speed import time_kernel
from kerneljudge.judge.trial import Trial, load_kernel
from kerneljudge.judge.truths import truths_for
from kerneljudge.numerics.formats import set_precision
from kerneljudge.numerics.rules.base import Kind
from kerneljudge.process.child import Ended
from kerneljudge.process.server import Server
from kerneljudge.search.blocks import UNWATCHED, can_watch_pages
from kerneljudge.store.runs import now

_NONE_FINISHED = "it needs a GPU, or --shrink: the interpreter could finish no case"


class _ServerLost(Exception):
    """A kernel killed the server, but it may have been another task's."""


def grade(task: Task, settings: Settings, server: Server, fail_fast: bool = False) -> TaskRecord:
    """Never raises for a fault of the kernel, and never blames the kernel for one of ours.

    With `fail_fast`, no case after the first failure is run or counted.
    """
    record = blank_record(task, settings)
    if task.kernel is None:
        return replace(record, verdict=Verdict.MISSING, reason="no kernel was supplied")
    if task.kernel.fault:
        return replace(record, verdict=Verdict.ERROR, reason=task.kernel.fault)
    try:
        # PyTorch warns about the odd cases.
        with warnings.catch_warnings(action="ignore"), gpus.on_device(settings.device):
            attempt = partial(_attempt, task, settings, server, fail_fast)
            record = beyond_doubt(attempt, task.kernel, server.launch.sandbox)
        return replace(record, graded_at=now())
    except KernelRefused as error:
        return replace(record, reason=str(error))
    except InputError as error:
        return replace(record, reason=str(error), labels=[*record.labels, REFUSED])
    except JudgeError as error:
        return judge_fault(record, str(error))
    except Exception as error:  # noqa: BLE001 - recorded as our fault; the other tasks go on
        return judge_fault(blank_record(task, settings), repr(error)[:200], traceback.format_exc())


def _attempt(task: Task, settings: Settings, server: Server, fail_fast: bool) -> TaskRecord:
    record = blank_record(task, settings)
    try:
        try:
            return _grade(task, settings, server, record, Tally(fail_fast), retry=True)
        except _ServerLost:  # this judge now starts a server of its own
            return _grade(task, settings, server, record, Tally(fail_fast), retry=False)
    except Ended as end:
        return replace(record, verdict=end.verdict, reason=end.reason, traceback=end.traceback)


def blank_record(task: Task, settings: Settings) -> TaskRecord:
    kernel = task.kernel
    return TaskRecord(
        task.key.name,
        task.key.dtype,
        Verdict.UNTESTED,
        task.key.sample,
        labels=_declared(settings),
        notes=list(kernel.notes) if kernel else [],
        baseline=settings.baseline,
        calls=task.calls,
        source=kernel.source.digest if kernel and kernel.source else None,
        graded_at=now(),
        machine=platform.node(),
    )


def _declared(settings: Settings) -> list[str]:
    labels: list[str] = [] if settings.precision == "full" else [settings.precision]
    if settings.slack is not None:
        labels.append(f"slack {settings.slack:g}")
    if settings.thorough:
        labels.append("thorough")
    return labels


def judge_fault(record: TaskRecord, why: str, details: str | None = None) -> TaskRecord:
    return replace(record, reason=f"the judge failed: {why}", traceback=details, judge_failed=True)


def _grade(
    task: Task, settings: Settings, server: Server, record: TaskRecord, tally: Tally, retry: bool
) -> TaskRecord:
    if settings.sandbox and not server.launch.sandbox:
        raise JudgeError("the sandbox was asked for, and this server has none")
    set_precision("full")  # the reference here is a yardstick; only the timed baseline is lowered
    with ExitStack() as closing:
        with gpus.sharing(settings.device), ExitStack() as checking:
            truths = truths_for(task, settings)
            problem = truths.problem
            problem.check_feasible()
            checking.enter_context(using_threads(_threads_beside_worker(problem)))
            worker = closing.enter_context(_worker(problem, server, retry))
            trial = Trial(truths, worker, server, closing, tally)
            loaded = load_kernel(worker, problem, problem.kernel)
            record = replace(record, setup_seconds=loaded.seconds)
            _check(trial)
            timed = trial.passing and not settings.no_timing
            _remark_on_emulation(trial)
            if not timed or trial.emulation:
                closing.close()  # what a failed kernel left running must not reach a timing
                return _with_tally(record, trial)
        record = _time(trial, record, retry)
    return _with_tally(record, trial)


def _remark_on_emulation(trial: Trial) -> None:
    if trial.emulation:
        trial.problem.labels.append(trial.emulation)
        if trial.passing and not trial.settings.no_timing:
            trial.problem.remark(None, "Not timed: the CPU stood in for a GPU.")
    if left_out := trial.tally.too_large:
        why = f"The interpreter could not finish {left_out:,} of the cases, which are not judged."
        trial.problem.remark("cases left out", why)


def _threads_beside_worker(problem: Problem) -> int:
    """On many small cases both work at once, and two full thread pools would starve each other."""
    threads = torch.get_num_threads()
    return max(1, threads // 2) if problem.light else threads


@contextmanager
def _worker(problem: Problem, server: Server, retry: bool, fresh: bool = False) -> Iterator[Worker]:
    """Forking costs more than a small task, so PyTorch's own kernels share a worker."""
    settings = problem.settings
    plain = problem.kernel.builtin in ("aten", "decomp") and settings.baseline == "aten"
    shared = not fresh and plain and problem.light and settings.device == "cpu"
    spare = server.spare.pop(settings, None) if shared else None
    with ExitStack() as closing:
        worker = closing.enter_context(spare or Worker(server, settings.device, settings.timeout))
        try:
            yield worker
        finally:
            if retry and worker.lost_server:
                raise _ServerLost
        if shared and worker.sound:
            server.close_spares()
            server.spare[settings] = worker
            closing.pop_all()


def _check(trial: Trial) -> None:
    """Wrong values come first: they say more about a kernel than how it came by them."""
    if assume := parse_assumptions(trial.settings.assume):
        trial.problem.remark(assumptions_label(assume), describe_assumptions(assume))
    check_cases(trial.worker, trial.truths, trial.tally, probed=trial.guarded)
    diagnose(trial)
    case, contract = trial.tally.probe, trial.problem.contract
    if case is None or not trial.passing:
        return
    if trial.settings.device == "cpu" and not (can_watch_pages() or trial.worker.interpreted):
        trial.problem.remark(None, UNWATCHED)
    with trial.blaming(case):
        guards.probe(trial, case)
        if trial.passing:
            guards.check_delegation(trial)
        if trial.passing and contract.profiled:
            trial.steps = guards.profile(trial, case)
            if contract.replaces_work:
                guards.check_own_work(trial, case, trial.steps)
    if (
        trial.passing
        and contract.repeated
        and trial.tally.repeated
        and not trial.worker.interpreted
    ):
        with trial.blaming(trial.tally.repeated):
            guards.check_races(trial, trial.tally.repeated)
    elif trial.passing and trial.settings.device != "cpu":
        trial.problem.remark(None, "Races were not looked for: no case suits many repeats.")


def _time(trial: Trial, record: TaskRecord, retry: bool) -> TaskRecord:
    fresh_worker = partial(_worker, trial.problem, trial.server, retry, fresh=True)
    if trial.guarded and trial.settings.device != "cpu":
        # PyTorch's profiler leaves CUPTI attached, and this worker has tuned in haste.
        with gpus.sharing(trial.settings.device):
            trial.restart(fresh_worker)
    before = gpus.read_state(trial.settings.device)
    timings, speedup = time_kernel(trial, fresh_worker)
    states = [state for state in (before, gpus.read_state(trial.settings.device)) if state]
    if warning := gpus.throttling(states):
        trial.problem.remark("throttled", warning)
    if not trial.passing:
        return record
    return replace(record, timings=timings, speedup=speedup, gpu=states)


def _with_tally(record: TaskRecord, trial: Trial) -> TaskRecord:
    tally, problem = trial.tally, trial.problem
    failures = [located(failure, problem.kernel) for failure in tally.worst_failures]
    generic = Kind.GENERIC in tally.rules
    rule = Kind.GENERIC if generic else next((r for r, _ in tally.rules.most_common(1)), None)
    reason = f"{failures[0].message}, on {failures[0].call}" if failures else None
    if tally.verdict == Verdict.UNTESTED and (tally.needs_gpu or tally.too_large):
        reason = tally.needs_gpu or _NONE_FINISHED
    elif tally.verdict == Verdict.UNTESTED:
        reason = "no case applies: the chosen suites have none that PyTorch accepts in this dtype"
    share = guards.pytorch_share(trial)
    record = replace(
        record,
        verdict=tally.verdict,
        passed=tally.passed,
        total=tally.total,
        excused=tally.excused,
        reason=reason,
        traceback=tally.traceback,
        rule=rule and str(rule),
        labels=[*record.labels, *problem.labels, *(["generic rule"] if generic else [])],
        notes=record.notes + problem.notes,
        failures=failures,
        first_call_seconds=tally.first_call,
        pytorch_share=share,
        advice=(tally.advice or None) if tally.verdict == Verdict.WRONG else None,
        own_check=None if tally.verdict == Verdict.UNTESTED else tally.own.recorded,
    )
    return with_unsupported(tally.margins.recorded_in(record), tally.unsupported)
