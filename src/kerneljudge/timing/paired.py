"""Timing one callable against another. `run`, `speedup` and `scale` all use `sample_rounds`."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kerneljudge.timing.devices import wait_for_devices
from kerneljudge.timing.disturbance import Disturbance, Monitor
from kerneljudge.timing.locks import alone_on_machine
from kerneljudge.timing.ratio import Speedup, paired_speedup
from kerneljudge.timing.sampler import (
    Arm,
    CallArm,
    Clock,
    Samples,
    calibrate,
    interleave,
    matched,
)
from kerneljudge.timing.stopping import PAIR_SECONDS, Pace, UntilSteady

_COVERS = (
    "the noise of this measurement, in this process and on these buffers. Another process can "
    "differ by far more: `kerneljudge run` and `kerneljudge bench --versus` use several"
)


@dataclass(frozen=True)
class Side:
    """One side of a pair, in seconds a call."""

    first_call: float
    number: int  # calls a sample
    samples: list[float]


class Rounds(NamedTuple):
    samples: Samples  # after the warm-up
    steady: bool
    settled_after: float  # seconds; zero if the first rounds were already like the last
    disturbance: Disturbance  # of this process
    seconds: float


@dataclass(frozen=True)
class LocalSpeedup(Speedup):
    """A speedup measured in the caller's own process."""

    covers: str = _COVERS  # what its interval does
    warnings: tuple[str, ...] = ()


def sample_rounds(
    arms: Sequence[Arm],
    pace: Pace,
    *,
    numbers: Sequence[int] | None = None,
    rng: random.Random | None = None,
    clock: Clock = time.perf_counter,
) -> Rounds:
    """Warm a pair of arms up until their ratio is steady, and sample them. One arm will do too."""
    rule, monitor, warm = UntilSteady(pace), Monitor(), False

    def stop(samples: Samples, seconds: float) -> bool:
        nonlocal monitor, warm
        # Until now, the threads of whatever ran before may still have been spinning.
        if not warm and seconds >= pace.warm_up:
            monitor, warm = Monitor(), True
        return rule(samples, seconds)

    start = clock()
    samples = interleave(arms, numbers or [1] * len(arms), stop, rng=rng, clock=clock)
    counted = [arm[rule.start :] for arm in samples]
    return Rounds(counted, rule.steady, rule.settled_after, monitor.disturbance(), clock() - start)


def speedup(
    baseline: Callable[[], object],
    candidate: Callable[[], object],
    *,
    max_seconds: float = PAIR_SECONDS,
) -> LocalSpeedup:
    """How many times faster `candidate` is than `baseline`; both take no arguments.

    First calls and the warm-up are left out. Sampling takes `max_seconds`, and at least nine
    rounds. It ends after 0.4 s if the interval is narrow, and takes up to twice `max_seconds` if
    the time is still changing. The interval covers this process only.
    """
    pace = Pace(max_seconds, patience=max_seconds, enough=PAIR_SECONDS)
    with alone_on_machine():
        for call in (baseline, candidate):
            call()
        wait = wait_for_devices()  # only now is it known which libraries they use
        arms = [CallArm(call, finish=wait) for call in (baseline, candidate)]
        numbers = matched([calibrate(arm) for arm in arms])
        rounds = sample_rounds(arms, pace, numbers=numbers)
    found = paired_speedup(*rounds.samples)
    verdict, warnings = found.verdict, []
    if not rounds.steady:
        warnings.append("The time never became steady. Pass a larger max_seconds.")
    if cause := rounds.disturbance.cause(len(rounds.samples[0])):
        warnings.append(f"The machine was disturbed: {cause}.")
        # A lone thread loses time on both sides alike. A pool can lose it on one.
        if rounds.disturbance.threads > 1:
            verdict = "cannot tell"
    return LocalSpeedup(found.value, found.low, found.high, verdict, warnings=tuple(warnings))
