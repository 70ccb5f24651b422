"""The judge's end of one worker. Nothing that the worker says is trusted."""

import os
import select
import signal
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import psutil
from torch import Tensor

from kerneljudge.core.case import Case
from kerneljudge.core.records import Verdict
from kerneljudge.errors import JudgeError
from kerneljudge.numerics.calls import Outcome
from kerneljudge.process import wire
from kerneljudge.process.channel import Channel, Garbled
from kerneljudge.process.server import Server
from kerneljudge.worker import messages as m

Wanted = TypeVar("Wanted")
_OUTPUT_KEPT = 4000
_MAX_REPLY_BYTES = psutil.virtual_memory().total // 2
_DYING_SECONDS, _SERVER_SECONDS = 5, 60


class Ended(Exception):
    """The task cannot go on, and the kernel is to blame."""

    def __init__(self, verdict: Verdict, reason: str, traceback: str | None = None) -> None:
        super().__init__(reason)
        self.verdict, self.reason, self.traceback = verdict, reason, traceback or None


@dataclass(frozen=True)
class Answer:
    outcome: Outcome
    seconds: float


Reply = Answer | m.Raised | m.Unfit


class Worker:
    """`patience` is spent only while the judge waits, so the judge's own work costs it nothing."""

    def __init__(self, server: Server, device: str, patience: float) -> None:
        self._device, self._timeout, self._patience = device, patience, patience
        self._output = b""
        self.sent: list[str] = []  # the ids of the cases that it has been given
        self.lost_server = False
        self.sound = True  # it owes no reply, and has never ended a task
        self._link, far_link = socket.socketpair()
        self._leash, far_leash = socket.socketpair()
        self._prints, far_prints = os.pipe()
        with far_link, far_leash:
            server.fork([far_link.fileno(), far_prints, far_leash.fileno()])
        os.close(far_prints)
        self._link.setblocking(False)
        os.set_blocking(self._prints, False)
        self._channel: Channel[m.Reply] = Channel(self._link, m.Reply, self._wait)
        if not self._leash.recv(1):
            self.close()
            raise JudgeError("the server that forks workers did not start.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.end()
        self.close()

    def close(self) -> None:
        self._channel.close()
        self._leash.close()
        self._link.close()
        os.close(self._prints)

    def end(self) -> None:
        """Have it killed, and wait until it and all that it started are gone."""
        with suppress(OSError):
            self._leash.shutdown(socket.SHUT_WR)
            self._leash.settimeout(_SERVER_SECONDS)
            self._leash.recv(16)

    def load(self, request: m.Load) -> m.Loaded | m.Raised:
        self._patience, self._output, self.sent = self._timeout, b"", []
        with self._watched():
            self._channel.send(request)
            return self._receive(m.Loaded, m.Raised)[0]  # type: ignore[no-any-return]

    def call(self, cases: Sequence[Case]) -> Iterator[Reply]:
        """Send the cases at once. The worker then runs ahead of the judge."""
        packs = [wire.pack((case.args, case.kwargs)) for case in cases]
        self.sent += [case.id for case in cases]
        with self._watched():
            self._channel.send(m.Batch(len(packs)), flush=False)
            for number, (packed, memories) in enumerate(packs, 1):
                self._channel.send(m.Inputs(packed.tree), memories, flush=number == len(packs))
        return (self.answer(memories) for _, memories in packs)

    def ask(
        self, request: m.Message, kind: type[Wanted], memories: Sequence[Tensor] = ()
    ) -> Wanted:
        """Any other reply ends the task. A guard's request has a time-out of its own."""
        left, charged = self._patience, isinstance(request, m.Time)
        self._patience = left if charged else self._timeout
        with self._watched():
            self._channel.send(request, memories)
            reply, _ = self._receive(kind, m.Raised, m.Unfit)
        self._patience = self._patience if charged else left
        if isinstance(reply, m.Raised):
            raise Ended(Verdict.ERROR, reply.summary, reply.traceback)
        if isinstance(reply, m.Unfit):
            raise Ended(Verdict.WRONG, reply.reason)
        return reply  # type: ignore[no-any-return]

    def ask_about(
        self, case: Case, request: Callable[[Any], m.Message], kind: type[Wanted]
    ) -> Wanted:
        packed, memories = wire.pack((case.args, case.kwargs))
        return self.ask(request(packed.tree), kind, memories)

    def answer(self, known: Sequence[Tensor] = ()) -> Reply:
        with self._watched():
            reply, memories = self._receive(m.Returned, m.Raised, m.Unfit)
            if not isinstance(reply, m.Returned):
                return reply  # type: ignore[no-any-return]
            match wire.unpack(reply.tree, [*known, *memories], self._device):
                case (result, tuple(args), dict(kwargs)):
                    return Answer(Outcome(result, args, kwargs), reply.seconds)
            raise Garbled("no result")

    def _receive(self, *kinds: type[Any]) -> tuple[Any, list[Tensor]]:
        reply, memories = self._channel.receive(_MAX_REPLY_BYTES)
        if isinstance(reply, m.Foul):
            raise Ended(Verdict.FOUL, reply.reason[:_OUTPUT_KEPT])
        if isinstance(reply, m.Raised) and reply.poisoned:
            why = f"it left its CUDA context unusable: {reply.summary}"
            raise Ended(Verdict.CRASH, why, reply.traceback)
        if not isinstance(reply, kinds):
            raise Garbled(f"{type(reply).__name__} out of turn")
        return reply, memories

    @contextmanager
    def _watched(self) -> Iterator[None]:
        sound, self.sound = self.sound, False
        try:
            yield
            self.sound = sound
        except EOFError:
            raise self._crash() from None
        except (Garbled, wire.NotPlain) as error:
            raise Ended(Verdict.FOUL, f"it wrote to the judge's channel ({error})") from None

    def _wait(self, writing: bool) -> None:
        poll = select.poll()
        poll.register(self._link, select.POLLOUT if writing else select.POLLIN)
        poll.register(self._leash, select.POLLIN)
        poll.register(self._prints, select.POLLIN)
        while self._patience > 0:
            start = time.monotonic()
            ready = dict(poll.poll(min(self._patience, 3600) * 1000))
            if self._prints in ready and not self._drain():
                poll.unregister(self._prints)
            self._patience -= time.monotonic() - start
            if self._link.fileno() in ready:
                return
            if self._leash.fileno() in ready:
                raise EOFError
        raise Ended(Verdict.TIMEOUT, f"not done after {self._timeout:g} s", self._last_words())

    def _drain(self) -> bool:
        """Keep the end of what the kernel printed. False once it can print no more."""
        with suppress(BlockingIOError):
            data = os.read(self._prints, 1 << 16)
            self._output = (self._output + data)[-_OUTPUT_KEPT:]
            return bool(data)
        return True

    def _last_words(self) -> str:
        self._drain()
        return self._output.decode(errors="replace").partition("\nExtension modules:")[0].strip()

    def _crash(self) -> Ended:
        text = b""
        with suppress(OSError):
            # A dying worker closes its channel first. Ending it now would hide how it died.
            if not select.select([self._leash], [], [], _DYING_SECONDS)[0]:
                self._leash.shutdown(socket.SHUT_WR)
            self._leash.settimeout(_SERVER_SECONDS)
            text = self._leash.recv(16)
        if not text:
            self.lost_server = True
            return Ended(Verdict.CRASH, "it killed the workers' server", self._last_words())
        status = int(text)
        how = f"killed by signal {-status} ({signal.strsignal(-status)})" if status < 0 else None
        return Ended(Verdict.CRASH, how or f"exited with status {status}", self._last_words())
