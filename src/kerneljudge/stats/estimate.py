"""An estimate with its interval, and the conventions that every interval shares."""

from dataclasses import dataclass

CONFIDENCE = 0.95
RESAMPLES = 9999
# Below six values no distribution-free 95% interval or two-sided test exists: 2 / 2**5 > 0.05.
MIN_VALUES = 6


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval; the ends are None when there is too little data."""

    value: float
    low: float | None = None
    high: float | None = None
