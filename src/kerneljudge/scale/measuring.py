"""One rank count: the reference and the kernel, each on ranks of its own, checked and timed."""

import math
import random
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

from kerneljudge.core.case import Case
from kerneljudge.core.records import Failure, Verdict
from kerneljudge.formats.distributed.problem import Args, expected_values, gather
from kerneljudge.formats.distributed.shares import FreshShare
from kerneljudge.inputs.fresh import DRAWS
from kerneljudge.numerics.calls import Outcome, describe
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.process import wire
from kerneljudge.process.child import Ended
from kerneljudge.scale.group import Group
from kerneljudge.scale.messages import Call, Fetch, Give, Prepare, Side
from kerneljudge.scale.plan import ScalePlan
from kerneljudge.scale.sites import Site
from kerneljudge.stats.order import median
from kerneljudge.store.scaling import Measured, Point
from kerneljudge.timing.clocks import hides_time
from kerneljudge.timing.paired import Rounds, sample_rounds
from kerneljudge.timing.replicates import PROCESSES, Replicates, Visit
from kerneljudge.timing.stopping import Pace

_MAX_ROUNDS = DRAWS // 4  # so that no two calls get the same values
# Barriers and messages are outside a rank's clock and inside ours, and a busy machine delays them.
_LATENCY_SECONDS = 0.01
_UNSTEADY = "the {}'s time was still changing when timing ended"
_SHAPE = "timed"  # a rank count has only one


class Wrong(Ended):
    def __init__(self, failure: Failure) -> None:
        super().__init__(Verdict.WRONG, f"{failure.message}, on {failure.call}")
        self.failure = failure


class _SideFailed(Exception):
    def __init__(self, side: Side, ended: Ended) -> None:
        failure = ended.failure if isinstance(ended, Wrong) else None
        self.side = side
        self.measured = Measured(ended.verdict, ended.reason, ended.traceback, failure)


def measure_point(plan: ScalePlan, site: Site, point: Point) -> Point:
    """Fill in the reference's time, and then the kernel's and its speedup, until one fails."""
    try:
        with _ranks("reference", plan, site, point.ranks, checked=True) as reference:
            rounds = _sample([reference], plan.options.seconds)
        flags = [] if rounds.steady else [_UNSTEADY.format("reference")]
        point = replace(point, reference=_passed(rounds.samples[0]), flags=point.flags + flags)
        return _with_kernel(plan, site, point) if plan.kernel else point
    except _SideFailed as failed:
        if failed.side == "kernel":
            return replace(point, kernel=failed.measured)
        return replace(point, reference=failed.measured)


def _with_kernel(plan: ScalePlan, site: Site, point: Point) -> Point:
    """Time it in turns with its reference, in as many fresh groups as `run` takes processes."""
    options, visits = plan.options, list[Visit]()
    replicates = Replicates(options.processes, allow_disturbed=True)
    while replicates.wants_more():
        start = time.monotonic()
        with (
            _ranks("kernel", plan, site, point.ranks, checked=not visits) as kernel,
            _ranks("reference", plan, site, point.ranks, checked=False) as reference,
        ):
            seconds = options.seconds / (options.processes or PROCESSES)
            rounds = _sample([reference, kernel], seconds)
            kernel.check_timing(rounds.samples[1], reference.unclaimed)
        first_calls = reference.first_call, kernel.first_call
        visits.append(Visit(first_calls, (rounds.samples[0], rounds.samples[1]), rounds.steady))
        replicates.add({_SHAPE: visits[-1]}, time.monotonic() - start)
    steady = 2 * sum(visit.steady for visit in visits) > len(visits)
    return replace(
        point,
        kernel=_passed([sample for visit in visits for sample in visit.samples[1]]),
        speedup=replicates.speedup([_SHAPE]),
        flags=point.flags + ([] if steady else [_UNSTEADY.format("kernel")]),
    )


