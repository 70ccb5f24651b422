"""One task, from loading its kernel to its record."""

import platform
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import torch

from kerneljudge.core.problem import Problem
from kerneljudge.core.records import REFUSED, Task, TaskRecord, Verdict
from kerneljudge.core.registry import open_problem
from kerneljudge.core.settings import Settings
from kerneljudge.core.threads import using_threads
from kerneljudge.errors import InputError, JudgeError, KernelRefused
from kerneljudge.judge import gpus
from kerneljudge.judge.diagnosis import diagnose
from kerneljudge.judge.failures import located
from kerneljudge.judge.guards import probes
from kerneljudge.judge.loop import judge
from kerneljudge.judge.machine import beyond_doubt
from kerneljudge.judge.remote import Worker
from kerneljudge.judge.resizing import at_true_sizes
from kerneljudge.judge.speed.speedup import time_kernel
from kerneljudge.judge.subjects import Subjects
from kerneljudge.judge.suggestions import declaring, with_suggestion
from kerneljudge.judge.tally import Tally
from kerneljudge.judge.trial import Trial, load_kernel
from kerneljudge.judge.truths import Truths, truths_for
from kerneljudge.numerics.declarations import Declaration
from kerneljudge.numerics.formats import set_precision
from kerneljudge.process.child import Ended
from kerneljudge.process.server import Server
from kerneljudge.store.runs import now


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
    if settings.sandbox and not server.launch.sandbox:
        raise JudgeError("the sandbox was asked for, and this server has none")
    set_precision("full")  # the reference here is a yardstick; only the timed baseline is lowered
    with gpus.sharing(settings.device):
        truths = truths_for(task, settings)
    record = _at_true_sizes(truths, server, fail_fast)
    if fail_fast or settings.no_refusals:  # its author can declare nothing
        return record

    def rejudge(declared: Declaration) -> TaskRecord:
        problem = open_problem(task, declaring(settings, declared))
        return _at_true_sizes(Truths(problem), server, fail_fast=True)

    return with_suggestion(record, truths.problem, rejudge)


def _at_true_sizes(truths: Truths, server: Server, fail_fast: bool) -> TaskRecord:
    settings = truths.problem.settings

    def at_other_sizes(other: Task, timed: bool) -> tuple[Problem, TaskRecord]:
        problem = open_problem(other, settings if timed else replace(settings, no_timing=True))
        return problem, _graded(Truths(problem), server, fail_fast=True)

    return at_true_sizes(truths.problem, _graded(truths, server, fail_fast), at_other_sizes)


def _graded(truths: Truths, server: Server, fail_fast: bool) -> TaskRecord:
    task, settings = truths.problem.task, truths.problem.settings
    record = blank_record(task, settings)
    try:
        try:
            return _grade(truths, server, record, fail_fast, retry=True)
        except _ServerLost:  # this judge now starts a server of its own
            again = Truths(open_problem(task, settings))
            return _grade(again, server, record, fail_fast, retry=False)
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
        baseline=settings.against or settings.baseline,
        calls=task.calls,
        harness_passed=task.harness_passed,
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
    truths: Truths, server: Server, record: TaskRecord, fail_fast: bool, retry: bool
) -> TaskRecord:
    problem, settings = truths.problem, truths.problem.settings
    subjects = Subjects(wanted=problem.contract.probed and not problem.kernel.builtin)
    tally = Tally(fail_fast, resized=problem.is_resized, subjects=subjects)
    with ExitStack() as closing:
        with gpus.sharing(settings.device), ExitStack() as checking:
            problem.check_feasible()
            checking.enter_context(using_threads(_threads_beside_worker(problem)))
            worker = closing.enter_context(_worker(problem, server, retry))
            trial = Trial(truths, worker, server, closing, tally)
            loaded = load_kernel(worker, problem, problem.kernel)
            record = replace(record, setup_seconds=loaded.seconds)
            judge(truths, worker, tally, partial(_guard, trial))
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


def _guard(trial: Trial) -> None:
    """Wrong values come first: they say more about a kernel than how it came by them."""
    diagnose(trial)
    probes.check(trial)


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
    share = probes.pytorch_share(trial)
    record = trial.tally.recorded_in(record, trial.problem)
    failures = [located(failure, trial.problem.kernel) for failure in record.failures]
    reason = f"{failures[0].message}, on {failures[0].call}" if failures else record.reason
    record = replace(record, pytorch_share=share, arithmetic_share=trial.arithmetic_share)
    return replace(record, failures=failures, reason=reason)
