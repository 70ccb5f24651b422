"""The execution context: what sets a timing besides the code, and whether it has drifted."""

import os
import statistics
import sys
import sysconfig
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from kerneljudge.timing.sampler import Clock

Context = dict[str, str]
"""Each fact as it reads in a sentence: {"CPU affinity": "0,1"}."""

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT",
    "OMP_DYNAMIC",
    "OMP_PROC_BIND",
    "OMP_PLACES",
    "OMP_WAIT_POLICY",
    "OPENBLAS_NUM_THREADS",
    "GOTO_NUM_THREADS",
    "MKL_NUM_THREADS",
    "MKL_DYNAMIC",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "KMP_AFFINITY",
    "GOMP_CPU_AFFINITY",
)
_CPU_POLICIES = Path("/sys/devices/system/cpu/cpufreq")

# Turbo and a busy neighbour core move a healthy machine by less than this.
CANARY_DRIFT = 1.25
_STRETCH_DRIFT = 1.5  # one lost time slice stays below it
_LOAD_SECONDS = 0.02
_WINDOWS, _WINDOW_SAMPLES = 3, 5


class ContextReader:
    """Reads this process's context, cheaply enough to do it between rounds."""

    def __init__(self) -> None:
        self._modules = 0
        self._pools: list[Any] = []

    def __call__(self) -> Context:
        facts = {name: os.environ.get(name, "unset") for name in _THREAD_VARIABLES}
        if hasattr(os, "sched_getaffinity"):
            facts["CPU affinity"] = ",".join(map(str, sorted(os.sched_getaffinity(0))))
        with suppress(OSError):
            files = _CPU_POLICIES.glob("policy*/scaling_governor")
            if governors := {file.read_text(encoding="ascii").strip() for file in files}:
                facts["CPU governor"] = ",".join(sorted(governors))
        return facts | self._thread_pools()

    def _thread_pools(self) -> Context:
        from threadpoolctl import ThreadpoolController

        if len(sys.modules) != self._modules:  # finding the libraries is the slow part
            self._pools = ThreadpoolController().lib_controllers
            self._modules = len(sys.modules)
        sizes = {
            f"thread-pool size of {Path(pool.filepath).name}": str(pool.num_threads)
            for pool in self._pools
        }
        if (torch := sys.modules.get("torch")) is not None:
            sizes["thread-pool size of PyTorch"] = str(torch.get_num_threads())
        return sizes


def differences(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    """A clause for each fact that changed. A library loaded in between is no change."""
    return [
        f"{fact} changed from {before[fact]} to {value}"
        for fact, value in after.items()
        if before.get(fact, value) != value
    ]


def loaded_files() -> list[str]:
    """The source and extension files of every imported module but Python's own."""
    own = sysconfig.get_path("stdlib") + os.sep
    # Asking a lazy module for an attribute would import it.
    spaces = (
        object.__getattribute__(module, "__dict__")
        for module in list(sys.modules.values())
        if issubclass(type(module), ModuleType)
    )
    files = (space.get("__file__") for space in spaces)
    return [
        file
        for file in files
        if isinstance(file, str) and (not file.startswith(own) or "-packages" in file)
    ]


def stamps(files: Iterable[str]) -> dict[str, tuple[int, int]]:
    """When each file that still exists was written, and its size."""
    found = {}
    for file in files:
        with suppress(OSError):
            status = Path(file).stat()
            found[file] = (status.st_mtime_ns, status.st_size)
    return found


def canary(clock: Clock = time.perf_counter) -> float:
    """Seconds for a fixed piece of work. Stored baselines hold these, so it never changes."""
    times = []
    for _ in range(2):  # the first pays for whatever ran before it
        start, total = clock(), 0
        for index in range(2000):
            total = (total + index * index) % 251
        times.append(clock() - start)
    return min(times)


class Load(NamedTuple):
    """What other programs do to this one, which so short a canary slips past."""

    scan: float  # seconds to read more memory than a core has cache
    stretch: float  # wall time over CPU time; 2 if it gets half a CPU


def load(clock: Clock = time.perf_counter, cpu_clock: Clock = time.thread_time) -> Load:
    """Takes several of a scheduler's time slices. Stored baselines hold these too."""
    start, cpu_start = clock(), cpu_clock()
    block, scans = b"\1" * (32 << 20), list[float]()
    while len(scans) < 3 or cpu_clock() - cpu_start < _LOAD_SECONDS:
        before = clock()
        block.find(0)
        scans.append(clock() - before)
    return Load(min(scans), max(1.0, (clock() - start) / (cpu_clock() - cpu_start)))


def load_drift(stretches: Sequence[float]) -> str | None:
    """A clause if the stretches, in order of time, lie far apart."""
    if ends := _far_apart(stretches, _STRETCH_DRIFT):
        return (
            f"a fixed canary's share of a CPU changed from {1 / ends[0]:.0%} to {1 / ends[1]:.0%}"
        )
    return None


def canary_levels(series: Sequence[float]) -> list[float]:
    """The canary's median early, midway and late in one process; fewer for a short series."""
    count = min(_WINDOWS, len(series) // _WINDOW_SAMPLES)
    cuts = [len(series) * index // count for index in range(count + 1)] if count else []
    return [statistics.median(series[start:end]) for start, end in pairwise(cuts)]


def canary_drift(levels: Sequence[float]) -> str | None:
    """A clause if the canary's levels, in order of time, lie far apart."""
    if ends := _far_apart(levels, CANARY_DRIFT):
        return (
            f"the time of a fixed canary changed from {ends[0] * 1e6:.0f} to {ends[1] * 1e6:.0f} µs"
        )
    return None


def _far_apart(values: Sequence[float], factor: float) -> list[float]:
    if not values or max(values) < factor * min(values):
        return []
    return sorted((min(values), max(values)), key=values.index)