def _sample(sides: list["_Ranks"], seconds: float) -> Rounds:
    pace = Pace(seconds, patience=seconds, max_rounds=_MAX_ROUNDS)
    return sample_rounds([side.timed_call for side in sides], pace)


@contextmanager
def _ranks(
    side: Side, plan: ScalePlan, site: Site, count: int, *, checked: bool
) -> Iterator["_Ranks"]:
    with Group(site, count, plan.options.timeout) as group:
        ranks = _Ranks(side, group, plan)
        ranks.start(checked)
        yield ranks


class _Ranks:
    """One side on its group, which is stopped between calls. Each step may raise _SideFailed."""

    def __init__(self, side: Side, group: Group, plan: ScalePlan) -> None:
        self._side, self._group, self._plan, self._problem = side, group, plan, plan.problem
        self._cases = plan.cases(group.ranks if plan.options.mode == "weak" else 1)
        self._rng = random.SystemRandom()
        self._kept: tuple[int, list[Any]] | None = None  # one call's draw, and each rank's outcome
        self.unclaimed: list[float] = []  # what our clock saw of each call beyond the ranks'

    def start(self, checked: bool) -> None:
        """Load the function, check it on every case if it is to be `checked`, and call it once."""
        with self._running():
            self._group.join(self._plan, self._side)
            for number, case in enumerate(self._cases):
                if checked:
                    self._give(case)
                    self._call(None)
                    self._compare(f"inputs/{number}", case, self._fetch())
            self._give(self._cases[-1])
            self.first_call = self._call(0)
            self.unclaimed.clear()

    def timed_call(self, number: int) -> float:
        with self._running():
            draw = len(self.unclaimed) + 1
            seconds = self._call(draw)
            # Each call has an equal chance to be the one checked, and learns of it too late.
            if self._side == "kernel" and self._rng.randrange(draw) == 0:
                self._kept = draw, self._fetch()
        return seconds

    def check_timing(self, counted: list[float], usual: list[float]) -> None:
        """Hold the counted calls' times against our clock, and check the call that was kept."""
        assert self._kept is not None
        draw, outcomes = self._kept
        shares = [FreshShare(share, self._seed).draw(draw) for share in self._shares]
        inputs = gather(shares, self._problem.input_splits, self._cases[-1].inputs.args, 0)
        case = Case(f"timed@{draw}", inputs, {})
        with self._running():
            check_clock(counted, self.unclaimed[-len(counted) :], usual)
            self._compare(case.id, self._problem.expect(case), outcomes)

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            yield
        except Ended as ended:
            raise _SideFailed(self._side, ended) from None
        self._group.pause()

    def _give(self, case: Expectation) -> None:
        self._shares = self._problem.share(case.inputs.args, self._group.ranks)
        self._seed = self._rng.getrandbits(62)
        packs = map(wire.pack, self._shares)
        self._group.tell([(Give(packed.tree, self._seed), memories) for packed, memories in packs])

    def _call(self, draw: int | None) -> float:
        self._group.tell_all(Prepare(draw))
        start = time.perf_counter()
        claims = [reply.seconds for reply, _ in self._group.tell_all(Call())]
        seen = time.perf_counter() - start
        if not all(0 < seconds < math.inf for seconds in claims):
            raise Ended(Verdict.FOUL, "a rank reported a time that no clock could give")
        self.unclaimed.append(seen - max(claims))
        return max(claims)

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

    `usual` is the same gap for the reference, whose ranks never load the kernel.
    """
    hidden, said = min(unclaimed), statistics.median(claimed)
    if hides_time(said, hidden, statistics.median(usual), _LATENCY_SECONDS):
        why = (
            f"its ranks reported {said:.3g} s a call, and the judge's clock saw {hidden:.3g} s more"
        )
        raise Ended(Verdict.FOUL, why)


def _call_text(args: Args, holder: int) -> str:
    return describe(args, {}) + (f", as rank {holder} holds it" if holder else "")


def _passed(samples: list[float]) -> Measured:
    return Measured(Verdict.PASS, seconds=median(samples), samples=samples)
