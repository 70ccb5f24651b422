"""A speedup from several fresh processes: how many it takes, how long each samples, which count.

One process has one layout of memory and one moment of the machine, so its samples agree far better
than two runs do. This module decides, and starts no process itself.
"""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from kerneljudge.stats.estimate import MIN_VALUES
from kerneljudge.stats.order import median_error
from kerneljudge.stats.processes import Centre, across_processes
from kerneljudge.timing.disturbance import Disturbance
from kerneljudge.timing.ratio import Speedup, log_ratios, mean_speedup, process_speedup
from kerneljudge.timing.stopping import NARROW, PAIR_SECONDS, VERDICT_ROUNDS, Pace

PROCESSES, LEAST_PROCESSES, _MOST_PROCESSES = 6, 3, 16
# Beyond the least, processes are started while they have cost under this many times the first, and
# some seconds. A compiler's import can make each one dear.
_COST_RATIO, _COST_SECONDS = 2, 9.0
# More are started for an open verdict only if the estimate is this share of its interval's reach.
_PROMISING = 0.4
# A few more are started while the interval reaches further than this.
_WIDE, _PROCESSES_IF_WIDE = 0.02, 9
_DISTURBED_IN_A_ROW, _DISTURBED_IN_ALL, _PAUSE_SECONDS = 3, 8, 0.25

# The first process watches each shape for long enough to see it warm up. The rest are brief.
_FIRST = Pace(PAIR_SECONDS, patience=1.6, min_rounds=MIN_VALUES)
_LATER = Pace(0.2, patience=0.6, enough=0.05, min_rounds=3)
_IN_DOUBT = replace(_LATER, seconds=0.4)
# An error of this share of the scatter between processes adds 3% to it.
_NEGLIGIBLE = 0.25
_WARM_UP_MARGIN = 1.25


@dataclass(frozen=True)
class Visit:
    """One process's timing of one shape. Both pairs are the baseline, then the candidate."""

    first_calls: tuple[float, float]
    samples: tuple[list[float], list[float]]
    steady: bool = True
    settled_after: float = 0.0
    disturbance: Disturbance | None = None

    @cached_property
    def logs(self) -> list[float]:
        return log_ratios(*self.samples)

    @cached_property
    def log_speedup(self) -> float:
        return statistics.median(self.logs)

    @cached_property
    def seconds(self) -> tuple[float, float]:
        return statistics.median(self.samples[0]), statistics.median(self.samples[1])

    @property
    def cause(self) -> str | None:
        """Why it cannot be trusted, if so."""
        return self.disturbance.cause(len(self.logs)) if self.disturbance else None

    @property
    def is_crowded(self) -> bool:
        """Whether its threads waited for each other. That may be the kernel's own nature."""
        return self.disturbance is not None and self.disturbance.is_own_doing(len(self.logs))

    @property
    def is_disturbed(self) -> bool:
        return self.cause is not None and not self.is_crowded


Visits = dict[str, Visit]
"""One process's, by the id of the shape."""


