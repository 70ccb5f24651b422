"""Timing one callable against another."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass

from kerneljudge.timing.devices import synchronize_cuda
from kerneljudge.timing.ratio import Speedup, paired_speedup
from kerneljudge.timing.sampler import (
    Arm,
    CallArm,
    Clock,
    StoppingRule,
    calibrate,
    interleave,
    matched,
)
from kerneljudge.timing.stopping import PAIR_SECONDS, NarrowRatio


@dataclass(frozen=True)
class Side:
    """One side of a pair, in seconds a call."""

    first_call: float
    number: int  # calls a sample
    samples: list[float]


def sample_pair(
    baseline: Arm,
    candidate: Arm,
    stop: StoppingRule,
    *,
    rng: random.Random | None = None,
    clock: Clock = time.perf_counter,
) -> tuple[Side, Side]:
    arms = (baseline, candidate)
    first = [arm(1) for arm in arms]
    numbers = matched([calibrate(arm) for arm in arms])
    samples = interleave(arms, numbers, stop, rng=rng, clock=clock)
    return Side(first[0], numbers[0], samples[0]), Side(first[1], numbers[1], samples[1])


def speedup(
    baseline: Callable[[], object],
    candidate: Callable[[], object],
    *,
    max_seconds: float = PAIR_SECONDS,
) -> Speedup:
    """How many times faster `candidate` is than `baseline`; both take no arguments.

    First calls are left out. Sampling ends when the interval is narrow or after
    `max_seconds`, but never before nine rounds.
    """
    before, after = sample_pair(
        CallArm(baseline, finish=synchronize_cuda),
        CallArm(candidate, finish=synchronize_cuda),
        NarrowRatio(max_seconds),
    )
    return paired_speedup(before.samples, after.samples)
