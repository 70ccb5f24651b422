"""Timing a kernel that has passed, and checking that its timed calls were right too."""

import math
import statistics
from dataclasses import replace

from kerneljudge.judge.correctness import Tally
from kerneljudge.judge.fresh import DRAWS, FreshInputs
from kerneljudge.judge.messages import Raised, Timed
from kerneljudge.judge.remote import Ended, Worker
from kerneljudge.judge.subjects import Subject
from kerneljudge.store.records import CaseTiming, Verdict
from kerneljudge.suites.case import Case, Dice
from kerneljudge.timing.paired import Side
from kerneljudge.timing.ratio import Speedup, mean_speedup, paired_speedup
from kerneljudge.timing.scope import scope_warnings
from kerneljudge.timing.stopping import NarrowRatio


def time_cases(worker: Worker, subject: Subject, tally: Tally, seed: int) -> list[CaseTiming]:
    timings = []
    for case in subject.timing_cases():
        try:
            timing = _time_case(worker, subject, tally, case, values_seed(seed, case))
        except Ended as ended:
            tally.end(case, ended)
        if tally.verdict != Verdict.PASS:
            return []
        timings += [timing] if timing else []
    return timings


def overall_speedup(timings: list[CaseTiming]) -> Speedup | None:
    samples = [(t.baseline.samples, t.candidate.samples) for t in timings if not t.overhead]
    return mean_speedup(samples) if samples else None


def values_seed(seed: int, case: Case) -> int:
    return Dice(seed, case.id).python.getrandbits(63)


def timed_case(case: Case, seed: int, draw: int) -> Case:
    """The case as one timed call saw it."""
    args, kwargs = FreshInputs((case.args, case.kwargs), seed).draw(draw)
    about = ", ".join(filter(None, (case.about, "while timed")))
    return replace(case, id=f"{case.id}@{draw}", args=args, kwargs=kwargs, about=about)


def _time_case(
    worker: Worker, subject: Subject, tally: Tally, case: Case, seed: int
) -> CaseTiming | None:
    if not (expectation := subject.expect(timed_case(case, seed, 0))):
        return None
    reply = worker.time(case, seed)
    if isinstance(reply, Raised):
        tally.judge(case, expectation, reply)
        return None
    timed, answer = reply
    _check_plausible(timed)
    seen = timed_case(case, seed, timed.draw)
    if not (expectation := subject.expect(seen)):
        return None
    tally.judge(seen, expectation, answer)
    scopes = dict(zip(("The baseline", "The kernel"), timed.scopes, strict=True))
    subject.notes += [f"On {case.call}: {warning}" for warning in scope_warnings(scopes)[:1]]
    before, after = timed.samples
    return CaseTiming(
        case.call,
        Side(timed.first_calls[0], 1, before),
        Side(timed.first_calls[1], 1, after),
        statistics.median(before),
        statistics.median(after),
        paired_speedup(before, after),
        case.count,
        subject.is_overhead(case),
    )


def _check_plausible(timed: Timed) -> None:
    before, after = timed.samples
    complete = len(before) == len(after) >= NarrowRatio.min_rounds and 0 <= timed.draw < DRAWS
    if not complete or not all(0 < t < math.inf for t in (*before, *after, *timed.first_calls)):
        raise Ended(Verdict.FOUL, "its worker reported times that no clock could give")
