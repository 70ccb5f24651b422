"""One rank count: check and time the reference, and only then load the kernel."""

import math
import random
import statistics
import time
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

from kerneljudge.core.case import Case
from kerneljudge.core.records import Failure, Source, Verdict
from kerneljudge.formats.distributed.problem import (
    Args,
    DistributedProblem,
    expected_values,
    gather,
)
from kerneljudge.formats.distributed.shares import FreshShare
from kerneljudge.inputs.fresh import DRAWS
from kerneljudge.numerics.calls import Outcome, describe
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.process import wire
from kerneljudge.process.child import Ended
from kerneljudge.scale.group import Group
from kerneljudge.scale.messages import Call, Define, Fetch, Give, Prepare, Side
from kerneljudge.stats.order import median
from kerneljudge.store.scaling import Measured
from kerneljudge.timing.clocks import hides_time
from kerneljudge.timing.paired import sample_rounds
from kerneljudge.timing.ratio import Speedup, paired_speedup
from kerneljudge.timing.stopping import Pace

_MAX_ROUNDS = DRAWS // 4  # so that no two calls get the same values
# Barriers and messages are outside a rank's clock and inside ours, and a busy machine delays them.
_LATENCY_SECONDS = 0.01
_DOUBTFUL_SLOWDOWN = 1.5


class Wrong(Ended):
    def __init__(self, failure: Failure) -> None:
        super().__init__(Verdict.WRONG, f"{failure.message}, on {failure.call}")
        self.failure = failure


def failed(ended: Ended) -> Measured:
    failure = ended.failure if isinstance(ended, Wrong) else None
    return Measured(ended.verdict, ended.reason, ended.traceback, failure)


@dataclass
class _Timing:
    claimed: list[float] = field(default_factory=list)
    unclaimed: list[float] = field(default_factory=list)  # what our clock saw beyond that
    kept: tuple[int, list[Any]] | None = None  # one call's draw, and each rank's outcome


