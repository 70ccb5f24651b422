"""A worker's life: take a job, and answer the command's requests until it hangs up."""

import faulthandler
import os
import pickle
import random
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from multiprocessing.connection import Connection
from pathlib import Path

from kerneljudge.bench.protocol import (
    BEAT,
    BEAT_SECONDS,
    Benchmark,
    Cell,
    Failed,
    Job,
    Observation,
    Outcome,
)
from kerneljudge.bench.worker import adapter, discovery
from kerneljudge.bench.worker.cells import SHARED_BYTES, users_code
from kerneljudge.bench.worker.instrument import TimedCell
from kerneljudge.errors import JudgeError
from kerneljudge.process.linux import die_with_parent
from kerneljudge.timing.context import (
    ContextReader,
    canary,
    differences,
    load,
    loaded_files,
    stamps,
)

_LOOK_SECONDS = 0.05  # between two looks at the context while sampling
_AWAKE_SECONDS = 0.0005  # several times what the command needs on an idle machine
_padding: list[bytes] = []


class Session:
    """The requests that a worker answers."""

    def __init__(self, job: Job, link: Connection) -> None:
        self._job, self._link = job, link
        self._cache_file = Path("cache.pickle").absolute()
        self._cells: dict[Cell, TimedCell] = {}
        self._read_context = ContextReader()
        self._beaten = self._looked = time.perf_counter()

    def serve(self) -> None:
        while True:
            function, args, cpu = self._link.recv()
            _move_to(cpu)
            self._beaten = time.perf_counter()
            try:
                reply = function(self, *args)
            except Failed as failed:
                reply = failed
            except Exception:  # noqa: BLE001 - users' code is guarded further in, so this is ours
                reply = JudgeError(f"a benchmark worker failed.\n{traceback.format_exc()}")
            self._link.send((reply, _current_cpu()))
            if not self._job.has_rival:
                self._stay_awake()

    def discover(self, modules: list[str] | None) -> object:
        adapter.import_runner(None)
        return discovery.discover(self._job, modules, self._beat)

    def load(self) -> None:
        """Import the benchmark. Every request below comes after this one."""
        if self._job.has_rival:
            _shift_heap()
        adapter.import_runner(self._benchmark.kind)
        with users_code():
            self._suite = adapter.Suite(Path(self._job.root))
            self._suite.module(self._benchmark.address.module)
        self._context = self._read_context()
        self._seen = Observation(self._context, stamps(loaded_files()))

    def make_cache(self) -> None:
        with users_code():
            self._cache_file.write_bytes(pickle.dumps(self._suite.make_cache(self._benchmark)))

    def in_cell(self, cell: Cell, function: Callable[..., object], *args: object) -> object:
        """Call `function` on a cell, which is kept until it fails or has its outcome."""
        with users_code():
            running = self._cells.pop(cell, None) or self._open(cell)
            result = function(running, *args)
        if not isinstance(result, Outcome):
            self._cells[cell] = running
        return result

    def look(self, where: str) -> None:
        """Note how the execution context has changed."""
        now = self._read_context()
        for change in differences(self._context, now):
            self._seen.changes.setdefault(change, where)
        self._context, self._looked = now, time.perf_counter()

    def time_canary(self) -> None:
        self._seen.canary.append(canary())
        if time.perf_counter() - self._looked > _LOOK_SECONDS:
            self.look(self._benchmark.name)

    def measure_load(self) -> None:
        self._seen.loads.append(load())

    def observation(self) -> Observation:
        self.look(self._benchmark.name)
        self._seen.files = stamps(loaded_files()) | self._seen.files
        self._seen.imported = discovery.imported(self._job.packages)
        return self._seen

    @property
    def _benchmark(self) -> Benchmark:
        assert self._job.benchmark is not None
        return self._job.benchmark

    def _open(self, cell: Cell) -> TimedCell:
        variant = adapter.Variant(self._suite, self._benchmark, cell, self._cache())
        return TimedCell(self._job, variant, self._beat)

    def _cache(self) -> object:
        """What `setup_cache` returned: a copy for each cell, unless that is too much."""
        if self._benchmark.cache_key is None:
            return None
        crowded = self._cache_file.stat().st_size * len(self._job.cells) > SHARED_BYTES
        return self._shared_cache if crowded else pickle.loads(self._cache_file.read_bytes())

    @cached_property
    def _shared_cache(self) -> object:
        return pickle.loads(self._cache_file.read_bytes())

    def _stay_awake(self) -> None:
        """Spin for the next request, since a CPU that is given up comes back with cold caches."""
        end = time.perf_counter() + _AWAKE_SECONDS
        while time.perf_counter() < end and not self._link.poll():
            pass

    def _beat(self) -> None:
        if time.perf_counter() - self._beaten > BEAT_SECONDS:
            self._link.send(BEAT)
            self._beaten = time.perf_counter()


def main() -> None:
    die_with_parent()  # one that is stopped for its rival's turn would stay for ever
    if sys.version_info >= (3, 14):
        faulthandler.enable(c_stack=False)  # it would push the benchmark's lines out of the tail
    else:
        faulthandler.enable()
    link = Connection(os.dup(0))
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.register_at_fork(after_in_child=link.close)  # or a child would hide that this one died
    with suppress(EOFError):
        Session(link.recv(), link).serve()


def _shift_heap() -> None:
    """Move all later allocations by a random amount.

    Otherwise the length of a path could give one side a better layout in every process, and
    repeating would not average it out.
    """
    rng = random.Random()
    for largest, most in ((480, 4000), (8000, 40)):  # from Python's allocator, and from C's
        _padding.extend(bytes(rng.randrange(largest)) for _ in range(rng.randrange(most)))


def _current_cpu() -> int | None:
    with suppress(OSError):
        return int(Path("/proc/thread-self/stat").read_bytes().rpartition(b")")[2].split()[36])
    return None


def _move_to(cpu: int | None) -> None:
    """Go on where the last request ended, since CPUs differ in speed. Nothing stays pinned."""
    if cpu is not None and cpu in (allowed := os.sched_getaffinity(0)):
        os.sched_setaffinity(0, {cpu})
        os.sched_setaffinity(0, allowed)
