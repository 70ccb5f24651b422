"""A limit on the time of a whole call, which the judge's own work looks at as it goes."""

import ctypes
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_GRACE_SECONDS = 0.25
_end: ContextVar[float] = ContextVar("end", default=math.inf)


class OutOfTime(BaseException):
    """No `Exception`, so that nothing takes it for a fault of the reference or the kernel."""


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """Inside, `check_deadline` raises after so many seconds, or when an outer limit ends."""
    token = _end.set(min(_end.get(), time.monotonic() + seconds))
    try:
        yield
    finally:
        _end.reset(token)


def seconds_left() -> float:
    return _end.get() - time.monotonic()


def check_deadline() -> None:
    if seconds_left() <= 0:
        raise OutOfTime


@contextmanager
def interrupted_after(seconds: float) -> Iterator[None]:
    """For code that may never look at the deadline, such as a kernel's own loop in Python.

    It waits a moment longer, since `check_deadline` raises at a safer place.
    """
    thread, lock = ctypes.c_ulong(threading.get_ident()), threading.Lock()

    def interrupt() -> None:
        with lock:
            if not timer.finished.is_set():
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(OutOfTime))

    timer = threading.Timer(min(seconds + _GRACE_SECONDS, threading.TIMEOUT_MAX), interrupt)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        with lock:
            timer.cancel()
