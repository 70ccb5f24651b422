"""Timing a kernel against its baseline: single calls in turn, each on values never seen before."""

import math

from kerneljudge.timing.devices import synchronize_cuda
from kerneljudge.timing.sampler import Samples, interleave
from kerneljudge.timing.scope import Scope, audit
from kerneljudge.timing.stopping import NarrowRatio
from kerneljudge.worker.calls import Caller
from kerneljudge.worker.guards.outputs import Kept
from kerneljudge.worker.messages import Timed

_WARM_UP_ROUNDS, _WARM_UP_SECONDS = 8, 0.03
_MAX_ROUNDS = 2048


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
        return audit(
            caller.bare, prepare=lambda: caller.prepare(caller.next_draw()), finish=synchronize_cuda
        )


def time_pair(baseline: Side, candidate: Side, trusted: bool) -> tuple[Timed, list[Kept]]:
    """The samples, and the outcomes of the candidate's quickest call and of its last."""
    narrow = NarrowRatio()

    def warm(samples: Samples, seconds: float) -> bool:
        return len(samples[0]) >= _WARM_UP_ROUNDS or seconds > _WARM_UP_SECONDS

    def done(samples: Samples, seconds: float) -> bool:
        return len(samples[0]) >= _MAX_ROUNDS or narrow(samples, seconds)

    first_calls = baseline(), candidate()
    interleave([baseline, candidate], [1, 1], warm)
    before, after = interleave([baseline.sampled, candidate.sampled], [1, 1], done)
    baseline.kept = []
    if not trusted:
        candidate.keep_one_more()
    scopes = baseline.scope(), candidate.scope()
    timed = Timed(first_calls, (before, after), scopes, [draw for draw, _ in candidate.kept])
    return timed, [kept for _, kept in candidate.kept]
