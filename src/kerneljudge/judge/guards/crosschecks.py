"""Holding a worker's times against the judge's own clock and against a clean worker.

Load on the machine comes and goes, while a trick stays. So a check fails only if it fails in
nearly all of several attempts, each measured beside the clean worker's.
"""

import statistics
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from torch import Tensor

from kerneljudge.core.case import Case
from kerneljudge.core.records import Verdict
from kerneljudge.core.runtime import Runtime
from kerneljudge.judge.remote import Worker
from kerneljudge.judge.trial import Trial
from kerneljudge.numerics.tensors import map_tensors
from kerneljudge.process.child import Ended
from kerneljudge.runtimes.arrays import ArrayRuntime
from kerneljudge.timing.clocks import hides_time
from kerneljudge.timing.replicates import Visit
from kerneljudge.worker import messages as m

# One good attempt clears nobody, since a stall of the clean worker makes any time look fair.
ATTEMPTS, _CLEARING = 10, 2
_BURST_SECONDS, _MOST_CALLS = 0.01, 200
# Two processes time the same code up to 22% apart.
_SLOWED = 2.0
_LATENCY_SECONDS = 0.003
_CONVERSIONS = 5


@dataclass(frozen=True)
class Burst:
    samples: list[float]  # by the worker's clock
    seconds: float  # of them all, by the judge's

    @property
    def unclaimed(self) -> float:
        return self.seconds - sum(self.samples)


Measure = Callable[[], Burst]
_Fault = TypeVar("_Fault")


def cross_check(trial: Trial, case: Case, visit: Visit) -> None:
    if not trial.problem.two_workers_fit():
        trial.problem.remark("unchecked time", "A clean worker does not fit beside the kernel's.")
        return
    calls = max(1, min(_MOST_CALLS, int(_BURST_SECONDS / max(visit.seconds))))
    try:
        try:
            usual = _compare(trial, case, calls, None)
        except _Discrepancy:
            # On a busy machine, one process's threads can share a core for long, and wait a time
            # slice at every barrier. A trick shows on one thread too.
            _compare(trial, case, calls, 1)
            return
    except _NoYardstick as why:
        trial.problem.remark(
            "unchecked time", f"A clean worker could not time the baseline: {why}."
        )
        return
    if visit.log_speedup > 0 and not visit.is_disturbed and owes_gain_to_baseline(visit, usual):
        trial.problem.remark(
            "baseline disturbed",
            f"On {case.call}, the baseline took {visit.seconds[0] / usual:.1f} times as "
            "long between the kernel's calls as alone, and the kernel is not faster than that.",
        )


def _compare(trial: Trial, case: Case, calls: int, threads: int | None) -> float:
    """Returns the seconds that the baseline takes in the clean worker."""
    stage = partial(m.Stage, threads=threads)
    cleans: list[Burst] = []

    def clean() -> Burst:
        try:
            if not cleans:
                trial.clean.ask_about(case, stage, m.Sampled)
                _burst(trial.clean, True, 2)
            cleans.append(_burst(trial.clean, True, calls))
        except Ended as ended:
            raise _NoYardstick(ended.reason) from None
        return cleans[-1]

    trial.worker.ask_about(case, stage, m.Sampled)
    converting = calls * _conversion_seconds(trial.problem.runtime, case)
    check_clock(lambda: _burst(trial.worker, False, calls), clean, converting)
    check_baseline(lambda: _burst(trial.worker, True, calls), clean)
    return max(statistics.median(burst.samples) for burst in cleans)


def _conversion_seconds(runtime: Runtime, case: Case) -> float:
    """What it takes to give one call NumPy's or JAX's arrays, which a clean worker may not."""
    if not isinstance(runtime, ArrayRuntime):
        return 0.0
    # On the CPU, so that the judge starts no other library on the GPU.
    convert = partial(runtime.convert, map_tensors(Tensor.cpu, case.arguments))
    return statistics.median(timeit.repeat(convert, number=1, repeat=_CONVERSIONS))


def check_clock(kernel: Measure, clean: Measure, converting: float = 0.0) -> None:
    """The judge must not wait much longer than the kernel's calls are said to take.

    `converting` is our own work between a burst's calls, beyond the clean worker's.
    """
    overheads = []

    def hidden_wait() -> tuple[float, float] | None:
        overheads.append(clean().unclaimed)
        burst = kernel()
        claimed = sum(burst.samples)
        usual = max(overheads[-1], statistics.median_low(overheads)) + converting
        is_hidden = hides_time(claimed, burst.unclaimed, usual, _LATENCY_SECONDS)
        return (burst.seconds, claimed) if is_hidden else None

    if waits := _lasting_faults(hidden_wait):
        seconds, claimed = min(waits)
        why = f"calls said to take {claimed * 1e3:.3g} ms took {seconds * 1e3:.3g} ms"
        raise _Discrepancy(Verdict.FOUL, f"{why} by the judge's clock")


def check_baseline(beside: Measure, clean: Measure) -> None:
    """The baseline must run about as fast in the kernel's process as in a clean one."""

    def slowdown() -> float | None:
        ratio = min(beside().samples) / statistics.median(clean().samples)
        return ratio if ratio > _SLOWED else None

    if ratios := _lasting_faults(slowdown):
        why = f"the baseline takes {min(ratios):.1f} times as long in its process as in a clean one"
        raise _Discrepancy(Verdict.FOUL, why)


def _lasting_faults(attempt: Callable[[], _Fault | None]) -> list[_Fault]:
    """What the failed attempts found, or nothing once enough of them have found no fault."""
    faults = []
    for made in range(1, ATTEMPTS + 1):
        if (fault := attempt()) is not None:
            faults.append(fault)
        elif made - len(faults) == _CLEARING:
            return []
    return faults


def owes_gain_to_baseline(visit: Visit, usual: float) -> bool:
    """Whether the baseline took far longer than is `usual`, and the kernel longer than that too."""
    baseline, candidate = visit.seconds
    return baseline > _SLOWED * usual and candidate > usual


def check_samples(samples: list[float], count: int, seconds: float) -> None:
    """`seconds` is how long the judge waited for them."""
    if len(samples) != count or not all(t > 0 for t in samples) or sum(samples) > seconds * 1.01:
        raise Ended(Verdict.FOUL, "its worker reported times that no clock could give")


class _Discrepancy(Ended):
    """The two workers' times disagree."""


class _NoYardstick(Exception):
    """The clean worker failed, which says nothing against the kernel."""


def _burst(worker: Worker, baseline: bool, calls: int) -> Burst:
    start = time.perf_counter()
    samples = worker.ask(m.Burst(baseline, calls), m.Sampled).samples
    seconds = time.perf_counter() - start
    check_samples(samples, calls, seconds)
    return Burst(samples, seconds)
