"""The judge's end of a group of ranks."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Self

from torch import Tensor

from kerneljudge.core.records import Kernel, Verdict
from kerneljudge.process.child import Allowance, Child, Ended
from kerneljudge.scale.messages import (
    LOOPBACK,
    Confine,
    Done,
    Failed,
    Host,
    Join,
    Reply,
    Request,
    Side,
)
from kerneljudge.scale.plan import ScalePlan
from kerneljudge.scale.sites import Site, local_indices

Received = tuple[Done, list[Tensor]]
_GRACE_SECONDS = 0.3
_STACKS_SHOWN = 4


class Group:
    def __init__(self, site: Site, ranks: int, timeout: float) -> None:
        self._site, self.ranks, self.allowance = site, ranks, Allowance(timeout)
        self._children: list[Child[Reply]] = []
        with ExitStack() as closing:
            for rank in range(ranks):
                ends = site.start_rank(rank)
                child = Child(ends, Reply, self.allowance, f"rank {rank}", self._children)
                self._children.append(child)
                closing.callback(child.close)
                closing.callback(child.end)
            self._closing = closing.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """Returns once every rank, and all that it started, has ended."""
        self._closing.close()

    def join(self, plan: ScalePlan, side: Side) -> None:
        """Confine the ranks, have them find each other, and load that side's function."""
        options = plan.options
        source = plan.kernel if side == "kernel" and plan.kernel else plan.problem.source
        self.tell_all(Confine(Kernel(source=source, defines=side), plan.problem.worker_memory()))
        if (meeting := self._site.meeting()) is None:
            ((hosted, _),) = self.tell([(Host(), [])])
            meeting = LOOPBACK, hosted.port, "group"
        joins = []
        for rank, index in enumerate(local_indices(self._site.nodes(self.ranks))):
            device = "cpu" if options.device == "cpu" else f"cuda:{index}"
            joins.append(Join(rank, self.ranks, device, options.threads, meeting, options.timeout))
        self.tell([(join, []) for join in joins])

    def pause(self) -> None:
        """Stop the ranks until their next request, so that they take no core meanwhile."""
        for child in self._children:
            child.pause()

    def tell_all(self, request: Request) -> list[Received]:
        return self.tell([(request, [])] * self.ranks)

    def tell(self, requests: Sequence[tuple[Request, list[Tensor]]]) -> list[Received]:
        """The replies of the first ranks, each to its own request. A failure ends the group."""
        asked = self._children[: len(requests)]
        replies: dict[Child[Reply], Received] = {}
        try:
            for child, request in zip(asked, requests, strict=True):
                child.send(*request)
            while waiting := [child for child in asked if child not in replies]:
                child = waiting[0].wait(waiting, writing=False)
                reply, memories = child.receive()
                if isinstance(reply, Failed):
                    raise self._failure(asked.index(child), reply)
                replies[child] = reply, memories
        except Ended as ended:
            if ended.verdict != Verdict.TIMEOUT:
                raise
            raise self._hang([r for r, child in enumerate(asked) if child not in replies]) from None
        return [replies[child] for child in asked]

    def _failure(self, rank: int, failed: Failed) -> Ended:
        # When a rank dies, the others raise about their lost peer. The death is the cause.
        time.sleep(_GRACE_SECONDS)
        if dead := next((child for child in self._children if child.has_died()), None):
            return dead.crash()
        if failed.unfit:
            return Ended(Verdict.WRONG, f"rank {rank}: {failed.summary}")
        return Ended(Verdict.ERROR, f"rank {rank} raised {failed.summary}", failed.traceback)

    def _hang(self, ranks: list[int]) -> Ended:
        """Report a time-out with several late ranks' stacks, since some only wait for others."""
        shown = ranks[:_STACKS_SHOWN]
        for rank in shown:
            self._children[rank].ask_for_stack()
        time.sleep(_GRACE_SECONDS)
        stacks = (_innermost(rank, self._children[rank].last_words()) for rank in shown)
        late = f"{'ranks' if ranks[1:] else 'rank'} {', '.join(map(str, ranks))}"
        why = f"{late} not done after {self.allowance.seconds:g} s"
        return Ended(Verdict.TIMEOUT, why, "\n".join(filter(None, stacks)))


def _innermost(rank: int, words: str) -> str:
    frames = [line.strip() for line in words.splitlines() if line.startswith("  File ")]
    own = [frame for frame in frames if "/kernel/" in frame or "/reference/" in frame]
    if own:
        return f'rank {rank} is at File "{own[0].rpartition("/")[2]}'
    return f"rank {rank} is waiting for the others" if frames else ""
