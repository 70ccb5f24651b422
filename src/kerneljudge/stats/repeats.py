"""What repeated runs of one kernel say."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaincinv
from scipy.stats import bootstrap, gaussian_kde

from kerneljudge.stats.estimate import CONFIDENCE, MIN_VALUES, RESAMPLES, Estimate
from kerneljudge.stats.order import median


@dataclass(frozen=True)
class Spread:
    median: Estimate  # with its order-statistic interval
    least: float
    q1: float
    q3: float
    most: float


def spread(values: Sequence[float], *, of_ratios: bool = False) -> Spread:
    """Quantiles `of_ratios` that fall between two values do so on the log scale."""
    quantile = _log_quantile if of_ratios else np.quantile
    least, q1, centre, q3, most = (float(quantile(values, part / 4)) for part in range(5))
    return Spread(replace(median(values), value=centre), least, q1, q3, most)


def _log_quantile(values: Sequence[float], share: float) -> float:
    ordered, place = sorted(values), share * (len(values) - 1)
    below, above = ordered[math.floor(place)], ordered[math.ceil(place)]
    return float(below * (above / below) ** (place % 1))


def rate(successes: float, trials: int) -> Estimate:
    """A share of independent trials, with its Clopper-Pearson interval."""
    tail, failures = (1 - CONFIDENCE) / 2, trials - successes
    low = betaincinv(successes, failures + 1, tail) if successes else 0.0
    high = betaincinv(successes + 1, failures, 1 - tail) if failures else 1.0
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
