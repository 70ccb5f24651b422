"""The median and its distribution-free interval."""

import math
import statistics
from collections.abc import Iterable, Sequence
from functools import cache

from kerneljudge.stats.estimate import CONFIDENCE, Estimate

# For normal data: a deviation is 0.6745 sigma, and a median scatters sqrt(pi / 2) times a mean.
_ERROR_PER_DEVIATION = math.sqrt(math.pi / 2) / 0.6745


def median(values: Iterable[float], confidence: float = CONFIDENCE) -> Estimate:
    """The median, between the two order statistics that cover it with at least `confidence`."""
    ordered = sorted(values)
    centre = statistics.median(ordered)
    rank = _rank(len(ordered), confidence)
    return Estimate(centre, ordered[rank - 1], ordered[-rank]) if rank else Estimate(centre)


def median_error(values: Sequence[float]) -> float:
    """The median's standard error, from the median absolute deviation."""
    centre = statistics.median(values)
    deviation = statistics.median(abs(value - centre) for value in values)
    return _ERROR_PER_DEVIATION * deviation / math.sqrt(len(values))


@cache
def _rank(count: int, confidence: float) -> int:
    """The largest k with P(Binomial(count, 1/2) < k) within one tail.

    Exact integers in place of SciPy, which a timing worker should not have to load.
    """
    rank, term, below, outcomes = 0, 1, 1, 2**count
    while below / outcomes <= (1 - confidence) / 2:
        term = term * (count - rank) // (rank + 1)
        below += term
        rank += 1
    return rank
