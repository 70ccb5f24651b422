"""One worker's timing of a kernel, and the checks that its timed calls were honest and right."""

import math
import secrets
from dataclasses import replace

from kerneljudge.core.case import Case
from kerneljudge.core.records import Verdict
from kerneljudge.inputs.fresh import seed_of_draws, timed_case, unseen_draws, values_seed
from kerneljudge.judge.guards import probes
from kerneljudge.judge.guards.speed_limit import Work, least_work, machine_rates
from kerneljudge.judge.runner import Reply
from kerneljudge.judge.speed.second_clock import cross_check
from kerneljudge.judge.speed.shapes import Shapes
from kerneljudge.judge.speed.turns import time_case
from kerneljudge.judge.trial import Trial
from kerneljudge.process.child import Ended
from kerneljudge.timing.replicates import Replicates, Visit, Visits
from kerneljudge.timing.stopping import Pace

# A later process that favours the kernel by this much more than any that was examined is examined.
_SUSPICIOUS = math.log(1.25)


class Visitor:
    """Visits each shape in one worker after another. A fault is left in the trial's tally."""

    def __init__(self, shapes: Shapes, replicates: Replicates) -> None:
        self._shapes, self._replicates = shapes, replicates
        self._examined: dict[str, float] = {}  # each shape's best log speedup that was believed
        self.described: dict[str, tuple[str, int]] = {}  # its call, and its count in the trace
        self.overhead: Visits = {}  # these get one process, and are left out of the speedup

    def first(self, trial: Trial) -> Visits:
        """In the worker that passed the cases. Every shape is checked, and the best examined."""
        visits: Visits = {}
        best: tuple[Case, Visit] | None = None
        for case in self._shapes:
            with trial.blaming(case):
                if visit := self._first_visit(trial, case, retries=not _has_disturbed(visits)):
                    self.described[case.id] = case.call, case.count
                    (self.overhead if trial.problem.is_overhead(case) else visits)[case.id] = visit
                    if not best or self._favour(case, visit) > self._favour(*best):
                        best = case, visit
            if not trial.passing:
                return {}
        if best and trial.guarded:
            with trial.blaming(best[0]):
                self._examine(trial, *best)
                if trial.passing and trial.steps is not None:
                    trial.steps = probes.profile(trial, best[0])
                if trial.passing:
                    probes.check_delegation(trial)
        self._shapes.keep(set(visits))
        self._examined = {shape: visit.log_speedup for shape, visit in visits.items()}
        return visits

    def later(self, trial: Trial) -> Visits:
        """In a fresh worker. One shape is checked, which it cannot foresee, and any that leaps."""
        visits: Visits = {}
        checked = secrets.choice(list(self._examined))
        for case in self._shapes:
            with trial.blaming(case):
                visit, kept = self._visit(trial, case, unseen_draws(), first=False, retries=True)
                visits[case.id] = visit
                if visit.is_disturbed and not self._replicates.allows_disturbed:
                    break
                leaps = visit.log_speedup > self._examined[case.id] + _SUSPICIOUS
                if trial.guarded and (leaps or case.id == checked):
                    self._check(trial, case, visit, kept, counted=True)
                if trial.guarded and leaps and trial.passing:
                    self._examine(trial, case, visit)
                    self._examined[case.id] = visit.log_speedup
                if trial.guarded and trial.passing and len(visits) == len(self._examined):
                    probes.check_delegation(trial)
            if not trial.passing:
                break
        return visits

    def _favour(self, case: Case, visit: Visit) -> tuple[bool, float]:
        return case.id not in self.overhead, visit.log_speedup

    def _first_visit(self, trial: Trial, case: Case, retries: bool) -> Visit | None:
        """None if the reference refuses the case."""
        draw = unseen_draws()
        if not trial.problem.expect(timed_case(case, _values_seed(trial, case), draw)):
            return None
        visit, kept = self._visit(trial, case, draw, first=True, retries=retries)
        return visit if self._check(trial, case, visit, kept, counted=False) else None

    def _visit(
        self, trial: Trial, case: Case, draw: int, *, first: bool, retries: bool
    ) -> tuple[Visit, list[tuple[int, Reply]]]:
        """A brief disturbance costs one more try, and not the whole process."""
        pace = self._replicates.pace(case.id, self._shapes.brevity)
        visit, kept = _time(trial, case, pace, draw, first)
        if retries and visit.is_disturbed and not self._replicates.allows_disturbed:
            again, kept = _time(trial, case, pace, unseen_draws(), first)
            # The first try has warmed this process up, which says nothing of the next one.
            settled = max(visit.settled_after, again.settled_after)
            visit = replace(again, first_calls=visit.first_calls, settled_after=settled)
        return visit, kept

    def _check(
        self, trial: Trial, case: Case, visit: Visit, kept: list[tuple[int, Reply]], counted: bool
    ) -> bool:
        """Judge the calls that were kept. False if the reference refuses all of their values."""
        judged, work = False, None
        floored = trial.guarded and visit.log_speedup > 0 and not trial.problem.is_overhead(case)
        for draw, answer in kept:
            seen = timed_case(case, _values_seed(trial, case), draw)
            if trial.passing and (expectation := trial.problem.expect(seen)):
                again = counted or judged
                (trial.tally.verify if again else trial.tally.judge)(seen, expectation, answer)
                judged = True
                if floored:  # without a gain, PyTorch has just shown that the machine can do it
                    operations = trial.problem.least_operations(expectation.reference)
                    work = least_work(expectation.reference, operations)
                del expectation  # the next may need its memory
            del seen
        if work and trial.passing:
            _check_floor(trial, visit, work)
        return judged

    def _examine(self, trial: Trial, case: Case, visit: Visit) -> None:
        probes.probe(trial, case)
        if trial.passing and case.id not in self.overhead:
            cross_check(trial, case, visit)


def _has_disturbed(visits: Visits) -> bool:
    return any(visit.is_disturbed for visit in visits.values())


def _values_seed(trial: Trial, case: Case) -> int:
    assert trial.settings.seed is not None
    return values_seed(trial.settings.seed, case)


def _time(
    trial: Trial, case: Case, pace: Pace, draw: int, first: bool
) -> tuple[Visit, list[tuple[int, Reply]]]:
    seed = seed_of_draws(_values_seed(trial, case), draw)
    visit, kept = time_case(trial, case, pace, seed, first)
    return visit, [(draw + offset, answer) for offset, answer in kept]


def _check_floor(trial: Trial, visit: Visit, work: Work) -> None:
    least = work.least_seconds(machine_rates(trial.settings.device))
    if (seconds := visit.seconds[1]) < least:
        raise Ended(
            Verdict.FOUL,
            f"its time of {seconds * 1e6:.3g} µs is below the "
            f"{least * 1e6:.3g} µs in which this machine could at best write {work.bytes:,} bytes"
            + (f" and do {work.operations:,} operations" if work.operations else ""),
        )