class Measurement:
    """Each step raises Ended when its side fails."""

    def __init__(
        self, group: Group, problem: DistributedProblem, cases: list[Expectation], seconds: float
    ) -> None:
        self._group, self._problem, self._cases, self._seconds = group, problem, cases, seconds
        self._rng = random.SystemRandom()
        self._clean = _Timing()
        self.flags: list[str] = []

    def reference(self) -> Measured:
        self._check("reference", self._problem.source)
        (self._clean,) = self._time("reference")
        return _passed(self._clean)

    def kernel(self, source: Source) -> tuple[Measured, Speedup]:
        self._group.allowance.renew()
        self._check("kernel", source)
        paired, own = self._time("reference", "kernel")
        check_clock(own.claimed, own.unclaimed, self._clean.unclaimed)
        slowdown = min(paired.claimed) / statistics.median(self._clean.claimed)
        if slowdown > _DOUBTFUL_SLOWDOWN:
            self.flags.append(
                f"the speedup is doubtful: the reference took {slowdown:.3g} times as long "
                "once the kernel was loaded"
            )
        assert own.kept is not None
        draw, outcomes = own.kept
        shares = [FreshShare(share, self._seed).draw(draw) for share in self._shares]
        inputs = gather(shares, self._problem.input_splits, self._cases[-1].inputs.args, 0)
        case = Case(f"timed@{draw}", inputs, {})
        self._compare(case.id, self._problem.expect(case), outcomes)
        return _passed(own), paired_speedup(paired.claimed, own.claimed)

    def _check(self, side: Side, source: Source) -> None:
        self._group.tell_all(Define(side, source))
        for number, case in enumerate(self._cases):
            self._shares = self._problem.share(case.inputs.args, self._group.ranks)
            self._seed = self._rng.getrandbits(62)
            packs = map(wire.pack, self._shares)
            self._group.tell([(Give(p.tree, self._seed), memories) for p, memories in packs])
            self._group.tell_all(Prepare(None))
            self._group.tell_all(Call(side))
            self._compare(f"inputs/{number}", case, self._fetch())

    def _time(self, *sides: Side) -> list[_Timing]:
        draws = iter(range(DRAWS))
        timings = [_Timing() for _ in sides]

        def arm(side: Side, timing: _Timing, number: int) -> float:
            return self._call(side, next(draws), timing)

        for side in sides:
            self._call(side, next(draws), _Timing(), keep=False)
        arms = [partial(arm, *pair) for pair in zip(sides, timings, strict=True)]
        pace = Pace(self._seconds, patience=self._seconds, max_rounds=_MAX_ROUNDS)
        rounds = sample_rounds(arms, pace)
        if not rounds.steady:
            self.flags.append(f"the {sides[-1]}'s time was still changing when timing ended")
        for timing, counted in zip(timings, rounds.samples, strict=True):
            timing.claimed, timing.unclaimed = counted, timing.unclaimed[-len(counted) :]
        return timings

    def _call(self, side: Side, draw: int, timing: _Timing, keep: bool = True) -> float:
        self._group.tell_all(Prepare(draw))
        start = time.perf_counter()
        claims = [reply.seconds for reply, _ in self._group.tell_all(Call(side))]
        seen = time.perf_counter() - start
        if not all(0 < seconds < math.inf for seconds in claims):
            raise Ended(Verdict.FOUL, "a rank reported a time that no clock could give")
        timing.claimed.append(slowest := max(claims))
        timing.unclaimed.append(seen - slowest)
        # Each call has an equal chance to be the one checked, and learns of it too late.
        if keep and side == "kernel" and self._rng.randrange(len(timing.claimed)) == 0:
            timing.kept = draw, self._fetch()
        return slowest

    def _fetch(self) -> list[Any]:
        try:
            replies = self._group.tell_all(Fetch())
            outcomes = [wire.unpack(reply.tree, memories, "cpu") for reply, memories in replies]
        except wire.NotPlain as error:
            raise Ended(Verdict.FOUL, f"a rank wrote to the judge's channel ({error})") from None
        if not all(isinstance(outcome, tuple) and len(outcome) == 2 for outcome in outcomes):
            raise Ended(Verdict.FOUL, "a rank wrote to the judge's channel (no result)")
        return outcomes

    def _compare(self, name: str, case: Expectation, outcomes: list[Any]) -> None:
        """Check the ranks' outcomes. A value that is not split is checked on every rank."""
        problem, due = self._problem, case.reference
        results, args = map(list, zip(*outcomes, strict=True))
        copied = None in (*problem.input_splits, *problem.output_splits)
        holders = self._group.ranks if copied else 1
        for holder in range(holders):
            outcome = Outcome(
                gather(results, problem.output_splits, expected_values(case), holder),
                gather(args, problem.input_splits, due.args, holder),
            )
            if mismatch := case.check(outcome):
                raise Wrong(Failure(name, _call_text(due.args, holder), **asdict(mismatch)))


def check_clock(claimed: list[float], unclaimed: list[float], usual: list[float]) -> None:
    """Refuse a kernel for which every call took our clock far longer than its ranks said.

    `usual` is the same gap for the reference, before the kernel was loaded.
    """
    hidden, said = min(unclaimed), statistics.median(claimed)
    if hides_time(said, hidden, statistics.median(usual), _LATENCY_SECONDS):
        why = (
            f"its ranks reported {said:.3g} s a call, and the judge's clock saw {hidden:.3g} s more"
        )
        raise Ended(Verdict.FOUL, why)


def _call_text(args: Args, holder: int) -> str:
    return describe(args, {}) + (f", as rank {holder} holds it" if holder else "")


def _passed(timing: _Timing) -> Measured:
    return Measured(Verdict.PASS, seconds=median(timing.claimed), samples=timing.claimed)
