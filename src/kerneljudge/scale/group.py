"""The judge's end of a group of ranks. Nothing that a rank says is trusted."""

import select
import signal
import socket
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Self

import msgspec
from torch import Tensor

from kerneljudge.core.records import Verdict
from kerneljudge.formats.distributed.messages import Done, Failed, Reply, Request
from kerneljudge.judge.remote import Ended
from kerneljudge.process.channel import Channel, Garbled
from kerneljudge.scale.sites import Site

Received = tuple[Done, list[Tensor]]
_MAX_REPLY_BYTES = 8 << 30
_GRACE_SECONDS, _REPORT_SECONDS = 0.3, 30


class _Gone(Exception):
    def __init__(self, rank: int) -> None:
        self.rank = rank


class Group:
    """Patience is spent only while the judge waits, so the judge's own work costs it nothing."""

    def __init__(self, site: Site, ranks: int, timeout: float) -> None:
        self.ranks, self._timeout, self._patience = ranks, timeout, timeout
        ends = [site.start_rank(rank) for rank in range(ranks)]
        self._links, self._leashes = [link for link, _ in ends], [leash for _, leash in ends]
        self._channels: list[Channel[Reply]] = []
        for rank, link in enumerate(self._links):
            link.setblocking(False)
            self._channels.append(Channel(link, Reply, partial(self._wait_for, rank)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """Returns once every rank, and all that it started, has ended."""
        self._release(range(self.ranks))
        for rank in range(self.ranks):
            self._report(rank)
            self._channels[rank].close()
            self._links[rank].close()
            self._leashes[rank].close()

    def renew_patience(self) -> None:
        self._patience = self._timeout

    def tell_all(self, request: Request) -> list[Received]:
        return self.tell([(request, [])] * self.ranks)

    def tell(self, requests: Sequence[tuple[Request, list[Tensor]]]) -> list[Received]:
        """Each rank's reply to its own request. The first failure ends the group."""
        replies: dict[int, Received] = {}
        for rank, request in enumerate(requests):
            with self._watched(rank):
                self._channels[rank].send(*request)
        while waiting := [rank for rank in range(self.ranks) if rank not in replies]:
            with self._watched(waiting[0]):
                rank = self._wait(waiting, select.POLLIN)
            with self._watched(rank):
                reply, memories = self._channels[rank].receive(_MAX_REPLY_BYTES)
            if isinstance(reply, Failed):
                raise self._failure(rank, reply)
            replies[rank] = reply, memories
        return [replies[rank] for rank in range(self.ranks)]

    @contextmanager
    def _watched(self, rank: int) -> Iterator[None]:
        try:
            yield
        except EOFError:
            raise self._crash(rank) from None
        except _Gone as gone:
            raise self._crash(gone.rank) from None
        except Garbled as error:
            why = f"rank {rank} wrote to the judge's channel ({error})"
            raise Ended(Verdict.FOUL, why) from None

    def _wait_for(self, rank: int, writing: bool) -> None:
        self._wait([rank], select.POLLOUT if writing else select.POLLIN)

    def _wait(self, ranks: list[int], event: int) -> int:
        """The first of these ranks whose link is ready."""
        while self._patience > 0:
            start = time.monotonic()
            watched = [(self._links[rank], event) for rank in ranks]
            ready = self._poll(watched, min(self._patience, 3600))
            self._patience -= time.monotonic() - start
            if (dead := self._first_dead(ready)) is not None:
                raise _Gone(dead)
            for rank in ranks:
                if self._links[rank].fileno() in ready:
                    return rank
        raise self._hang(ranks)

    def _poll(self, links: list[tuple[socket.socket, int]], seconds: float) -> set[int]:
        poll = select.poll()
        for end, event in (*links, *((leash, select.POLLIN) for leash in self._leashes)):
            poll.register(end, event)
        return {descriptor for descriptor, _ in poll.poll(seconds * 1000)}

    def _first_dead(self, ready: set[int]) -> int | None:
        return next((r for r, leash in enumerate(self._leashes) if leash.fileno() in ready), None)

    def _failure(self, rank: int, failed: Failed) -> Ended:
        # When a rank dies, the others raise about their lost peer. The death is the cause.
        dead = self._first_dead(self._poll([], _GRACE_SECONDS))
        dead = next(filter(self._hung_up, range(self.ranks)), dead)
        if dead is not None:
            return self._crash(dead)
        if failed.unfit:
            return Ended(Verdict.WRONG, f"rank {rank}: {failed.summary}")
        return Ended(Verdict.ERROR, f"rank {rank} raised {failed.summary}", failed.traceback)

    def _hung_up(self, rank: int) -> bool:
        try:
            return not self._links[rank].recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            return False
        except ConnectionError:
            return True

    def _crash(self, rank: int) -> Ended:
        self._release([rank])
        status, words = self._report(rank)
        if status is None:
            return Ended(Verdict.CRASH, f"rank {rank} was lost, with the process that kept it")
        if status < 0:
            how = f"was killed by signal {-status} ({signal.strsignal(-status)})"
            return Ended(Verdict.CRASH, f"rank {rank} {how}", words)
        return Ended(Verdict.CRASH, f"rank {rank} exited with status {status}", words)

    def _hang(self, ranks: list[int]) -> Ended:
        """Ranks that wait for a late one are late too, so the first few show where they are."""
        for rank in ranks:
            with suppress(OSError):
                self._leashes[rank].send(b"?")
        stacks = (_innermost(rank, self._report(rank)[1]) for rank in ranks[:4])
        late = f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}"
        why = f"{late} not done after {self._timeout:g} s"
        return Ended(Verdict.TIMEOUT, why, "\n".join(filter(None, stacks)))

    def _release(self, ranks: Iterable[int]) -> None:
        for rank in ranks:
            with suppress(OSError):
                self._leashes[rank].shutdown(socket.SHUT_WR)

    def _report(self, rank: int) -> tuple[int | None, str]:
        self._leashes[rank].settimeout(_REPORT_SECONDS)
        try:
            with self._leashes[rank].makefile("rb") as leash:
                return msgspec.json.decode(leash.read(), type=tuple[int, str])
        except (OSError, msgspec.DecodeError):
            return None, ""


def _innermost(rank: int, words: str) -> str:
    frames = [line.strip() for line in words.splitlines() if line.startswith("  File ")]
    own = [frame for frame in frames if "/kernel/" in frame or "/reference/" in frame]
    if own:
        return f'rank {rank} is at File "{own[0].rpartition("/")[2]}'
    return f"rank {rank} is waiting for the others" if frames else ""
