"""What the command and its workers say to each other. Needs the standard library alone.

A worker gets a folder. It reads its job there, appends messages to a file, and keeps a pulse up
to date, so that a crash or a hang is charged to the right cell without any talk while it times.
"""

import mmap
import pickle
import struct
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from kerneljudge.bench.strategy import Layers
from kerneljudge.store.bench_records import Profile, Quantity, Series, Status, Strategy, cell_title
from kerneljudge.timing.context import Context
from kerneljudge.timing.scope import Scope

Kind = Literal["time", "timeraw", "mem", "peakmem", "track"]
Action = Literal["discover", "cache", "time", "value", "peak", "audit", "profile"]
Cell = tuple[int, ...]
"""An index into each parameter's values."""

JOB, MESSAGES, PULSE = "job", "messages", "pulse"
IMPORT_SECONDS = 300.0
NO_CELL = -1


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

    def params(self, cell: Cell) -> dict[str, Any]:
        return {p.name: p.values[index] for p, index in zip(self.parameters, cell, strict=True)}

    def labels(self, cell: Cell) -> dict[str, str]:
        return {p.name: p.labels[index] for p, index in zip(self.parameters, cell, strict=True)}

    def title(self, cell: Cell) -> str:
        return cell_title(self.name, self.labels(cell))


def row_of(cell: Cell, axis: int) -> Cell:
    """What a cell shares with its rivals along one parameter."""
    return cell[:axis] + cell[axis + 1 :]


@dataclass(frozen=True)
class Pairing:
    """How a worker takes turns with another that times the rival side."""

    socket: int  # an inherited file descriptor
    leads: bool  # whether it has the first turn
    seed: int  # of the order of turns, the same for both
    keys: dict[Cell, Cell]  # cells with equal keys are rivals


class Imported(NamedTuple):
    """Where a top-level package came from."""

    path: str
    version: str | None


@dataclass(frozen=True)
class Job:
    action: Action
    root: str = ""  # the suite's folder
    modules: list[str] | None = None  # to discover in; None is all
    benchmark: Benchmark | None = None
    cells: list[Cell] = field(default_factory=list)
    layers: Layers = field(default_factory=Layers)
    quantities: tuple[Quantity, ...] = ()
    axis: int | None = None  # the parameter along which cells are paired
    processes: int = 1  # that share the sampling
    packages: tuple[str, ...] = ()  # the top-level names to report, if they get imported
    pairing: Pairing | None = None


@dataclass(frozen=True)
class Discovery:
    benchmarks: list[Benchmark]
    problems: list[str]  # what would not load
    versions: dict[str, str]
    context: Context
    imported: dict[str, Imported]
    files: list[str]  # of every module loaded


@dataclass(frozen=True)
class Outcome:
    """What one process made of one cell."""

    cell: Cell
    status: Status
    reason: str | None = None
    traceback: str | None = None
    series: dict[Quantity, Series] = field(default_factory=dict)
    strategy: Strategy | None = None
    synchronized: list[str] = field(default_factory=list)
    wait_share: float = 0.0  # of its time that waiting for idle devices takes
    paired: bool = False  # a rival process took turns with this one throughout
    scope: Scope | None = None
    profile: Profile | None = None


@dataclass(frozen=True)
class Observation:
    """What one process saw of its surroundings."""

    module: str
    context: Context  # once that was imported, before any cell ran
    changes: list[str]
    canary: list[float]
    stretches: list[float]
    files: dict[str, tuple[int, int]]
    imported: dict[str, Imported]


@dataclass(frozen=True)
class Fault:
    """The worker failed by a fault of its own."""

    traceback: str


Message = Discovery | Outcome | Observation | Fault


def send(file: Path, message: Job | Message) -> None:
    with file.open("ab") as stream:
        stream.write(pickle.dumps(message, protocol=5))


def receive(file: Path) -> list[Any]:
    messages = []
    with file.open("rb") as stream:
        while True:
            try:
                messages.append(pickle.load(stream))
            except (EOFError, pickle.UnpicklingError):  # a kill can cut the last one short
                return messages


class Pulse:
    """Which of the job's cells is running, and until when it may, in memory that both share."""

    _LAYOUT = struct.Struct("qdd")

    def __init__(self, folder: Path) -> None:
        with (folder / PULSE).open("a+b") as file:
            file.truncate(self._LAYOUT.size)
            self._memory = mmap.mmap(file.fileno(), 0)

    def beat(self, position: int, seconds: float) -> None:
        self._memory[:] = self._LAYOUT.pack(position, seconds, time.monotonic() + seconds)

    def read(self) -> tuple[int, float, bool]:
        """The cell's position, the seconds that it was given, and whether they are up."""
        position, seconds, deadline = self._LAYOUT.unpack(self._memory[:])
        return position, seconds, time.monotonic() > deadline

    def close(self) -> None:
        self._memory.close()
