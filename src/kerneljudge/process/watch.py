"""Limits on a problem's own code, which runs in a judge's process and may crash, hang or swell.

The judge times each call of that code from a thread, and its pool watches its memory. Either ends
it by a signal that first has its stacks written down, so that the message can name the line.
"""

import faulthandler
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

import psutil

import kerneljudge
from kerneljudge.core.memory import free_host_memory, parse_size, show_size
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError, JudgeError
from kerneljudge.process.jail import MEMORY_ALLOWANCE

PROBLEM_FOLDER = "kerneljudge-problem-"  # how the name of a problem's copy begins
_NOTES, _ADMITTED = "notes", "problem: "
OWN_FAULT = 70  # the status with which a judge ends itself
_STOP = signal.SIGPROF
_TICK_SECONDS = 0.2
# Following a call in float64, and importing a library, are not the reference's own time.
_NOT_ITS_OWN, _SHARE_COUNTED = (str(Path(kerneljudge.__file__).parent), "<frozen importlib"), 0.1
_LEAST_LOCKED_SECONDS = 10
_LEAST_FREE_BYTES = 256 << 20
_FRAME = re.compile(r'File "(.+)", line (\d+) in (\S+)')

_notes: int | None = None  # a descriptor, in a pooled judge
_refused: dict[str, str] = {}


class ProblemEnded(InputError):
    """A problem's code ended its judge. `problem` is the name that it was admitted under."""

    problem: str | None = None


def is_problem_file(name: str) -> bool:
    """Whether code compiled under this name is a problem's: a copy's, or a bare file name."""
    return PROBLEM_FOLDER in name or ("/" not in name and name.endswith(".py"))


def admit(problem: str) -> None:
    """Note that a problem's code is to run. Raises InputError if it has ended a judge before."""
    if problem in _refused:
        raise InputError(_refused[problem])
    if _notes is not None:
        os.write(_notes, os.fsencode(f"{_ADMITTED}{problem}\n"))


def refuse(reasons: Mapping[str, str]) -> None:
    _refused.update(reasons)


class CallWatch:
    """In a judge: ends the process when one call of a problem's code, on this thread, runs on."""

    def __init__(self, folder: Path) -> None:
        global _notes
        _notes = self._notes = os.open(folder / _NOTES, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        faulthandler.enable(self._notes)
        faulthandler.register(_STOP, self._notes, chain=True)
        with suppress(OSError):  # if memory runs out, it goes after workers and before its caller
            Path("/proc/self/oom_score_adj").write_text("900")
        self._thread, self._seconds = threading.get_ident(), 0.0
        self._busy = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    @contextmanager
    def limiting(self, seconds: float) -> Iterator[None]:
        os.ftruncate(self._notes, 0)
        self._seconds = seconds
        self._busy.set()
        self._postpone()
        try:
            yield
        finally:
            self._busy.clear()

    def _run(self) -> None:
        """Time the running call in ticks, and not by the clock, so that a suspension is free."""
        call, spent = None, 0.0
        while True:
            if not self._busy.is_set():
                call = None
                signal.setitimer(signal.ITIMER_PROF, 0)
                self._busy.wait()
            self._postpone()
            time.sleep(_TICK_SECONDS)
            now, is_own = _outermost_call(sys._current_frames().get(self._thread))
            if now is None or now is not call:
                call, spent = now, 0.0
                continue
            spent += _TICK_SECONDS * (1 if is_own else _SHARE_COUNTED)
            if spent > self._seconds:
                signal.raise_signal(_STOP)

    def _postpone(self) -> None:
        """Restart the timer that ends code which keeps Python's lock, and so stops the ticks."""
        seconds = min(max(self._seconds, _LEAST_LOCKED_SECONDS), 1e6)
        signal.setitimer(signal.ITIMER_PROF, seconds)


def _outermost_call(frame: FrameType | None) -> tuple[FrameType | None, bool]:
    """The first frame of a problem's code, and whether the time being spent is its own."""
    call, is_own, in_ours = None, True, False
    while frame is not None:
        if is_problem_file(frame.f_code.co_filename):
            call, is_own = frame, not in_ours
        in_ours = in_ours or frame.f_code.co_filename.startswith(_NOT_ITS_OWN)
        frame = frame.f_back
    return call, is_own


class MemoryWatch:
    """In a pool: ends a judge that one request makes grow past the limit, or fill the machine."""

    def __init__(self, pid: int | None, settings: Settings) -> None:
        assert pid is not None
        self._pid, self._before = pid, self._used(pid)
        self._limit = settings.max_memory if settings.device == "cpu" else None
        self.excess: str | None = None  # in words, once it has been ended

    def look(self) -> None:
        grown = self._used(self._pid) - self._before
        if grown < MEMORY_ALLOWANCE or self.excess:
            return
        if self._limit and grown > parse_size(self._limit) + MEMORY_ALLOWANCE:
            self.excess = f"took more memory than --max-memory {self._limit} allows"
        elif free_host_memory() < _LEAST_FREE_BYTES:
            self.excess = f"took {show_size(grown)}, which was all of the machine's free memory"
        if self.excess:
            os.kill(self._pid, _STOP)

    @staticmethod
    def _used(pid: int) -> int:
        try:
            return int(psutil.Process(pid).memory_info().rss)
        except psutil.Error:
            return 0


def read_notes(folder: Path) -> str:
    try:
        return os.fsdecode((folder / _NOTES).read_bytes())
    except OSError:
        return ""


def blame(notes: str, status: int | None, settings: Settings, excess: str | None) -> Exception:
    """Why a judge ended. It is the problem's fault if its code was running, or it is too large."""
    frames = [frame for frame in _FRAME.findall(notes) if is_problem_file(frame[0])]
    admitted = re.findall(f"^{_ADMITTED}(.*)", notes, re.MULTILINE)
    exited = bool(admitted) and status is not None and status >= 0 and status != OWN_FAULT
    if not (frames or excess or exited):
        return JudgeError(f"the judge's process ended with status {status}.\n{notes}".strip())
    who = "The problem's code" if exited else "Judging the problem"
    if frames:
        file, line, function = frames[0]
        who = f"The problem's code ({Path(file).name}, line {line}, in {function})"
    ended = ProblemEnded(f"{who} {excess or _ending(status or 0, settings)}.")
    ended.problem = admitted[-1] if admitted else None
    return ended


def _ending(status: int, settings: Settings) -> str:
    if status == -_STOP:
        return f"was not done after {settings.timeout:g} s (--timeout)"
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"ended its process with status {status}"
