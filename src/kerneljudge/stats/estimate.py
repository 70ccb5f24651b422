"""An estimate with its interval, and the conventions that every interval shares."""

from collections.abc import Callable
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

    def mapped(self, increasing: Callable[[float], float]) -> "Estimate":
        """The same estimate on another scale."""
        if self.low is None or self.high is None:
            return Estimate(increasing(self.value))
        return Estimate(increasing(self.value), increasing(self.low), increasing(self.high))
