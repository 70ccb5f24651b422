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

from kerneljudge.judge.worker.guards import Caught

_RESTS = 3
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
    """Rest, after `call` each time. Honest work ends; only work in every rest is a foul."""
    if sys.platform != "linux":
        return
    for _ in range(_RESTS):
        call()
        if (busy := _rest()) is None:
            return
    runner, seconds = busy
    raise Caught(
        f"it left {runner.name} working after it had returned "
        f"({seconds * 1000:.0f} ms of CPU and more, in each of {_RESTS} rests)"
    )


def has_python_threads() -> bool:
    return len(sys._current_frames()) > 1


def _rest() -> tuple[_Runner, float] | None:
    """Wait until all is quiet. Returns a runner that passed its allowance, and what it used."""
    runners = _threads()
    first = _read(runners)
    runners += _processes()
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


def _threads() -> list[_Runner]:
    names = {thread.native_id: thread.name for thread in threading.enumerate()}
    spin_for_ever = os.environ.get("OMP_WAIT_POLICY", "").lower() == "active"
    runners = []
    for folder in Path("/proc/self/task").iterdir():
        tid = int(folder.name)
        if tid != threading.get_native_id() and (tid in names or not spin_for_ever):
            name = f"the thread {names[tid]!r}" if tid in names else "a native thread"
            allowance = _PYTHON_SECONDS if tid in names else _NATIVE_SECONDS
            # As glibc's pthread_getcpuclockid makes it.
            runners.append(_Runner(name, ~tid << 3 | 6, folder / "stat", allowance))
    return runners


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
