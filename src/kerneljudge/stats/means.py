"""Means with bootstrap intervals."""

import math
from collections.abc import Iterable

from kerneljudge.stats.estimate import CONFIDENCE, MIN_VALUES, RESAMPLES, Estimate


def geomean(values: Iterable[float]) -> Estimate:
    """The geometric mean, with a seeded BCa bootstrap interval on the mean log."""
    ordered = sorted(float(value) for value in values)
    if not ordered or not all(0 < value < math.inf for value in ordered):
        raise ValueError("a geometric mean needs at least one value, all positive and finite")
    logs = [math.log(value) for value in ordered]
    centre = math.exp(math.fsum(logs) / len(logs))
    if len(logs) < MIN_VALUES:
        return Estimate(centre)
    if logs[-1] - logs[0] < 1e-12:  # BCa is undefined without spread
        return Estimate(centre, centre, centre)

    # Imported here because workers use this package and SciPy is slow to load.
    import numpy as np
    from scipy.stats import bootstrap

    low, high = bootstrap(
        (logs,),
        np.mean,
        n_resamples=RESAMPLES,
        confidence_level=CONFIDENCE,
        batch=max(1, 2**22 // len(logs)),
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Estimate(centre, math.exp(low), math.exp(high))
