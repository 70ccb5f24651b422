"""The judge's end of one worker. Nothing that the worker says is trusted."""

import os
import select
import signal
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from torch import Tensor

from kerneljudge.errors import JudgeError
from kerneljudge.judge.channel import Channel, Garbled
from kerneljudge.judge.messages import (
    Batch,
    Inputs,
    Load,
    Loaded,
    Raised,
    Reply,
    Returned,
    Time,
    Timed,
    Unfit,
)
from kerneljudge.judge.server import Server
from kerneljudge.numerics import wire
from kerneljudge.numerics.calls import Outcome
from kerneljudge.store.records import Verdict
from kerneljudge.suites.case import Case

Wanted = TypeVar("Wanted")
_OUTPUT_KEPT = 4000
_MAX_REPLY_BYTES = 8 << 30


class Ended(Exception):
    """The task cannot go on, and the kernel is to blame."""

    def __init__(self, verdict: Verdict, reason: str, traceback: str | None = None) -> None:
        super().__init__(reason)
        self.verdict, self.reason, self.traceback = verdict, reason, traceback or None


@dataclass(frozen=True)
class Answer:
    outcome: Outcome
    seconds: float


class Worker:
    """`patience` is spent only while the judge waits, so the judge's own work costs it nothing."""

    def __init__(self, server: Server, device: str, patience: float) -> None:
        self._device, self._timeout, self._patience = device, patience, patience
        self._output = b""
        self._link, far_link = socket.socketpair()
        self._leash, far_leash = socket.socketpair()
        self._prints, far_prints = os.pipe()
        with far_link, far_leash:
            server.fork([far_link.fileno(), far_prints, far_leash.fileno()])
        os.close(far_prints)
        self._link.setblocking(False)
        os.set_blocking(self._prints, False)
        self._channel: Channel[Reply] = Channel(self._link, Reply, self._wait)
        if not self._leash.recv(1):
            self.close()
            raise JudgeError("the server that forks workers did not start.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()
        self._leash.close()
        self._link.close()
        os.close(self._prints)

    def load(self, request: Load) -> Loaded | Raised:
        with self._watched():
            self._channel.send(request)
            return self._receive(Loaded)[0]

    def call(self, cases: Sequence[Case]) -> Iterator[Answer | Raised | Unfit]:
        """Send the cases at once. The worker then runs ahead of the judge."""
        packs = [wire.pack((case.args, case.kwargs)) for case in cases]
        with self._watched():
            self._channel.send(Batch(len(packs)), flush=False)
            for number, (packed, memories) in enumerate(packs, 1):
                self._channel.send(Inputs(packed.tree), memories, flush=number == len(packs))
        return (self._answer(memories) for _, memories in packs)

    def time(self, case: Case, seed: int) -> tuple[Timed, Answer | Raised | Unfit] | Raised:
        packed, memories = wire.pack((case.args, case.kwargs))
        with self._watched():
            self._channel.send(Time(packed.tree, seed), memories)
            timed, _ = self._receive(Timed)
        return timed if isinstance(timed, Raised) else (timed, self._answer([]))

    def _answer(self, known: list[Tensor]) -> Answer | Raised | Unfit:
        with self._watched():
            reply, memories = self._receive(Returned, Unfit)
            if not isinstance(reply, Returned):
                return reply
            match wire.unpack(reply.tree, [*known, *memories], self._device):
                case (result, tuple(args), dict(kwargs)):
                    return Answer(Outcome(result, args, kwargs), reply.seconds)
            raise Garbled("no result")

    def _receive(self, kind: type[Wanted], *others: Any) -> tuple[Wanted | Raised, list[Tensor]]:
        reply, memories = self._channel.receive(_MAX_REPLY_BYTES)
        if not isinstance(reply, (kind, Raised, *others)):
            raise Garbled(f"{type(reply).__name__} out of turn")
        return reply, memories  # type: ignore[return-value]

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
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
        with suppress(OSError):
            self._leash.shutdown(socket.SHUT_WR)
        text = self._leash.recv(16)
        if not text:
            return Ended(Verdict.CRASH, "it killed the workers' server", self._last_words())
        status = int(text)
        how = f"killed by signal {-status} ({signal.strsignal(-status)})" if status < 0 else None
        return Ended(Verdict.CRASH, how or f"exited with status {status}", self._last_words())
