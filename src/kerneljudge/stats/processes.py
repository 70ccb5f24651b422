"""The typical value of samples that were drawn in one process or in several."""

import math
import statistics
from collections.abc import Sequence

from kerneljudge.stats.estimate import CONFIDENCE, Estimate
from kerneljudge.stats.order import median

# Below nine values the distribution-free interval is the two extremes, or does not exist.
_ORDER_VALUES = 9
# With fewer processes Student's factor (12.7 for two) would swamp what the samples show.
_OWN_INTERVAL_PROCESSES = 5


def t_factor(freedom: float) -> float:
    """How many standard errors reach the end of a two-sided interval."""
    from scipy.special import stdtrit  # slow to load, and many runs never need it

    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2))


def typical(processes: Sequence[Sequence[float]]) -> Estimate:
    """The median, with an interval that spans the processes' disagreement if there are several."""
    medians = [statistics.median(samples) for samples in processes]
    if len(medians) >= _OWN_INTERVAL_PROCESSES:
        return _median(medians)
    pooled = [sample for samples in processes for sample in samples]
    estimate = _median(pooled)
    if estimate.low is None or estimate.high is None:
        return estimate
    return Estimate(estimate.value, min(estimate.low, *medians), max(estimate.high, *medians))


def level(samples: Sequence[float]) -> float:
    """One process's value: the geometric mean of its lower half, if that is positive.

    Interruptions only add time, and on a busy machine they reach the median.
    """
    lower = sorted(samples)[: (len(samples) + 1) // 2]
    return statistics.geometric_mean(lower) if lower[0] > 0 else statistics.median(samples)


def _median(values: Sequence[float]) -> Estimate:
    return median(values) if len(values) >= _ORDER_VALUES else _student(values)


def _student(values: Sequence[float]) -> Estimate:
    """The median inside Student's interval, taken on the log scale where there is one."""
    centre = statistics.median(values)
    if len(values) < 2:
        return Estimate(centre)
    if min(values) == max(values):
        return Estimate(centre, centre, centre)
    positive = min(values) > 0
    scaled = [math.log(value) for value in values] if positive else values
    mean = statistics.fmean(scaled)
    half = t_factor(len(scaled) - 1) * statistics.stdev(scaled) / math.sqrt(len(scaled))
    low, high = mean - half, mean + half
    if positive:
        low, high = math.exp(low), math.exp(min(high, 700.0))  # beyond it, exp overflows
    return Estimate(centre, min(low, centre), max(high, centre))
