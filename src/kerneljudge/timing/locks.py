"""Keeping timing apart from all our other work on a machine, across processes and runs."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO


def sharing_machine() -> AbstractContextManager[None]:
    return _held(fcntl.LOCK_SH)


def alone_on_machine() -> AbstractContextManager[None]:
    return _held(fcntl.LOCK_EX)


@contextmanager
def _held(mode: int) -> Iterator[None]:
    with _open("work") as work:
        # Whoever waits holds the gate, so a stream of sharers cannot starve a timer.
        with _open("gate") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            fcntl.flock(work, mode)
        yield


def _open(name: str) -> IO[str]:
    # The temporary folder is a node's own, where a cluster shares the home folder.
    return (Path(tempfile.gettempdir()) / f"kerneljudge-{os.getuid()}-{name}.lock").open("a")
