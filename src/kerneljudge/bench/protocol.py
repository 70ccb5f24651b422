"""What the command and its workers say to each other. Needs the standard library alone.

A worker gets a `Job`, and then requests: a function of the worker's, to call on its `Session`. It
answers each with the result or an exception. So the command always knows which cell is running,
and charges a crash or a hang to that one.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from kerneljudge.bench.strategy import Layers
from kerneljudge.store.bench_records import Profile, Quantity, Series, Status, Strategy, cell_title
from kerneljudge.timing.context import Context, Load
from kerneljudge.timing.scope import Scope

Kind = Literal["time", "timeraw", "mem", "peakmem", "track"]
Cell = tuple[int, ...]
"""An index into each parameter's values."""

BEAT = "beat"  # sent ahead of a reply, it starts the request's timeout again
BEAT_SECONDS = 0.1  # the least time between two, since each wakes the command


@dataclass(frozen=True)
class Parameter:
    name: str
    values: list[Any]  # as JSON holds them
    labels: list[str]  # as they print; no two are equal
    reprs: list[str]  # as asv spells them


class Address(NamedTuple):
    module: str  # within the suite; empty for its __init__.py
    owner: str | None  # the class's name in that module
    function: str


@dataclass(frozen=True)
class Benchmark:
    name: str
    kind: Kind
    unit: str
    address: Address
    parameters: list[Parameter]
    attributes: dict[str, Any]  # of its strategy
    source: str  # digest of its code
    pretty_name: str | None = None
    cache_key: str | None = None
    cache_timeout: float | None = None

    @property
    def is_timed(self) -> bool:
        return self.kind in ("time", "timeraw")

    def params(self, cell: Cell) -> dict[str, Any]:
        return {p.name: p.values[index] for p, index in zip(self.parameters, cell, strict=True)}

    def labels(self, cell: Cell) -> dict[str, str]:
        return {p.name: p.labels[index] for p, index in zip(self.parameters, cell, strict=True)}

    def title(self, cell: Cell) -> str:
        return cell_title(self.name, self.labels(cell))


class Imported(NamedTuple):
    """Where a top-level package came from."""

    path: str
    version: str | None


@dataclass(frozen=True)
class Job:
    """What one worker is for."""

    root: str  # the suite's folder
    packages: tuple[str, ...]  # the top-level names to report, if they get imported
    benchmark: Benchmark | None = None  # None for discovery
    cells: list[Cell] = field(default_factory=list)
    layers: Layers = field(default_factory=Layers)
    quantities: tuple[Quantity, ...] = ()
    has_rival: bool = False  # another process, with which it takes turns


@dataclass(frozen=True)
class Discovery:
    benchmarks: list[Benchmark]
    problems: list[str]  # what would not load
    versions: dict[str, str]
    context: Context
    imported: dict[str, Imported]
    files: list[str]  # of every module loaded


class WarmedUp(NamedTuple):
    """What a cell's warm-up showed."""

    strategy: Strategy  # as its set-up left it
    number: int  # calls a sample
    is_fixed: bool  # whether that number was given, and not found
    cost: float  # seconds of a sample with its set-up
    kept: int  # how many of its samples count already


@dataclass(frozen=True)
class Outcome:
    """What one process made of one cell."""

    status: Status
    reason: str | None = None
    traceback: str | None = None
    series: dict[Quantity, Series] = field(default_factory=dict)
    strategy: Strategy | None = None
    synchronized: list[str] = field(default_factory=list)
    wait_share: float = 0.0  # of its time that waiting for idle devices takes
    scope: Scope | None = None
    profile: Profile | None = None


class Failed(Exception):
    """Users' code raised, or declined to run."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.outcome = outcome


@dataclass
class Observation:
    """What one process saw of its surroundings."""

    context: Context  # once the benchmark was imported, before any cell ran
    files: dict[str, tuple[int, int]]
    changes: dict[str, str] = field(default_factory=dict)  # and where each was first seen
    canary: list[float] = field(default_factory=list)
    loads: list[Load] = field(default_factory=list)
    imported: dict[str, Imported] = field(default_factory=dict)
