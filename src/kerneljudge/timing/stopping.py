"""When to stop sampling."""

from dataclasses import dataclass

from kerneljudge.stats.order import median
from kerneljudge.timing.ratio import log_ratios
from kerneljudge.timing.sampler import Samples

PAIR_SECONDS = 0.4


@dataclass(frozen=True)
class NarrowRatio:
    """Stop when the ratio of two arms is known to `half_width`, or the time is spent."""

    max_seconds: float = PAIR_SECONDS
    half_width: float = 0.003
    # The fewest rounds in which unanimity is a verdict: 2 / 2**9 < 0.005.
    min_rounds: int = 9

    def __call__(self, samples: Samples, seconds: float) -> bool:
        rounds = len(samples[0])
        if rounds < self.min_rounds:
            return False
        if seconds >= self.max_seconds:
            return True
        # Looking after every round would stop on lucky streaks, and spoil the coverage.
        if rounds < 32 or rounds & (rounds - 1):
            return False
        ratio = median(log_ratios(*samples))
        assert ratio.low is not None and ratio.high is not None
        return ratio.high - ratio.low <= 2 * self.half_width
