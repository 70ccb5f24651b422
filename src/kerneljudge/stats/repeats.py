"""What repeated runs of one kernel say."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import binomtest, bootstrap, gaussian_kde

from kerneljudge.stats.estimate import CONFIDENCE, MIN_VALUES, RESAMPLES, Estimate
from kerneljudge.stats.order import median


@dataclass(frozen=True)
class Spread:
    median: Estimate  # with its order-statistic interval
    least: float
    q1: float
    q3: float
    most: float


def spread(values: Sequence[float]) -> Spread:
    least, q1, q3, most = map(float, np.quantile(values, [0, 0.25, 0.75, 1]))
    return Spread(median(values), least, q1, q3, most)


def rate(successes: int, trials: int) -> Estimate:
    """A share of independent runs, with its Clopper-Pearson interval."""
    low, high = binomtest(successes, trials).proportion_ci(CONFIDENCE, method="exact")
    return Estimate(successes / trials, float(low), float(high))


def bootstrap_median(values: Sequence[float]) -> Estimate:
    """The percentile interval: BCa's jackknife degenerates on a median."""
    centre = float(np.median(values))
    if len(values) < MIN_VALUES:
        return Estimate(centre)
    low, high = bootstrap(
        (np.sort(values),),
        np.median,
        n_resamples=RESAMPLES,
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Estimate(centre, float(low), float(high))


def log_density(values: Sequence[float]) -> list[tuple[float, float]]:
    """Points (value, density over log10, peaking at 1) between the extremes; none if no spread."""
    logs = np.log10(np.sort(values))
    if logs[-1] - logs[0] < 1e-9:
        return []
    grid = np.linspace(logs[0], logs[-1], 48)
    density = gaussian_kde(logs)(grid)
    return list(zip((10**grid).tolist(), (density / density.max()).tolist(), strict=True))
