"""The median and its distribution-free interval."""

import statistics
from collections.abc import Iterable
from functools import cache

from kerneljudge.stats.estimate import CONFIDENCE, Estimate


def median(values: Iterable[float], confidence: float = CONFIDENCE) -> Estimate:
    """The median, between the two order statistics that cover it with at least `confidence`."""
    ordered = sorted(values)
    centre = statistics.median(ordered)
    rank = _rank(len(ordered), confidence)
    return Estimate(centre, ordered[rank - 1], ordered[-rank]) if rank else Estimate(centre)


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
