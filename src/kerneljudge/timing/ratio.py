"""From paired samples to a speedup and its verdict."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Literal

from kerneljudge.stats.estimate import CONFIDENCE
from kerneljudge.stats.order import median
from kerneljudge.stats.processes import across_processes

SpeedVerdict = Literal["faster", "slower", "cannot tell"]

# A verdict needs more than the 95% interval, which misleads once in twenty by design.
VERDICT_CONFIDENCE = 0.995
# An interval from several processes is widened already, so less will do.
PROCESS_CONFIDENCE = 0.99
# Two copies of the same code differ by this much, through their places in memory alone.
NOISE = 0.005
# Intervals from six processes in a row need about twice Student's width to hold the long-run
# median. So this share of the variance between processes is taken never to average out.
_LASTING = 0.3
# Two sides that differ much in speed do different work, and so feel the machine's slow spells
# differently, even if none came. This share of the log speedup is the least error, up to a limit.
_UNLIKE, _MOST_UNLIKE = 0.2, 0.05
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


def paired_speedup(baseline: Sequence[float], candidate: Sequence[float]) -> Speedup:
    """The median of the per-round ratios. Needs at least six rounds."""
    return mean_speedup([(baseline, candidate)])


def mean_speedup(cases: Sequence[tuple[Sequence[float], Sequence[float]]]) -> Speedup:
    """The geometric mean over separately sampled cases, whose errors add in quadrature."""
    logs = [log_ratios(*case) for case in cases]
    centre = statistics.fmean(statistics.median(case) for case in logs)

    def interval(**confidence: float) -> tuple[float, float]:
        below, above = [], []
        for estimate in (median(case, **confidence) for case in logs):
            if estimate.low is None or estimate.high is None:
                return -math.inf, math.inf
            below.append(estimate.value - estimate.low)
            above.append(estimate.high - estimate.value)
        return centre - math.hypot(*below) / len(logs), centre + math.hypot(*above) / len(logs)

    low, high = interval()
    if math.isinf(low):
        raise ValueError("too few rounds for an interval")
    least, most = interval(confidence=VERDICT_CONFIDENCE)
    return Speedup(math.exp(centre), math.exp(low), math.exp(high), _verdict(least, most))


def process_speedup(logs: Sequence[float], noise: float = 0.0) -> Speedup:
    """From the log speedup in each of two or more fresh processes.

    `noise` is the standard error of one such value, from its own samples. That averages out over
    processes. What they differ by beyond it comes partly from the machine's state, which outlasts
    them all and will be another tomorrow.
    """
    centre = across_processes(logs)
    between = max(0.0, centre.error**2 * len(logs) - noise**2)
    unlike = min(_UNLIKE * abs(centre.value), _MOST_UNLIKE)
    centre = replace(centre, error=math.sqrt(centre.error**2 + _LASTING * between))
    reach, sure = (
        max(centre.reach(level), NormalDist().inv_cdf((1 + level) / 2) * unlike)
        for level in (CONFIDENCE, PROCESS_CONFIDENCE)
    )
    reach = min(reach, _LARGEST_REACH)
    value, low, high = (math.exp(centre.value + end) for end in (0, -reach, reach))
    return Speedup(value, low, high, _verdict(centre.value - sure, centre.value + sure))


def _verdict(least: float, most: float) -> SpeedVerdict:
    if least > NOISE:
        return "faster"
    return "slower" if most < -NOISE else "cannot tell"
