"""The speedup of a kernel that has passed: timed in several workers, one after another."""

import math
import os
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace

from kerneljudge.core.problem import Problem
from kerneljudge.core.records import DISTURBED, WITHHELD, CaseTiming
from kerneljudge.judge import gpus
from kerneljudge.judge.remote import Worker
from kerneljudge.judge.speed.roofline import with_rooflines
from kerneljudge.judge.speed.shapes import Shapes
from kerneljudge.judge.speed.visits import Visitor
from kerneljudge.judge.trial import Trial, load_kernel
from kerneljudge.timing.paired import Side
from kerneljudge.timing.ratio import Speedup
from kerneljudge.timing.replicates import Replicates, Visit, speedup_of

# For tests of code that calls the judge: one brief process, however busy the machine is.
QUICK_VARIABLE = "KERNELJUDGE_QUICK_TIMING"


def time_kernel(
    trial: Trial, fresh_worker: Callable[[], AbstractContextManager[Worker]]
) -> tuple[list[CaseTiming], Speedup | None]:
    """Ends the trial's own worker. No speedup if the kernel failed or its timing was withheld.

    The machine's lock is let go between workers, so a run's tasks take turns, which spreads each
    one's processes in time.
    """
    problem, settings = trial.problem, trial.settings
    quick = os.environ.get(QUICK_VARIABLE, "0") not in ("", "0")
    replicates = Replicates(
        settings.processes, allow_disturbed=settings.allow_disturbed, quick=quick
    )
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
    timings = [
        _timing(call, count, [visitor.overhead[shape]], overhead=True)
        if shape in visitor.overhead
        else _timing(call, count, [visits[shape] for visits in replicates.counted], overhead=False)
        for shape, (call, count) in visitor.described.items()
    ]
    if not shapes:
        return timings, None
    if quick:
        problem.remark(None, f"Timed only roughly, since {QUICK_VARIABLE} is set.")
    else:
        _qualify(problem, replicates, visitor)
    by_case = dict(zip(visitor.described, timings, strict=True))
    return with_rooflines(problem, cases, by_case, may_measure=not quick), replicates.speedup(
        shapes
    )


def _timing(call: str, count: int, visits: list[Visit], overhead: bool) -> CaseTiming:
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
        speedup=speedup_of([[visit] for visit in visits]),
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
