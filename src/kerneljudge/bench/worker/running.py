"""Running users' code for one cell, so that whatever it does is charged to that cell alone."""

import pickle
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path

from kerneljudge.bench.protocol import (
    IMPORT_SECONDS,
    MESSAGES,
    NO_CELL,
    Benchmark,
    Cell,
    Imported,
    Job,
    Message,
    Observation,
    Outcome,
    Pulse,
    send,
)
from kerneljudge.bench.worker import adapter
from kerneljudge.timing.context import ContextReader, Load, differences, loaded_files, stamps

CACHE = "cache.pickle"
# Cells share a process. Past this size they stop keeping their inputs, or a cache each.
_SHARED_BYTES = 1 << 30
_LOOK_SECONDS = 0.05
_LONGEST_TEXT = 4000


@dataclass
class Session:
    """A worker's job, and its way to answer."""

    job: Job
    folder: Path
    pulse: Pulse

    def send(self, message: Message) -> None:
        send(self.folder / MESSAGES, message)

    def rest(self) -> None:
        """Tell the command that no cell is running."""
        self.pulse.beat(NO_CELL, IMPORT_SECONDS)

    @property
    def benchmark(self) -> Benchmark:
        assert self.job.benchmark is not None
        return self.job.benchmark

    @cached_property
    def suite(self) -> adapter.Suite:
        return adapter.Suite(Path(self.job.root))

    def imported(self) -> dict[str, Imported]:
        """Where those of the job's packages that are loaded came from."""
        found = {}
        for name in self.job.packages:
            space = getattr(sys.modules.get(name), "__dict__", {})
            if isinstance(file := space.get("__file__"), str):
                path = Path(file).resolve()
                home = path.parent if path.stem == "__init__" else path
                found[name] = Imported(str(home), _version(name, space.get("__version__")))
        return found

    def cache(self) -> object:
        """What `setup_cache` returned: a copy for each cell, unless that is too much."""
        if self.benchmark.cache_key is None:
            return None
        crowded = self._cache_file.stat().st_size * len(self.job.cells) > _SHARED_BYTES
        return self._shared_cache if crowded else pickle.loads(self._cache_file.read_bytes())

    @cached_property
    def _cache_file(self) -> Path:
        return Path(CACHE).absolute()

    @cached_property
    def _shared_cache(self) -> object:
        return pickle.loads(self._cache_file.read_bytes())


def _version(package: str, declared: object) -> str | None:
    if isinstance(declared, str):
        return str(declared)  # a subclass would not unpickle without its package
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None


def failure(cell: Cell, error: BaseException) -> Outcome:
    if adapter.is_skip(error):
        return Outcome(cell, "skipped", _text(str(error)) or None)
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(
        ("kerneljudge.", "asv_runner.", "importlib", "contextlib")
    ):
        frames = frames.tb_next
    trace = "".join(traceback.format_exception(type(error), error, frames))
    reason = f"{type(error).__name__}: {error}".removesuffix(": ")
    return Outcome(cell, "failed", _text(reason[:_LONGEST_TEXT]), _text(trace[-_LONGEST_TEXT:]))


def _text(text: str) -> str:
    return text.strip().encode(errors="backslashreplace").decode()


class RunningCell:
    def __init__(self, session: Session, position: int) -> None:
        self._session, self._position = session, position
        self.cell = session.job.cells[position]
        self.strategy = session.job.layers.resolve(session.benchmark.attributes)
        self.alive = True
        self._settled = False
        with self.guarded():
            cache = session.cache()
            self.variant = adapter.Variant(session.suite, session.benchmark, self.cell, cache)

    def beat(self) -> None:
        self._session.pulse.beat(self._position, self.strategy.timeout)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Start the cell's timeout. An exception ends the cell, and is reported at once."""
        self.beat()
        try:
            yield
        except BaseException as error:  # noqa: BLE001 - users' code, which may even call exit()
            self.alive = False
            self._session.send(failure(self.cell, error))
        self._session.rest()

    @contextmanager
    def prepared(self) -> Iterator[None]:
        """Between set-up and teardown. No other cell runs meanwhile, as hooks may set globals."""
        self.variant.setup()
        if not self._settled:
            self.strategy = self._session.job.layers.resolve(self.variant.attributes())
            self._settled = True
            self.beat()
        try:
            yield
        except BaseException:
            with suppress(Exception):  # the first error is the one to report
                self.variant.teardown()
            raise
        self.variant.teardown()
        # The next cell's inputs then land in the same memory. Buffers that stayed where they
        # first fell made one matrix product 4% faster than itself.
        self.variant.release(everything=adapter.quick_peak_memory() > _SHARED_BYTES)


class Watch:
    """Notes changes of the execution context while the cells run."""

    def __init__(self) -> None:
        self._read = ContextReader()
        self._first = self._last = self._read()
        self._files = stamps(loaded_files())
        self._changes: dict[str, str] = {}
        self._looked = time.perf_counter()
        self.canary: list[float] = []
        self.loads: list[Load] = []

    def look(self, where: str) -> None:
        now = self._read()
        for change in differences(self._last, now):
            self._changes.setdefault(change, where)
        self._last, self._looked = now, time.perf_counter()

    def glance(self, where: str) -> None:
        if time.perf_counter() - self._looked > _LOOK_SECONDS:
            self.look(where)

    def observation(self, session: Session) -> Observation:
        benchmark = session.benchmark
        self.look(benchmark.name)
        changes = [f"{change} in {place}" for change, place in self._changes.items()]
        files = stamps(loaded_files()) | self._files
        stretches = [each.stretch for each in self.loads]
        return Observation(
            module=benchmark.address.module,
            context=self._first,
            changes=changes,
            canary=self.canary,
            stretches=stretches,
            files=files,
            imported=session.imported(),
        )
