"""Where a cell's time goes. These passes run in a process that times nothing."""

import cProfile
import inspect
import linecache
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from kerneljudge.bench.protocol import Outcome
from kerneljudge.bench.worker.cells import RunningCell
from kerneljudge.store.bench_records import Hotspot, Profile
from kerneljudge.timing.devices import wait_for_devices
from kerneljudge.timing.scope import audit

_PASS_SECONDS = 0.05
_SHOWN, _LEAST_SHARE = 8, 0.01


def audit_cell(cell: RunningCell) -> Outcome:
    with cell.prepared():
        cell.variant.call()  # what happens only once is outside the timings too
    with ExitStack() as hooks:

        def prepare() -> None:
            hooks.close()
            hooks.enter_context(cell.prepared())
            if cell.strategy.setup_per == "sample" and cell.strategy.number != 1:
                cell.variant.call()  # as most calls of a batch follow another

        scope = audit(cell.variant.call, prepare=prepare, finish=wait_for_devices())
    return Outcome("ok", scope=scope)


def profile_cell(cell: RunningCell) -> Outcome:
    scope = audit_cell(cell).scope
    lines = _LineTimer(getattr(inspect.unwrap(cell.variant.function), "__code__", None))
    _repeat(cell, lines.run)
    profiler = cProfile.Profile()
    _repeat(cell, profiler.runcall)
    functions: dict[str, float] = defaultdict(float)
    for entry in profiler.getstats():
        if "_lsprof.Profiler" not in (place := _place(entry.code)):
            functions[place] += entry.inlinetime
    return Outcome("ok", scope=scope, profile=Profile(_hotspots(lines.spent), _hotspots(functions)))


def _repeat(cell: RunningCell, run: Callable[[Callable[[], object]], object]) -> None:
    end = time.perf_counter() + _PASS_SECONDS
    while True:
        with cell.prepared():
            run(cell.variant.call)
        if time.perf_counter() > end:
            return


def _place(code: CodeType | str) -> str:
    if isinstance(code, str):
        return code.strip("<>").removeprefix("built-in method ")
    return f"{code.co_qualname} ({Path(code.co_filename).name}:{code.co_firstlineno})"


def _hotspots(spent: Mapping[str, float]) -> list[Hotspot]:
    total = sum(spent.values()) or 1.0
    ranked = sorted(spent, key=spent.__getitem__, reverse=True)[:_SHOWN]
    spots = [Hotspot(place, spent[place] / total) for place in ranked]
    return [spot for spot in spots if spot.share >= _LEAST_SHARE]


class _LineTimer:
    """Times the lines of one function. cProfile cannot see ufuncs, operators or Cython calls."""

    def __init__(self, code: CodeType | None) -> None:
        self._code, self._wait = code, wait_for_devices()
        self._seconds: dict[int, float] = defaultdict(float)
        self._line: int | None = None
        self._since = 0.0

    @property
    def spent(self) -> dict[str, float]:
        file = self._code.co_filename if self._code else ""
        return {
            f"{Path(file).name}:{line}  {linecache.getline(file, line).strip()}": seconds
            for line, seconds in self._seconds.items()
        }

    def run(self, call: Callable[[], object]) -> None:
        previous = sys.gettrace()
        sys.settrace(lambda frame, *_: self._step if frame.f_code is self._code else None)
        try:
            call()
        finally:
            sys.settrace(previous)

    def _step(self, frame: FrameType, event: str, arg: object) -> Any:
        self._wait()
        if self._line is not None:
            self._seconds[self._line] += time.perf_counter() - self._since
        self._line = None if event == "return" else frame.f_lineno
        self._since = time.perf_counter()
        return self._step
