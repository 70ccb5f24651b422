"""Means and ratios of means, with bootstrap intervals."""

import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist

from kerneljudge.stats.estimate import CONFIDENCE, MIN_VALUES, RESAMPLES, Estimate

# BCa's jackknife is quadratic. Beyond this many values its closed-form limit stands in for it.
MAX_RESAMPLED = 2000


def geomean(values: Iterable[float]) -> Estimate:
    """The geometric mean, with a seeded BCa bootstrap interval on the mean log."""
    listed = [float(value) for value in values]
    if not listed or not all(0 < value < math.inf for value in listed):
        raise ValueError("a geometric mean needs at least one value, all positive and finite")
    return weighted_geomean(listed, [1.0] * len(listed))


def weighted_geomean(values: Sequence[float], weights: Sequence[float]) -> Estimate:
    logs = [weight * math.log(value) for value, weight in zip(values, weights, strict=True)]
    return ratio_of_means(logs, weights).mapped(math.exp)


def arithmetic_mean(values: Sequence[float]) -> Estimate:
    return ratio_of_means(values, [1.0] * len(values))


def ratio_of_means(above: Sequence[float], below: Sequence[float]) -> Estimate:
    """mean(above) / mean(below), with a seeded BCa interval that resamples the pairs."""
    pairs = sorted(zip(above, below, strict=True))
    total = math.fsum(below)
    value = math.fsum(above) / total
    if len(pairs) < MIN_VALUES:
        return Estimate(value)
    influence = [(top - value * bottom) / total for top, bottom in pairs]
    if max(map(abs, influence)) <= 1e-13 * max(1.0, abs(value)):  # BCa is undefined without spread
        return Estimate(value, value, value)
    if len(pairs) > MAX_RESAMPLED:
        return _closed_form(value, influence)
    return _resampled(value, pairs)


def _resampled(value: float, pairs: list[tuple[float, float]]) -> Estimate:
    import numpy as np  # workers use this package, and these are slow to load
    from scipy.stats import bootstrap

    with np.errstate(divide="ignore", invalid="ignore"):
        low, high = bootstrap(
            tuple(zip(*pairs, strict=True)),
            lambda top, bottom, axis: top.sum(axis) / bottom.sum(axis),
            paired=True,
            n_resamples=RESAMPLES,
            confidence_level=CONFIDENCE,
            batch=max(1, 2**21 // len(pairs)),
            rng=np.random.default_rng(0),
        ).confidence_interval
    # A resample of zero denominators leaves the ratio unbounded.
    return Estimate(value, float(low), float(high)) if np.isfinite(low + high) else Estimate(value)


def _closed_form(value: float, influence: list[float]) -> Estimate:
    """The ABC interval of a linear statistic, whose bias correction equals its acceleration."""
    error = math.hypot(*influence)
    acceleration = math.fsum((part / error) ** 3 for part in influence) / 6
    quantile = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    shifted = (acceleration - quantile, acceleration + quantile)
    low, high = (value + error * z / (1 - acceleration * z) ** 2 for z in shifted)
    return Estimate(value, low, high)
