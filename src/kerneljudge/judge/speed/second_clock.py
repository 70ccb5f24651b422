"""Holding the times that the kernel's worker reports against the judge's own clock.

Load on the machine comes and goes, while a trick stays. So the check fails only if it fails in
nearly all of several attempts, each measured beside the baseline's worker.
"""

import statistics
import timeit
from collections.abc import Callable
from functools import partial

from torch import Tensor

from kerneljudge.core.case import Case
from kerneljudge.core.records import Verdict
from kerneljudge.core.runtime import Runtime
from kerneljudge.judge.speed.turns import Side
from kerneljudge.judge.trial import Trial
from kerneljudge.numerics.tensors import map_tensors
from kerneljudge.process.child import Ended
from kerneljudge.runtimes.arrays import ArrayRuntime
from kerneljudge.timing.clocks import hides_time
from kerneljudge.timing.replicates import Visit
from kerneljudge.worker.messages import Turn

# One good attempt clears nobody, since a stall of the baseline's worker makes any time look fair.
ATTEMPTS, _CLEARING = 10, 2
_TURN_SECONDS, _MOST_CALLS = 0.01, 200
_LATENCY_SECONDS = 0.003
_CONVERSIONS = 5

Measure = Callable[[], tuple[list[float], float]]
"""Takes a turn, as `Side.take` does."""


def cross_check(trial: Trial, case: Case, visit: Visit) -> None:
    if not trial.problem.two_workers_fit():
        why = "Two workers do not fit in memory, so the sides were timed one after the other."
        trial.problem.remark("unchecked time", why)
        return
    turn = Turn(calls=max(1, min(_MOST_CALLS, int(_TURN_SECONDS / max(visit.seconds)))))
    converting = turn.calls * _conversion_seconds(trial.problem.runtime, case)
    # On a busy machine, one process's threads can share a core for long, and wait a time slice at
    # every barrier. A trick shows on one thread too.
    for threads in (None, 1):
        baseline, kernel = sides = [Side(trial, case, is_baseline) for is_baseline in (True, False)]
        for side in sides:
            side.stage(0, threads)
        found = short_clock(partial(kernel.take, turn), partial(baseline.take, turn), converting)
        for side in sides:
            side.finish()
        if found is None:
            return
    raise Ended(Verdict.FOUL, str(found))


def short_clock(kernel: Measure, baseline: Measure, converting: float = 0.0) -> str | None:
    """The evidence, if the judge waits much longer than the kernel's calls are said to take.

    `converting` is our own work between a turn's calls, beyond that in the baseline's worker.
    """
    overheads, faults = [], []
    for attempt in range(1, ATTEMPTS + 1):
        samples, seconds = baseline()
        overheads.append(seconds - sum(samples))
        usual = max(overheads[-1], statistics.median_low(overheads)) + converting
        samples, seconds = kernel()
        if hides_time(sum(samples), seconds - sum(samples), usual, _LATENCY_SECONDS):
            faults.append((seconds, sum(samples)))
        elif attempt - len(faults) == _CLEARING:
            return None
    seconds, claimed = min(faults)
    return (
        f"calls said to take {claimed * 1e3:.3g} ms took {seconds * 1e3:.3g} ms "
        "by the judge's clock"
    )


def _conversion_seconds(runtime: Runtime, case: Case) -> float:
    """What it takes to give one call NumPy's or JAX's arrays, which the baseline may not need."""
    if not isinstance(runtime, ArrayRuntime):
        return 0.0
    # On the CPU, so that the judge starts no other library on the GPU.
    convert = partial(runtime.convert, map_tensors(Tensor.cpu, case.arguments))
    return statistics.median(timeit.repeat(convert, number=1, repeat=_CONVERSIONS))
