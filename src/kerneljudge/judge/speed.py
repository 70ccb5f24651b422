"""Timing a kernel that has passed, and checking that its timed calls were right too."""

import statistics
import time
from functools import partial

from kerneljudge.core.case import Case
from kerneljudge.core.fresh import DRAWS, seed_of_draws, timed_case, unseen_draws, values_seed
from kerneljudge.core.records import CaseTiming, Verdict
from kerneljudge.judge.crosschecks import check_samples, cross_check
from kerneljudge.judge.guards import probe
from kerneljudge.judge.speed_limit import least_work, machine_rates
from kerneljudge.judge.trial import Trial
from kerneljudge.numerics.calls import Outcome
from kerneljudge.process.child import Ended
from kerneljudge.timing.paired import Side
from kerneljudge.timing.ratio import Speedup, mean_speedup, paired_speedup
from kerneljudge.timing.scope import scope_warnings
from kerneljudge.timing.stopping import NarrowRatio
from kerneljudge.worker.messages import Time, Timed


def time_cases(trial: Trial) -> tuple[list[CaseTiming], Case | None]:
    """The timings, and the case on which the kernel did best, which is examined further."""
    timings: list[CaseTiming] = []
    best: tuple[Case, CaseTiming] | None = None
    for case in trial.problem.timing_cases():
        try:
            timing = _time_case(trial, case)
        except Ended as ended:
            trial.tally.end(case, ended)
        if not trial.passing:
            return [], None
        if timing:
            timings.append(timing)
            if not best or _favour(timing) > _favour(best[1]):
                best = case, timing
    if best and trial.guarded:
        _examine(trial, *best)
    return timings, best[0] if best else None


def overall_speedup(timings: list[CaseTiming]) -> Speedup | None:
    samples = [(t.baseline.samples, t.candidate.samples) for t in timings if not t.overhead]
    return mean_speedup(samples) if samples else None


def _favour(timing: CaseTiming) -> tuple[bool, float]:
    return not timing.overhead, timing.speedup.value


def _examine(trial: Trial, case: Case, timing: CaseTiming) -> None:
    # A clean worker would compile the baseline again, which only a gain is worth.
    gained = timing.speedup.verdict == "faster"
    try:
        probe(trial, case)
        if trial.passing and not timing.overhead and (gained or trial.settings.baseline == "aten"):
            cross_check(trial, case, timing)
    except Ended as ended:
        trial.tally.end(case, ended)


def _time_case(trial: Trial, case: Case) -> CaseTiming | None:
    assert trial.settings.seed is not None
    problem, seed, first = trial.problem, values_seed(trial.settings.seed, case), unseen_draws()
    if not problem.expect(timed_case(case, seed, first)):
        return None
    start = time.perf_counter()
    timed = trial.worker.ask_about(case, partial(Time, seed=seed_of_draws(seed, first)), Timed)
    _check_plausible(timed, time.perf_counter() - start, calls_kept=1 + trial.guarded)
    reference = None
    for draw, answer in [(first + draw, trial.worker.answer()) for draw in timed.draws]:
        seen = timed_case(case, seed, draw)
        if trial.passing and (expectation := problem.expect(seen)):
            (trial.tally.verify if reference else trial.tally.judge)(seen, expectation, answer)
            reference = expectation.reference
    if reference is None:
        return None
    timing = _timing(case, timed, problem.is_overhead(case))
    if trial.guarded and trial.passing and not timing.overhead:
        _check_floor(trial, timing, reference)
    scopes = dict(zip(("the baseline", "the kernel"), timed.scopes, strict=True))
    problem.notes += [f"On {case.call}: {warning}" for warning in scope_warnings(scopes)[:1]]
    return timing


def _timing(case: Case, timed: Timed, overhead: bool) -> CaseTiming:
    before, after = timed.samples
    return CaseTiming(
        case.call,
        Side(timed.first_calls[0], 1, before),
        Side(timed.first_calls[1], 1, after),
        statistics.median(before),
        statistics.median(after),
        paired_speedup(before, after),
        case.count,
        overhead,
    )


def _check_plausible(timed: Timed, waited: float, calls_kept: int) -> None:
    before, after = timed.samples
    rounds = max(len(before), NarrowRatio.min_rounds)
    check_samples([*before, *after, *timed.first_calls], 2 * rounds + 2, waited)
    drawn = len(timed.draws) == calls_kept and all(0 <= draw < DRAWS for draw in timed.draws)
    if len(before) != len(after) or not drawn:
        raise Ended(Verdict.FOUL, "its worker's report of the timed calls is incomplete")


def _check_floor(trial: Trial, timing: CaseTiming, reference: Outcome) -> None:
    if timing.speedup.value <= 1:  # PyTorch has just shown that the machine can do it
        return
    work = least_work(reference, trial.problem.least_operations(reference))
    least = work.least_seconds(machine_rates(trial.settings.device))
    if timing.candidate_seconds < least:
        raise Ended(
            Verdict.FOUL,
            f"its time of {timing.candidate_seconds * 1e6:.3g} µs is below the "
            f"{least * 1e6:.3g} µs in which this machine could at best write {work.bytes:,} bytes"
            + (f" and do {work.operations:,} operations" if work.operations else ""),
        )
