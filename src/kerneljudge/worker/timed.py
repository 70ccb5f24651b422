"""Timing a kernel against its baseline: single calls in turn, each on values never seen before."""

import math
from dataclasses import replace

from kerneljudge.inputs.fresh import DRAWS
from kerneljudge.timing.devices import synchronize_cuda
from kerneljudge.timing.paired import sample_rounds
from kerneljudge.timing.scope import Scope, audit
from kerneljudge.timing.stopping import Pace
from kerneljudge.worker.calls import Caller
from kerneljudge.worker.messages import Timed
from kerneljudge.worker.outputs import Kept

_MAX_ROUNDS = DRAWS // 2 - 32  # so that no two calls get the same values


class Side:
    """An arm of the sampler. Both sides are treated alike, down to the copies kept."""

    def __init__(self, caller: Caller) -> None:
        self._caller, self._least = caller, math.inf
        self.kept: list[tuple[int, Kept]] = []

    def __call__(self, number: int = 1) -> float:
        seconds = self._caller.call(self._caller.next_draw())
        self._caller.release()
        return seconds

    def sampled(self, number: int) -> float:
        """As a plain call, but the quickest is kept: if any call shirked, that one did."""
        seconds = self._caller.call(draw := self._caller.next_draw())
        if seconds < self._least:
            self._least, self.kept = seconds, [(draw, self._caller.keep())]
        self._caller.release()
        return seconds

    def keep_one_more(self) -> None:
        self._caller.call(draw := self._caller.next_draw())
        self.kept.append((draw, self._caller.keep()))
        self._caller.release()

    def scope(self) -> Scope:
        caller = self._caller
        with caller.setting():
            return audit(
                caller.bare,
                prepare=lambda: caller.prepare(caller.next_draw()),
                finish=synchronize_cuda,
            )


def time_pair(
    baseline: Side, candidate: Side, pace: Pace, *, audited: bool, keeps_last: bool
) -> tuple[Timed, list[Kept]]:
    """The samples, and the outcome of the candidate's quickest call. Both have been called once."""
    arms = [baseline.sampled, candidate.sampled]
    rounds = sample_rounds(arms, replace(pace, max_rounds=_MAX_ROUNDS))
    baseline.kept = []
    if keeps_last:
        candidate.keep_one_more()
    timed = Timed(
        samples=(rounds.samples[0], rounds.samples[1]),
        steady=rounds.steady,
        settled_after=rounds.settled_after,
        disturbance=rounds.disturbance,
        scopes=(baseline.scope(), candidate.scope()) if audited else (Scope(), Scope()),
        draws=[draw for draw, _ in candidate.kept],
    )
    return timed, [kept for _, kept in candidate.kept]
