"""The judge's end of one forked process. Nothing that the process says is trusted."""

import os
import select
import signal
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Generic, TypeVar

import psutil
from torch import Tensor

from kerneljudge.core.records import Verdict
from kerneljudge.errors import JudgeError
from kerneljudge.process import wire
from kerneljudge.process.channel import Channel, Garbled, Message
from kerneljudge.process.server import DUMP_STACK, PAUSE, RESUME, Ends

Incoming = TypeVar("Incoming")
OUTPUT_KEPT = 4000
_MAX_REPLY_BYTES = psutil.virtual_memory().total // 2
_DYING_SECONDS, _SERVER_SECONDS = 5, 60


class Ended(Exception):
    """The task cannot go on, and the kernel is to blame."""

    def __init__(self, verdict: Verdict, reason: str, traceback: str | None = None) -> None:
        super().__init__(reason)
        self.verdict, self.reason, self.traceback = verdict, reason, traceback or None


class Allowance:
    """Seconds that are spent only while the judge waits, so its own work costs a kernel nothing."""

    def __init__(self, seconds: float) -> None:
        self.seconds = self.left = seconds

    def renew(self) -> None:
        self.left = self.seconds


class Child(Generic[Incoming]):
    """A forked process. Those of a `group` share an allowance, and any death ends a wait."""

    def __init__(
        self,
        ends: Ends,
        replies: Any,
        allowance: Allowance,
        name: str = "",
        group: "Sequence[Child[Incoming]] | None" = None,
    ) -> None:
        self._link, self._control, self._prints = ends
        self._allowance, self._name = allowance, name
        self._group = [self] if group is None else group
        self._output = b""
        self._paused = self.lost_server = False
        self._link.setblocking(False)
        os.set_blocking(self._prints, False)
        self._channel: Channel[Incoming] = Channel(
            self._link, replies, lambda writing: self.wait([self], writing)
        )
        if not self._control.recv(1):
            self.close()
            raise JudgeError("the server that forks workers did not start.")

    def send(self, message: Message, memories: Sequence[Tensor] = (), flush: bool = True) -> None:
        if self._paused:
            self._paused = False
            self._tell_server(RESUME)
        with self.watched():
            self._channel.send(message, memories, flush)

    def receive(self) -> tuple[Incoming, list[Tensor]]:
        with self.watched():
            return self._channel.receive(_MAX_REPLY_BYTES)

    @contextmanager
    def watched(self) -> Iterator[None]:
        try:
            yield
        except EOFError:
            raise self.crash() from None
        except (Garbled, wire.NotPlain) as error:
            why = f"{self._name or 'it'} wrote to the judge's channel ({error})"
            raise Ended(Verdict.FOUL, why) from None

    def wait(self, wanted: "Sequence[Child[Incoming]]", writing: bool) -> "Child[Incoming]":
        """The first of these, from its group, whose link is ready."""
        poll = select.poll()
        for child in wanted:
            poll.register(child._link, select.POLLOUT if writing else select.POLLIN)
        for child in self._group:
            poll.register(child._control, select.POLLIN)
            poll.register(child._prints, select.POLLIN)
        while self._allowance.left > 0:
            start = time.monotonic()
            ready = dict(poll.poll(min(self._allowance.left, 3600) * 1000))
            for child in self._group:
                if child._prints in ready and not child._drain():
                    poll.unregister(child._prints)
            self._allowance.left -= time.monotonic() - start
            for child in wanted:
                if child._link.fileno() in ready:
                    return child
            for child in self._group:
                if child._control.fileno() in ready:
                    raise child.crash()
        why = f"not done after {self._allowance.seconds:g} s"
        raise Ended(Verdict.TIMEOUT, why, self.last_words())

    def has_died(self) -> bool:
        try:
            hung_up = not self._link.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            hung_up = False
        except ConnectionError:
            hung_up = True
        return hung_up or self._has_ended(0)

    def crash(self) -> Ended:
        """How it died."""
        # A dying process closes its channel first. Ending it now would hide how it died.
        self._has_ended(_DYING_SECONDS)
        status = self.end()
        if status is None:
            self.lost_server = True
            why = f"{self._name or 'it'} killed the workers' server"
        elif status < 0:
            how = f"killed by signal {-status} ({signal.strsignal(-status)})"
            why = f"{self._name} was {how}" if self._name else how
        else:
            why = f"{self._name} exited with status {status}".lstrip()
        return Ended(Verdict.CRASH, why, self.last_words())

    def ask_for_stack(self) -> None:
        """Have it print where it is, which will be among its last words."""
        self._tell_server(DUMP_STACK)

    def pause(self) -> None:
        """Stop it until the next message, so that its idle threads cannot spin on a core."""
        self._paused = True
        self._tell_server(PAUSE)

    def last_words(self) -> str:
        self._drain()
        return self._output.decode(errors="replace").partition("\nExtension modules:")[0].strip()

    def forget_output(self) -> None:
        self._output = b""

    def end(self) -> int | None:
        """Have it killed, and wait until it and all that it started are gone. Gives its status."""
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)
        with suppress(OSError, ValueError):
            self._control.settimeout(_SERVER_SECONDS)
            return int(self._control.recv(16))
        return None

    def close(self) -> None:
        self._channel.close()
        self._control.close()
        self._link.close()
        os.close(self._prints)

    def _tell_server(self, wish: bytes) -> None:
        with suppress(OSError):
            self._control.send(wish)

    def _has_ended(self, seconds: float) -> bool:
        poll = select.poll()
        poll.register(self._control, select.POLLIN)
        return bool(poll.poll(seconds * 1000))

    def _drain(self) -> bool:
        """Keep the end of what it printed. False once it can print no more."""
        try:
            data = os.read(self._prints, 1 << 16)
        except BlockingIOError:
            return True
        except ConnectionError:
            return False
        self._output = (self._output + data)[-OUTPUT_KEPT:]
        return bool(data)
