"""Timing a kernel against its baseline: single calls in turn, each on values never seen before."""

import random
from typing import Any

from kerneljudge.judge.fresh import DRAWS, FreshInputs
from kerneljudge.judge.messages import Timed
from kerneljudge.judge.worker.targets import Function, Target
from kerneljudge.numerics.tensors import deep_copy
from kerneljudge.timing.devices import synchronize_cuda
from kerneljudge.timing.sampler import CallArm, Samples, interleave
from kerneljudge.timing.scope import Scope, audit
from kerneljudge.timing.stopping import NarrowRatio

_WARM_UP_ROUNDS, _WARM_UP_SECONDS = 8, 0.03
_MAX_ROUNDS = 2048


class _Side:
    """An arm of the sampler. Call n of each side gets draw n, so a round's values are equal."""

    def __init__(self, function: Function, inputs: FreshInputs) -> None:
        self._function, self._inputs = function, inputs
        self._arm = CallArm(self._call, self._prepare, synchronize_cuda)
        self._draw, self._timed = -1, 0
        self.kept: tuple[int, Any] | None = None

    def __call__(self, number: int) -> float:
        return self._arm(1)

    def sampled(self, number: int) -> float:
        """As a plain call, but each has an equal chance to be the one kept for checking."""
        seconds = self._arm(1)
        self._timed += 1
        if random.SystemRandom().randrange(self._timed) == 0:
            self.kept = self._draw, deep_copy((self._result, self._args, self._kwargs))
        self._result = None
        return seconds

    def scope(self) -> Scope:
        return audit(self._call, prepare=self._prepare, finish=synchronize_cuda)

    def _prepare(self) -> None:
        self._result, self._draw = None, (self._draw + 1) % DRAWS
        self._args, self._kwargs = self._inputs.draw(self._draw)

    def _call(self) -> None:
        self._result = self._function(*self._args, **self._kwargs)


def time_pair(target: Target, inputs: tuple[Any, Any], seed: int) -> tuple[Timed, Any]:
    """The samples, and the outcome of one of the candidate's timed calls."""
    fresh, narrow = FreshInputs(inputs, seed), NarrowRatio()
    baseline, candidate = _Side(target.baseline(), fresh), _Side(target.candidate, fresh)

    def warm(samples: Samples, seconds: float) -> bool:
        return len(samples[0]) >= _WARM_UP_ROUNDS or seconds > _WARM_UP_SECONDS

    def done(samples: Samples, seconds: float) -> bool:
        return len(samples[0]) >= _MAX_ROUNDS or narrow(samples, seconds)

    first_calls = baseline(1), candidate(1)
    interleave([baseline, candidate], [1, 1], warm)
    before, after = interleave([baseline.sampled, candidate.sampled], [1, 1], done)
    assert candidate.kept is not None
    draw, outcome = candidate.kept
    return Timed(first_calls, (before, after), (baseline.scope(), candidate.scope()), draw), outcome
