"""Keeping timing apart from all our other work on a machine, across processes and runs."""

import fcntl
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

LOCKS_VARIABLE = "KERNELJUDGE_LOCKS"
# A node's own folders, where a cluster shares the home folder. TMPDIR may be a job's own.
_FOLDERS = ("/tmp", "/dev/shm")

_thread = threading.local()


def sharing_machine() -> AbstractContextManager[None]:
    return _held(fcntl.LOCK_SH, lambda: None)


def alone_on_machine(waiting: Callable[[], object] = lambda: None) -> AbstractContextManager[None]:
    """`waiting` is called if other work has to finish first."""
    return _held(fcntl.LOCK_EX, waiting)


@contextmanager
def sharing_gpu(uuid: str) -> Iterator[None]:
    with sharing_machine(), _held(fcntl.LOCK_SH, lambda: None, f"{uuid}-"):
        yield


@contextmanager
def alone_on_gpu(uuid: str) -> Iterator[None]:
    """It takes a core too, so it waits for a timing on the CPU, but not for one on another GPU."""
    with sharing_machine(), _held(fcntl.LOCK_EX, lambda: None, f"{uuid}-"):
        yield


@contextmanager
def _held(mode: int, waiting: Callable[[], object], prefix: str = "") -> Iterator[None]:
    held: set[str] = vars(_thread).setdefault("held", set())
    if prefix in held:  # it would wait for itself
        yield
        return
    with _opened(f"{prefix}work") as work:
        # Whoever waits holds the gate, so a stream of sharers cannot starve a timer.
        with _opened(f"{prefix}gate") as gate:
            if gate is not None and work is not None:
                _lock(gate, fcntl.LOCK_EX, waiting)
                _lock(work, mode, waiting)
        held.add(prefix)
        try:
            yield
        finally:
            held.remove(prefix)


def _lock(descriptor: int, mode: int, waiting: Callable[[], object]) -> None:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        waiting()
        fcntl.flock(descriptor, mode)


@contextmanager
def _opened(name: str) -> Iterator[int | None]:
    """None where nothing can be written, as in a read-only container. Work then goes on."""
    chosen = os.environ.get(LOCKS_VARIABLE)
    descriptor = None
    folders = [chosen] if chosen else _FOLDERS
    for folder in folders:
        with suppress(OSError):
            file = Path(folder, f"kerneljudge-{os.getuid()}-{name}.lock")
            descriptor = os.open(file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            break
    with ExitStack() as closing:
        if descriptor is not None:
            closing.callback(os.close, descriptor)
            # Closing alone would leave it locked by any process that was forked meanwhile.
            closing.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        yield descriptor
