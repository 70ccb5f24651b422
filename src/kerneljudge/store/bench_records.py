"""What `bench` stores. Times are seconds, sizes are bytes, and None means not measured.

These types are the stored format: a new field needs a default, and any other change a migration.
Benchmark workers import them, so they need the standard library alone.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from kerneljudge.stats.change import Change
from kerneljudge.stats.outliers import Outliers
from kerneljudge.timing.ratio import Speedup
from kerneljudge.timing.scope import Scope

# A cell is missing if the baseline has it, and the run should have.
Status = Literal["ok", "skipped", "failed", "timeout", "missing"]
Quantity = Literal["wall_time", "cpu_time", "peak_memory", "object_size", "tracked"]
SetupPer = Literal["call", "sample"]
TIMES: tuple[Quantity, ...] = ("wall_time", "cpu_time")


@dataclass(frozen=True)
class Strategy:
    """How a cell is sampled. Zero lets `number` and `repeat` follow from the times."""

    number: int = 0  # calls a sample
    repeat: int | tuple[int, int, float] = 0  # samples a process, or (least, most, seconds)
    processes: int = 1
    warmup_time: float = 0.01
    sample_time: float = 0.001
    max_time: float = 0.25  # of sampling a cell, shared among its processes
    min_run_count: int = 2
    timeout: float = 60.0  # of one sample with its set-up
    setup_per: SetupPer = "call"
    timer: str | None = None  # the benchmark's own clock, in place of the wall clock
    origins: dict[str, str] = field(default_factory=dict)  # of each value that is no default


@dataclass(frozen=True)
class Canaries:
    """The machine's state in one process, from fixed pieces of work."""

    processor: float  # seconds
    memory: float  # seconds
    stretch: float  # wall time over CPU time


@dataclass(frozen=True)
class Series:
    """One process's samples of one cell."""

    samples: list[float]
    number: int = 1  # calls a sample
    process: int = 0
    rounds: list[int] = field(default_factory=list)  # cells are paired within a round
    canaries: Canaries | None = None

    def beside(self, other: "Series") -> tuple[list[float], list[float]]:
        """Its samples and the other's, of the rounds that both took part in."""
        ours, theirs = (dict(zip(one.rounds, one.samples, strict=True)) for one in (self, other))
        shared = sorted(ours.keys() & theirs.keys())
        return [ours[at] for at in shared], [theirs[at] for at in shared]


@dataclass(frozen=True)
class Hotspot:
    place: str
    share: float


@dataclass(frozen=True)
class Profile:
    lines: list[Hotspot]  # of the benchmark's own body, with all that they call
    functions: list[Hotspot]  # by their own time


@dataclass(frozen=True)
class Project:
    """The package under test, as the benchmark's process imported it."""

    name: str
    version: str | None
    path: str
    in_checkout: bool


@dataclass(frozen=True)
class Reported:
    """What another tool said of a result that was imported from it."""

    tool: str
    statistic: str = "median"  # what the value is, where the file has no median
    low: float | None = None  # the tool's own interval
    high: float | None = None
    confidence: float | None = None


@dataclass(frozen=True)
class Before:
    """The other side of a change."""

    value: float
    low: float | None
    high: float | None
    samples: list[list[float]] = field(default_factory=list)  # if no other run holds them
    project: Project | None = None


@dataclass(frozen=True)
class Result:
    """One quantity of one cell of a benchmark."""

    name: str
    params: dict[str, Any]  # numbers, text, booleans, None or lists of them
    labels: dict[str, str]  # the same as they print; these identify the cell
    quantity: Quantity
    status: Status
    unit: str
    value: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str | None = None
    traceback: str | None = None
    pretty_name: str | None = None
    source: str | None = None  # digest of the benchmark's code
    strategy: Strategy | None = None
    synchronized: list[str] = field(default_factory=list)
    series: list[Series] = field(default_factory=list)
    outliers: Outliers | None = None
    versus: str | None = None  # "module=numpy", or another benchmark's name
    speedup: Speedup | None = None  # that cell's time over this one's
    baseline: str | None = None
    change: Change | None = None
    scope: Scope | None = None
    profile: Profile | None = None
    before: Before | None = None
    project: Project | None = None
    reported: Reported | None = None

    @property
    def title(self) -> str:
        return cell_title(self.name, self.labels)

    @property
    def has_vanished(self) -> bool:
        """Whether the other side of a comparison measured it, and this side did not."""
        return self.before is not None and self.status != "ok"


def cell_title(name: str, labels: dict[str, str]) -> str:
    """As messages name a cell: linalg.Bench.time_det(size=20, module=scipy)."""
    listed = ", ".join(f"{key}={label}" for key, label in labels.items())
    return f"{name}({listed})" if labels else name


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
