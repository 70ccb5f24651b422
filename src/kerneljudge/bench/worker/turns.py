"""Two workers that take turns, so that only one of them ever runs.

They pass a message back and forth over a socket, and whoever holds it runs. It keeps the other
stopped meanwhile, since a thread pool spins for a while after its work. If one dies, the other goes
on alone.
"""

import os
import pickle
import random
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from kerneljudge.bench.protocol import NO_CELL
from kerneljudge.bench.worker.running import Session

_FOREVER = 1e9  # seconds; the rival has its own timeout
_padding: list[bytes] = []


class _Baton(NamedTuple):
    done: int  # how many turns have been taken, by either
    content: Any
    pid: int | None  # None once the sender has finished
    cpu: int | None


class Turns:
    """Both workers walk the same sequence of turns. Each runs its own, and waits out the others."""

    def __init__(self, session: Session, link: socket.socket, leads: bool) -> None:
        self._session, self._link, self._leads = session, link, leads
        self._incoming = link.makefile("rb")
        self._passed = self._done = 0  # turns that this worker has walked past, and that were taken
        self._to_send = self._received = None
        self._stopped: int | None = None
        self._alone = False

    def begin(self) -> None:
        """Wait until both have imported their code. The leader goes on, and the other waits."""
        if self._leads:
            self._receive()
            self._theirs()
            self._ours()
        else:
            self._ours()
            self._theirs()

    @contextmanager
    def both(self, rng: random.Random) -> Iterator[None]:
        """Run the block just before or just after the rival's, by a coin that both share."""
        with self._turn(first=(rng.random() < 0.5) == self._leads):
            yield

    def exchange(self, content: Any) -> Any:
        """The rival's content, or None if it has gone."""
        with self._turn(first=self._leads):
            self._to_send = content
        received, self._received = self._received, None
        return received

    def end(self) -> None:
        self._send(_Baton(self._done, self._to_send, pid=None, cpu=None))
        self._incoming.close()

    @contextmanager
    def _turn(self, first: bool) -> Iterator[None]:
        if not first:
            self._theirs()
        yield
        self._ours()
        if first:
            self._theirs()

    def _ours(self) -> None:
        self._passed += 1
        self._done = self._passed

    def _theirs(self) -> None:
        self._passed += 1
        if self._done < self._passed and not self._alone:
            self._send(_Baton(self._done, self._to_send, os.getpid(), _current_cpu()))
            self._receive()

    def _send(self, baton: _Baton) -> None:
        self._to_send = None
        with suppress(OSError):  # if the rival has died, `_receive` will tell
            if self._stopped:
                os.kill(self._stopped, signal.SIGCONT)
            self._link.sendall(pickle.dumps(baton))
        self._stopped = None

    def _receive(self) -> None:
        self._session.pulse.beat(NO_CELL, _FOREVER)
        try:
            baton: _Baton = pickle.load(self._incoming)
            self._done, self._alone = baton.done, baton.pid is None
            if baton.content is not None:
                self._received = baton.content
            if baton.pid is not None:
                os.kill(baton.pid, signal.SIGSTOP)
                self._stopped = baton.pid
                _move_to(baton.cpu)
        except (EOFError, OSError, pickle.UnpicklingError):
            self._alone = True
        self._session.rest()


@contextmanager
def taking_turns(session: Session) -> Iterator[Turns | None]:
    """Take turns with the job's rival process; None if it has none."""
    if (pairing := session.job.pairing) is None:
        yield None
        return
    with socket.socket(fileno=pairing.socket) as link:
        link.setblocking(True)  # whatever default timeout the suite has set
        turns = Turns(session, link, pairing.leads)
        turns.begin()
        try:
            yield turns
        finally:
            turns.end()


def shift_heap() -> None:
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
    """Continue on the rival's CPU, since two can differ in speed. Nothing stays pinned."""
    if cpu is not None and cpu in (allowed := os.sched_getaffinity(0)):
        os.sched_setaffinity(0, {cpu})
        os.sched_yield()  # the rival needs a moment to stop
        os.sched_setaffinity(0, allowed)
