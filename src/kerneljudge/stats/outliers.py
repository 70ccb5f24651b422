"""Tukey's fences. Outliers are counted, never dropped."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

_MILD, _SEVERE = 1.5, 3.0


@dataclass(frozen=True)
class Outliers:
    low_severe: int = 0
    low_mild: int = 0
    high_mild: int = 0
    high_severe: int = 0


def count_outliers(values: Sequence[float]) -> Outliers:
    """Mild beyond 1.5 interquartile ranges from the quartiles, severe beyond 3."""
    if len(values) < 2:
        return Outliers()
    lower, _, upper = statistics.quantiles(values, method="inclusive")
    spread = upper - lower
    low_mild, low_severe = lower - _MILD * spread, lower - _SEVERE * spread
    high_mild, high_severe = upper + _MILD * spread, upper + _SEVERE * spread
    return Outliers(
        sum(value < low_severe for value in values),
        sum(low_severe <= value < low_mild for value in values),
        sum(high_mild < value <= high_severe for value in values),
        sum(value > high_severe for value in values),
    )