class Replicates:
    """The timings of one kernel's processes so far. `processes` fixes their number."""

    def __init__(self, processes: int | None = None, *, allow_disturbed: bool = False) -> None:
        self._fixed, self.allows_disturbed = processes, allow_disturbed
        self._clean: list[Visits] = []
        self._crowded: list[Visits] = []
        self._usable: list[Visits] = []  # both of those, in order
        self._seconds: list[float] = []
        self._in_a_row = 0
        self.causes: list[str] = []  # of each process that was left out

    @property
    def counted(self) -> list[Visits]:
        """Threads that crowd each other in most processes are part of the kernel's speed."""
        return self._crowded if len(self._crowded) > len(self._clean) else self._clean

    @property
    def is_withheld(self) -> bool:
        return len(self.counted) < min(LEAST_PROCESSES, self._fixed or LEAST_PROCESSES)

    @property
    def pause(self) -> float:
        """Seconds to wait before the next process, for a disturbance to pass."""
        return _PAUSE_SECONDS * self._in_a_row

    def pace(self, shape: str, brevity: float = 1.0) -> Pace:
        """For the next process. `brevity` scales its sampling, and leaves its warm-up."""
        pace = self._usual_pace(shape)
        return replace(pace, seconds=brevity * pace.seconds, patience=brevity * pace.patience)

    def _usual_pace(self, shape: str) -> Pace:
        earlier = [visits[shape] for visits in self._usable if shape in visits]
        if not earlier:
            return replace(_FIRST, min_rounds=VERDICT_ROUNDS) if self._fixed == 1 else _FIRST
        # A warm-up that is real shows in every process. One that was chance is soon forgotten.
        warm_up = _WARM_UP_MARGIN * max(visit.settled_after for visit in earlier[-2:])
        # The first process had run the kernel before, so only the second can show a slow start.
        expected = earlier[0].log_speedup if len(earlier) == 1 else None
        pace = _LATER if len(earlier) < PROCESSES else _IN_DOUBT
        narrow = max(NARROW, _NEGLIGIBLE * statistics.pstdev(v.log_speedup for v in earlier))
        return replace(pace, warm_up=max(warm_up, pace.warm_up), expected=expected, narrow=narrow)

    def add(self, visits: Visits, seconds: float) -> None:
        """What one more process measured, and how long all of it took."""
        self._seconds.append(seconds)
        disturbed = [visit.cause for visit in visits.values() if visit.is_disturbed]
        if disturbed and not self.allows_disturbed:
            self.causes.append(str(disturbed[0]))
            self._in_a_row += 1
            return
        self._in_a_row = 0
        crowded = not self.allows_disturbed and any(visit.is_crowded for visit in visits.values())
        (self._crowded if crowded else self._clean).append(visits)
        self._usable.append(visits)

    def wants_more(self) -> bool:
        count = len(self.counted)
        if self._in_a_row >= _DISTURBED_IN_A_ROW or len(self.causes) >= _DISTURBED_IN_ALL:
            return False
        if self._fixed:
            return count < self._fixed
        if count < LEAST_PROCESSES:
            return True
        first, *later = self._seconds
        if sum(later) > _COST_RATIO * first + _COST_SECONDS or count >= _MOST_PROCESSES:
            return False
        if count < PROCESSES:
            return True
        speedup = self.speedup(self.counted[0])
        reach = math.log(speedup.high / speedup.value)
        if reach > _WIDE and count < _PROCESSES_IF_WIDE:
            return True
        is_open = speedup.verdict == "cannot tell"
        return is_open and abs(math.log(speedup.value)) > _PROMISING * reach

    def speedup(self, shapes: Iterable[str], drift: float = 0.0) -> Speedup:
        """The geometric mean over those shapes."""
        return speedup_of(self._visits(shapes), drift)

    def centre(self, shapes: Iterable[str]) -> Centre:
        """Its log, with the error that the processes' scatter alone gives. Needs two."""
        return across_processes(_logs(self._visits(shapes)))

    def _visits(self, shapes: Iterable[str]) -> list[list[Visit]]:
        chosen = list(shapes)
        return [[visits[shape] for shape in chosen] for visits in self.counted]


def speedup_of(processes: list[list[Visit]], drift: float = 0.0) -> Speedup:
    """From each process's visits of the same shapes. For one process, of its samples alone."""
    if len(processes) == 1:
        return mean_speedup([visit.samples for visit in processes[0]])
    variances = [
        sum(median_error(visit.logs) ** 2 for visit in visits) / len(visits) ** 2
        for visits in processes
    ]
    return process_speedup(_logs(processes), math.sqrt(statistics.fmean(variances)), drift)


def _logs(processes: list[list[Visit]]) -> list[float]:
    return [statistics.fmean(visit.log_speedup for visit in visits) for visits in processes]
