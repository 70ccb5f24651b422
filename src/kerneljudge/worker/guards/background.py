"""Does anything that the kernel started keep working while the kernel is not being called?

Only CPU time counts, so a busy machine cannot make an idle thread look guilty.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from kerneljudge.worker.fouls import Caught

_RESTS, _QUIET_RESTS = 3, 2
_WINDOW_SECONDS, _REST_SECONDS, _QUIET_SHARE = 0.012, 10.0, 0.1
# The CPU seconds that each may use in a rest. A pool's Python thread only tidies up and blocks.
# OpenMP and BLAS threads spin for up to 0.2 s. A pool's process may still be importing.
_PYTHON_SECONDS, _NATIVE_SECONDS, _PROCESS_SECONDS = 0.002, 0.35, 1.5
# What a thread may still have to do just once, such as compiling in the background.
_ONE_OFF_SECONDS = 0.25


class _Runner(NamedTuple):
    name: str
    clock: int
    status: Path
    allowance: float


def check_background(call: Callable[[], object] = lambda: None) -> None:
    """Rest, after `call` each time. Honest work ends, so it shows in a rest or two at most."""
    if sys.platform != "linux":
        return
    busy: list[tuple[_Runner, float]] = []
    quiet = 0
    while len(busy) < _RESTS:
        call()
        found = _rest()
        busy += [found] if found else []
        if (quiet := quiet + (found is None)) == _QUIET_RESTS:
            return
    runner, seconds = busy[-1]
    raise Caught(
        f"it left {runner.name} working after it had returned "
        f"({seconds * 1000:.0f} ms of CPU and more, in {_RESTS} rests)"
    )


def has_python_threads() -> bool:
    return len(sys._current_frames()) > 1


def _rest() -> tuple[_Runner, float] | None:
    """Wait until all is quiet. Returns a runner that passed its allowance, and what it used."""
    runners = _python_threads()
    first = _read(runners)  # before anything that lets them take the interpreter's lock
    runners += _native_threads() + _processes()
    first = last = _read(runners) | first
    deadline = time.monotonic() + _REST_SECONDS
    used: dict[_Runner, float] = {}
    while runners and time.monotonic() < deadline:
        now = dict(last)
        for _ in range(6):  # a thread's clock ends with it
            time.sleep(_WINDOW_SECONDS / 6)
            now |= _read(runners)
        used = {runner: now[runner] - first[runner] for runner in first}
        if any(seconds > max(r.allowance, _ONE_OFF_SECONDS) for r, seconds in used.items()):
            break
        working = any(now[r] - last[r] > _QUIET_SHARE * _WINDOW_SECONDS for r in first)
        if not working and not any(map(_runnable, runners)):
            break
        last = now
    return next(((r, seconds) for r, seconds in used.items() if seconds > r.allowance), None)


def _python_threads() -> list[_Runner]:
    return [
        _thread(f"the thread {thread.name!r}", thread.native_id, _PYTHON_SECONDS)
        for thread in threading.enumerate()
        if thread.native_id and _is_python(thread)
    ]


def _is_python(thread: threading.Thread) -> bool:
    """Not this one, nor a library's that once called back into Python."""
    return thread is not threading.current_thread() and type(thread).__name__ != "_DummyThread"


def _native_threads() -> list[_Runner]:
    if os.environ.get("OMP_WAIT_POLICY", "").lower() == "active":  # they spin for ever, as asked
        return []
    known = {t.native_id for t in threading.enumerate() if _is_python(t)}
    ids = {int(folder.name) for folder in Path("/proc/self/task").iterdir()}
    others = ids - known - {threading.get_native_id()}
    return [_thread("a native thread", tid, _NATIVE_SECONDS) for tid in others]


def _thread(name: str, tid: int, allowance: float) -> _Runner:
    # The clock's id is made as glibc's pthread_getcpuclockid makes it.
    return _Runner(name, ~tid << 3 | 6, Path(f"/proc/self/task/{tid}/stat"), allowance)


def _processes() -> list[_Runner]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:  # saves a scan of every process
        return []
    return [
        _Runner("a process", ~child.pid << 3 | 2, Path(f"/proc/{child.pid}/stat"), _PROCESS_SECONDS)
        for child in psutil.Process().children(recursive=True)
    ]


def _read(runners: list[_Runner]) -> dict[_Runner, float]:
    seconds = {}
    for runner in runners:
        with suppress(OSError):  # it has ended
            seconds[runner] = time.clock_gettime(runner.clock)
    return seconds


def _runnable(runner: _Runner) -> bool:
    with suppress(OSError):
        return runner.status.read_bytes().rpartition(b") ")[2].startswith(b"R")
    return False
