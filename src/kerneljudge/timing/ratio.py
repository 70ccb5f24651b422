"""From paired samples to a speedup and its verdict, by the estimator of `stats/change.py`."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from kerneljudge.stats.change import at_threshold, paired_change, paired_shift
from kerneljudge.stats.estimate import MIN_VALUES

SpeedVerdict = Literal["faster", "slower", "cannot tell"]

# Two copies of the same code differ by this much, through their places in memory alone.
NOISE = 0.005
_VERDICTS: dict[str, SpeedVerdict] = {"improved": "faster", "regressed": "slower"}
_BLOCKS = 16  # that one process's rounds are cut into
_LARGEST_REACH = 50.0  # two wild processes must not overflow exp
_TICK = 1e-12  # a coarse clock can read zero


@dataclass(frozen=True)
class Speedup:
    """Baseline time over candidate time, with its 95% interval."""

    value: float
    low: float
    high: float
    verdict: SpeedVerdict


def log_ratios(baseline: Sequence[float], candidate: Sequence[float]) -> list[float]:
    pairs = zip(baseline, candidate, strict=True)
    return [math.log(max(before, _TICK) / max(after, _TICK)) for before, after in pairs]


def process_speedup(logs: Sequence[float], noise: float = 0.0, drift: float = 0.0) -> Speedup:
    """The speedup, from its log in each of two or more processes.

    `noise` and `drift` are as for `paired_shift`.
    """
    shift = paired_shift(logs, noise, drift)
    reach = min(shift.reach(), _LARGEST_REACH)
    value, low, high = (math.exp(shift.value + end) for end in (0, -reach, reach))
    change = at_threshold(paired_change([-log for log in logs], noise, drift), NOISE)
    return Speedup(value, low, high, _VERDICTS.get(change.verdict, "cannot tell"))


def paired_speedup(baseline: Sequence[float], candidate: Sequence[float]) -> Speedup:
    """The speedup from the rounds of one process. Needs at least six."""
    return mean_speedup([(baseline, candidate)])


def mean_speedup(cases: Sequence[tuple[Sequence[float], Sequence[float]]]) -> Speedup:
    """The geometric mean over cases that one process sampled.

    Blocks of consecutive rounds stand in for processes, since neighbouring rounds are alike.
    """
    logs = [log_ratios(*case) for case in cases]
    count = min(_BLOCKS, *map(len, logs))
    if count < MIN_VALUES:
        raise ValueError("too few rounds for an interval")
    blocks = [statistics.fmean(_block(case, at, count) for case in logs) for at in range(count)]
    return process_speedup(blocks)


def _block(logs: list[float], index: int, count: int) -> float:
    return statistics.median(logs[index * len(logs) // count : (index + 1) * len(logs) // count])
