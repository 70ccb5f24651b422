"""Each timed case's work, set against its time and the machine's limits."""

import os
from collections.abc import Iterable
from dataclasses import replace

import psutil

from kerneljudge.core.case import Case
from kerneljudge.core.problem import Problem
from kerneljudge.core.records import CaseTiming, Roofline
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.judge import gpus
from kerneljudge.numerics.arguments import scratch_arrays
from kerneljudge.numerics.calls import Outcome
from kerneljudge.process.linux import usable_cores
from kerneljudge.roofline.counting import count_work
from kerneljudge.roofline.limits import Limits, Work, read_limits
from kerneljudge.roofline.measuring import Busy, machine_limits
from kerneljudge.runtimes.foreign import ForeignRuntime
from kerneljudge.torchapi import REJECTED

_BEYOND = 1.1  # a share that noise and the limits' own error do not explain


def with_rooflines(
    problem: Problem, cases: Iterable[Case], timings: dict[str, CaseTiming]
) -> list[CaseTiming]:
    """`timings` go by their cases' ids. One whose case is not given stays as it is."""
    limits = _limits(problem)
    with gpus.sharing(problem.settings.device):
        found = {case.id: _with_roofline(problem, case, timings[case.id], limits) for case in cases}
    return list((timings | found).values())


def roofline(work: Work, seconds: float, limits: Limits | None, settings: Settings) -> Roofline:
    rates = Roofline(
        bytes=work.bytes,
        operations=work.operations,
        bytes_per_second=work.bytes / seconds,
        operations_per_second=sum(work.operations.values()) / seconds,
    )
    if limits is None or not work.bytes:
        return rates
    memory = limits.memory_seconds(work, _is_cold(settings))
    compute = limits.compute_seconds(work, settings.precision)
    return replace(
        rates,
        memory_seconds=memory,
        compute_seconds=compute,
        bound="memory" if memory >= compute else "compute",
        share=max(memory, compute) / seconds,
    )


def timing_threads(settings: Settings) -> int:
    """As PyTorch chooses them in a worker. A judge's own count may have been lowered."""
    chosen = os.environ.get("OMP_NUM_THREADS", "")
    cores = min(psutil.cpu_count(logical=False) or 1, usable_cores())
    return settings.threads or (int(chosen) if chosen.isdecimal() else 0) or cores


def _with_roofline(
    problem: Problem, case: Case, timing: CaseTiming, limits: Limits | None
) -> CaseTiming:
    reference = problem.reference
    try:
        scratch = scratch_arrays(
            reference, Outcome(None, *case.arguments), problem.contract.scratch
        )
        foreign = isinstance(problem.baseline_runtime, ForeignRuntime)
        work = count_work(reference, case.arguments, scratch, foreign)
    except REJECTED as error:  # such as a sparse tensor, which has no memory of its own
        why = str(error).partition("\n")[0][:200]
        problem.remark(None, f"Its work on {case.call} could not be counted: {why}")
        return timing
    if not work.complete:
        problem.remark(
            None,
            "Its reference computes outside PyTorch, so the roofline counts its inputs whole, and "
            "not that arithmetic.",
        )
    found = roofline(work, timing.candidate_seconds, limits, problem.settings)
    knows_caches = _is_cold(problem.settings) or (limits is not None and len(limits.levels) > 1)
    if (found.share or 0) > 1 and found.bound == "memory" and not knows_caches:
        why = f"No share of the limit on {case.call}: its data may lie in a cache."
        problem.remark(None, f"{why} --limits lists no caches.")
        found = roofline(work, timing.candidate_seconds, None, problem.settings)
    elif (found.share or 0) > _BEYOND:
        problem.remark(
            None,
            f"On {case.call} it passes the limit: it does less work than its reference, or uses "
            "more of the machine than the limit was found with.",
        )
    return replace(timing, roofline=found)


def _is_cold(settings: Settings) -> bool:
    return settings.cache == "cold" or (settings.cache is None and settings.device != "cpu")


def _limits(problem: Problem) -> Limits | None:
    settings = problem.settings
    try:
        if settings.limits:
            return read_limits(settings.limits)
        with gpus.alone(settings.device):
            return machine_limits(settings.device, timing_threads(settings))
    except InputError as error:  # a cluster's node may lack the file
        problem.remark(None, f"No share of the machine's limit: {error}")
    except Busy as busy:
        why = f"the machine was too busy to measure it ({busy}). --limits reads it from a file"
        problem.remark(None, f"No share of the machine's limit: {why}.")
    return None
