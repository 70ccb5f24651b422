"""When a timing has warmed up, and when to stop it."""

import math
import statistics
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from kerneljudge.stats.order import median_error
from kerneljudge.timing.ratio import log_ratios
from kerneljudge.timing.sampler import Samples

PAIR_SECONDS = 0.4
# The fewest rounds in which unanimity is a verdict: 2 / 2**9 < 0.005.
VERDICT_ROUNDS = 9
_BLOCKS, _BLOCK_ROUNDS = 8, 2
# A machine's own spells move the ratio of unlike code by less than this.
_STEP = 0.05
_STEP_ERRORS = 4  # and a step must stand this far out of the noise
NARROW = 0.0015  # a standard error at which more rounds are not worth their time
_LOOKS_APART = 1.25  # looking after every round would stop on lucky streaks


@dataclass(frozen=True)
class Pace:
    """How long one process samples a pair, in seconds."""

    seconds: float = PAIR_SECONDS  # after the warm-up
    warm_up: float = 0.015
    patience: float = 0.0  # it may go on so much longer while the time is not steady
    enough: float | None = None  # from here on, a narrow interval ends it early
    narrow: float = NARROW
    expected: float | None = None  # the log speedup of a process that has long been warm
    min_rounds: int = VERDICT_ROUNDS
    max_rounds: int = 1 << 20


def settling_rounds(logs: Sequence[float]) -> int:
    """How many opening values lie to one side of the level at which the series ends."""
    if len(logs) < _BLOCKS * _BLOCK_ROUNDS:
        return 0
    cuts = [len(logs) * index // _BLOCKS for index in range(_BLOCKS + 1)]
    blocks = [logs[start:end] for start, end in pairwise(cuts)]
    final = statistics.median(blocks[-1])
    noise = math.sqrt(2) * statistics.median(map(median_error, blocks))
    least = max(_STEP, _STEP_ERRORS * noise)
    offsets = [statistics.median(block) - final for block in blocks]
    side = math.copysign(1, offsets[0])
    apart = next(index for index, offset in enumerate(offsets) if offset * side <= least)
    # The step may lie within the next block.
    return cuts[min(apart + 1, _BLOCKS - 1)] if apart else 0


class UntilSteady:
    """A stopping rule. It follows the ratio of two arms, which a drifting machine leaves alone."""

    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self._ends: list[float] = []  # of each round
        self._next_look = pace.warm_up + min(pace.seconds, pace.enough or math.inf)
        self.start = 0  # the first round that counts
        self.steady = True
        self.settled_after = 0.0  # seconds, if the opening rounds were unlike the rest

    def __call__(self, samples: Samples, seconds: float) -> bool:
        pace = self._pace
        self._ends.append(seconds)
        rounds, due = len(self._ends), pace.warm_up + pace.seconds
        warm = min(bisect(self._ends, pace.warm_up) + 1, pace.max_rounds // 2)
        full = rounds >= pace.max_rounds
        if not full and (seconds < self._next_look or rounds < warm + pace.min_rounds):
            return False
        logs = log_ratios(*samples) if samples[1:] else log_ratios(samples[0], [1.0] * rounds)
        settling = settling_rounds(logs)
        self.settled_after = self._ends[settling - 1] if settling else 0.0
        self.steady = settling <= max(rounds // 2, warm)
        self.start = min(max(warm, settling), rounds - pace.min_rounds)
        if full or seconds >= due + pace.patience:
            return True
        limit = due if seconds < due else due + pace.patience
        self._next_look = min(seconds * _LOOKS_APART, limit)
        counted = logs[self.start :]
        surprising = pace.expected is not None and (
            abs(statistics.median(counted) - pace.expected) > 2 * _STEP
        )
        # A slow start that stays level is waited out for as long as a first process would.
        if not self.steady or (surprising and not settling and seconds < PAIR_SECONDS):
            return False
        return seconds >= due or median_error(counted) <= pace.narrow
