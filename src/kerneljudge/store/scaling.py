"""What `scale` found on each rank count. Times are seconds, and None means not measured.

These types are the stored format: a new field needs a default, and any other change a migration.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from sqlite3 import Connection

from kerneljudge.core.records import Failure, Verdict
from kerneljudge.stats.estimate import Estimate
from kerneljudge.stats.scaling import ScalingMode
from kerneljudge.store.observations import Observation, save_observations
from kerneljudge.store.runs import to_json
from kerneljudge.timing.ratio import Speedup


@dataclass(frozen=True)
class Measured:
    """The kernel or its reference on one rank count. Only one that passed has a time."""

    verdict: Verdict
    reason: str | None = None
    traceback: str | None = None
    failure: Failure | None = None
    seconds: Estimate | None = None  # the median, over calls, of the slowest rank's time
    efficiency: float | None = None
    samples: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Point:
    ranks: int
    reference: Measured
    kernel: Measured | None = None  # None: only the reference was asked for
    speedup: Speedup | None = None  # over the reference on as many ranks, paired
    work_ratio: float | None = None  # in weak scaling
    flags: list[str] = field(default_factory=list)  # why its times may mislead

    @property
    def sides(self) -> dict[str, Measured]:
        return ({"kernel": self.kernel} if self.kernel else {}) | {"reference": self.reference}


@dataclass(frozen=True)
class Curves:
    run: int
    problem: str
    setup: str | None
    mode: ScalingMode
    seed: int | None
    points: list[Point]


def save_point(store: Connection, run: int, point: Point, rows: Iterable[Observation]) -> None:
    """The point and its observations, in one transaction."""
    with store:
        row = (run, point.ranks, to_json(point))
        store.execute("INSERT OR REPLACE INTO scaling_points VALUES (?, ?, ?)", row)
        save_observations(store, run, rows)
