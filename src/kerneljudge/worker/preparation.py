"""A runtime's one-off work, such as an export, which is not the kernel's time."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kerneljudge.core.runtime import find_runtime, is_builtin
from kerneljudge.process.channel import Channel
from kerneljudge.process.server import CANDIDATE_VARIABLE
from kerneljudge.worker import messages as m


class Preparation:
    def __init__(self, channel: Channel[m.Request]) -> None:
        self._channel, self._seconds = channel, 0.0

    @contextmanager
    def announced(self) -> Iterator[None]:
        start = time.perf_counter()
        self._channel.send(m.Preparing(begun=True))
        try:
            yield
        finally:
            self._channel.send(m.Preparing(begun=False))
            self._seconds += time.perf_counter() - start

    def clock(self) -> float:
        """As `perf_counter`, but it stands still meanwhile."""
        return time.perf_counter() - self._seconds


def warm_up_runtime() -> None:
    """In the server, for the candidate that it was started for."""
    candidate = os.environ.get(CANDIDATE_VARIABLE, "")
    if is_builtin(candidate):
        with suppress(Exception):  # a worker will meet the same fault, and report it
            find_runtime(candidate).warm_up()
