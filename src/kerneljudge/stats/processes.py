"""The typical value of samples that were drawn in one process or in several."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from kerneljudge.stats.estimate import CONFIDENCE, Estimate
from kerneljudge.stats.order import median

# Below nine values the distribution-free interval is the two extremes, or does not exist.
_ORDER_VALUES = 9
# With fewer processes Student's factor (12.7 for two) would swamp what the samples show.
_OWN_INTERVAL_PROCESSES = 5


def t_factor(freedom: float, confidence: float = CONFIDENCE) -> float:
    """How many standard errors reach the end of a two-sided interval."""
    from scipy.special import stdtrit  # slow to load, and many runs never need it

    return float(stdtrit(freedom, (1 + confidence) / 2))


@dataclass(frozen=True)
class Centre:
    """An estimate whose error follows Student's distribution."""

    value: float
    error: float  # the standard error
    freedom: float

    def reach(self, confidence: float = CONFIDENCE) -> float:
        """Half the width of its interval."""
        return t_factor(self.freedom, confidence) * self.error

    @property
    def p(self) -> float:
        """The two-sided p-value of a true value of zero."""
        from scipy.special import stdtr

        if self.error == 0:
            return float(math.isclose(self.value, 0, abs_tol=1e-12))
        return 2 * float(stdtr(self.freedom, -abs(self.value) / self.error))


def across_processes(values: Sequence[float]) -> Centre:
    """The trimmed mean of one value a process, with Tukey and McLaughlin's error. Needs two.

    Now and then a process is far out, through its memory's layout. So from eight values on, an
    eighth is set aside at each end.
    """
    ordered, count = sorted(values), len(values)
    cut = count // 8
    kept = ordered[cut : count - cut]
    winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
    variance = statistics.variance(winsorized) * (count - 1) / (len(kept) * (len(kept) - 1))
    return Centre(statistics.fmean(kept), math.sqrt(variance), len(kept) - 1)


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
