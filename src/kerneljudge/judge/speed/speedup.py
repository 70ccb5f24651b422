"""The speedup of a kernel that has passed: timed in several workers, one after another."""

import hashlib
import math
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace

from kerneljudge.config import cache_folder
from kerneljudge.core.problem import Problem
from kerneljudge.core.records import DISTURBED, WITHHELD, CaseTiming
from kerneljudge.judge import gpus
from kerneljudge.judge.remote import Worker
from kerneljudge.judge.speed.roofline import timing_threads, with_rooflines
from kerneljudge.judge.speed.shapes import Shapes
from kerneljudge.judge.speed.visits import Visitor
from kerneljudge.judge.trial import Trial, load_kernel
from kerneljudge.process.reads import dependencies
from kerneljudge.roofline.measuring import limits_file
from kerneljudge.timing.drift import drift_of, remembered
from kerneljudge.timing.paired import Side
from kerneljudge.timing.ratio import Speedup
from kerneljudge.timing.replicates import Replicates, Visit, speedup_of


def time_kernel(
    trial: Trial, fresh_worker: Callable[[], AbstractContextManager[Worker]]
) -> tuple[list[CaseTiming], Speedup | None]:
    """Ends the trial's own worker. No speedup if the kernel failed or its timing was withheld.

    The machine's lock is let go between workers, so a run's tasks take turns, which spreads each
    one's processes in time.
    """
    problem, settings = trial.problem, trial.settings
    replicates = Replicates(settings.processes, allow_disturbed=settings.allow_disturbed)
    with gpus.alone(settings.device), trial.closing:
        start = time.perf_counter()
        cases = Shapes(problem)
        visitor = Visitor(cases, replicates)
        shapes = visitor.first(trial)
        replicates.add(shapes, time.perf_counter() - start)
    while shapes and trial.passing and replicates.wants_more():
        time.sleep(replicates.pause)
        with gpus.alone(settings.device), ExitStack() as closing:
            start = time.perf_counter()
            fresh = replace(trial, worker=closing.enter_context(fresh_worker()), closing=closing)
            load_kernel(fresh.worker, problem, problem.kernel)
            visits = visitor.later(fresh)
            replicates.add(visits, time.perf_counter() - start)
    if not trial.passing:
        return [], None
    if shapes and replicates.is_withheld:
        problem.remark(WITHHELD, _why_withheld(replicates))
        return [], None
    drift = _drift(problem, replicates, {shape: visitor.described[shape] for shape in shapes})
    timings = {}
    for shape, (call, count) in visitor.described.items():
        overhead = shape in visitor.overhead
        processes = [visitor.overhead] if overhead else replicates.counted
        timings[shape] = _timing(call, count, [one[shape] for one in processes], overhead, drift)
    if not shapes:
        return list(timings.values()), None
    _qualify(problem, replicates, visitor)
    return with_rooflines(problem, cases, timings), replicates.speedup(shapes, drift)


def _drift(problem: Problem, replicates: Replicates, shapes: dict[str, tuple[str, int]]) -> float:
    """Remember this run among the machine's, and return how far those show it to drift."""
    settings, task = problem.settings, problem.task
    if not shapes or len(replicates.counted) < 2 or replicates.allows_disturbed:
        return 0.0
    timed = replace(task, key=task.key._replace(sample=0)), dependencies([task]), shapes
    terms = repr((timed, settings.baseline, settings.cache, settings.precision))
    pair = hashlib.sha256(terms.encode()).hexdigest()[:16]
    file = cache_folder("drift") / limits_file(settings.device, timing_threads(settings)).name
    return drift_of(pair, remembered(file, pair, replicates.centre(shapes)))


def _timing(call: str, count: int, visits: list[Visit], overhead: bool, drift: float) -> CaseTiming:
    baseline, candidate = (
        Side(visits[0].first_calls[side], 1, [t for visit in visits for t in visit.samples[side]])
        for side in (0, 1)
    )
    return CaseTiming(
        call,
        baseline,
        candidate,
        baseline_seconds=statistics.median(visit.seconds[0] for visit in visits),
        candidate_seconds=statistics.median(visit.seconds[1] for visit in visits),
        speedup=speedup_of([[visit] for visit in visits], drift),
        count=count,
        overhead=overhead,
        processes=[math.exp(visit.log_speedup) for visit in visits],
    )


def _why_withheld(replicates: Replicates) -> str:
    cause = replicates.causes[-1]
    fewer = "; with a quota, also pass --threads to fit it" if "quota" in cause else ""
    return (
        f"No speedup is given: the machine disturbed {len(replicates.causes)} timings. In the "
        f"last, {cause}. Run again with --resume when it is quiet{fewer}. --allow-disturbed "
        "keeps such timings."
    )


def _qualify(problem: Problem, replicates: Replicates, visitor: Visitor) -> None:
    counted = replicates.counted
    visits = [visit for process in counted for visit in process.values()]
    if cause := next((visit.cause for visit in visits if visit.is_disturbed), None):
        problem.remark(DISTURBED, f"Its speedup may be far off: while it was timed, {cause}.")
    elif cause := next((visit.cause for visit in visits if visit.is_crowded), None):
        problem.remark("crowded", f"While it was timed, {cause}. Are they more than the cores?")
    for shape in counted[0]:
        if sum(not process[shape].steady for process in counted) > len(counted) / 2:
            call = visitor.described[shape][0]
            problem.remark("unsteady", f"On {call}, its time was still changing when timing ended.")
    if len(counted) == 1:
        problem.remark(
            None, "Timed in one process, so another run may lie far outside its interval."
        )
