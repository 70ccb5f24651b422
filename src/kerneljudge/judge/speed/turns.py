"""Two workers take turns: the kernel's, and the baseline's, in which the kernel was never loaded.

The one that waits is stopped, since idle thread pools spin. So nothing that a kernel does to its
own process can slow its baseline.
"""

import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import psutil

from kerneljudge.core.case import Case
from kerneljudge.core.records import Verdict
from kerneljudge.errors import JudgeError, KernelRefused
from kerneljudge.inputs.fresh import DRAWS
from kerneljudge.judge.remote import Worker
from kerneljudge.judge.runner import Reply
from kerneljudge.judge.trial import Trial
from kerneljudge.process.child import Ended
from kerneljudge.runtimes.foreign import ForeignRuntime
from kerneljudge.timing.disturbance import Disturbance, Waits
from kerneljudge.timing.paired import Rounds, sample_rounds
from kerneljudge.timing.replicates import Visit
from kerneljudge.timing.scope import Scope, scope_warnings
from kerneljudge.timing.stopping import Pace
from kerneljudge.worker import messages as m

# Long enough for a resumed process to warm up, and short beside the machine's spells.
_TURN_CALLS, _TURN_SECONDS = 16, 0.001
_MOST_ROUNDS = DRAWS // _TURN_CALLS - 2  # so that no two calls get the same values
_SCOPE_CALLS = 8  # at most, in `Finish`


class Side:
    """An arm of the sampler, whose calls are made in a worker."""

    def __init__(
        self, trial: Trial, case: Case, is_baseline: bool, core: int | None = None
    ) -> None:
        self._trial, self._case, self._is_baseline = trial, case, is_baseline
        self._turn = m.Turn(_TURN_CALLS, _TURN_SECONDS, core)
        self.first_call = 0.0
        self.turns: list[Waits] = []
        self.scope = Scope()
        self.kept: list[tuple[int, Reply]] = []  # the kernel's calls to check, with their draws

    def stage(self, seed: int, threads: int | None = None) -> None:
        problem = self._trial.problem
        own = self._is_baseline and problem.task.against is None
        runtimes = problem.runtime, self._trial.baseline_runtime
        idle = any(isinstance(runtime, ForeignRuntime) for runtime in runtimes)
        request = partial(m.Stage, seed=seed, baseline=own, threads=threads, idle=idle)
        with self._worker() as worker:
            start = time.perf_counter()
            sampled = worker.ask_about(self._case, request, m.Sampled)
            _check_samples(sampled, 1, time.perf_counter() - start)
        self.first_call, self.turns = sampled.samples[0], [sampled.waits]

    def take(self, turn: m.Turn) -> tuple[list[float], float]:
        """The seconds of each call by the worker's clock, and of the whole turn by ours."""
        with self._worker() as worker:
            start = time.perf_counter()
            sampled = worker.ask(turn, m.Sampled, longer=self.first_call)
            seconds = time.perf_counter() - start
            _check_samples(sampled, turn.calls, seconds)
        self.turns.append(sampled.waits)
        return sampled.samples, seconds

    def __call__(self, number: int) -> float:
        """The time of one call, from the later half of a turn."""
        samples, _ = self.take(self._turn)
        return statistics.median_low(samples[len(samples) // 2 :])

    def finish(self, first: bool = False, checked: bool = False) -> None:
        request = m.Finish(first, returns=checked and not self._is_baseline)
        due = (2 if first and self._trial.guarded else 1) if request.returns else 0
        with self._worker() as worker:
            timed = worker.ask(request, m.Timed, longer=_SCOPE_CALLS * self.first_call)
            if len(timed.draws) != due or not all(0 <= draw < DRAWS for draw in timed.draws):
                raise Ended(Verdict.FOUL, "its worker's report of the timed calls is incomplete")
            self.scope, self.kept = timed.scope, [(draw, worker.answer()) for draw in timed.draws]

    @contextmanager
    def _worker(self) -> Iterator[Worker]:
        """For one request, after which it is paused."""
        try:
            worker = self._trial.baseline if self._is_baseline else self._trial.worker
            yield worker
        except Ended as ended:
            if not self._is_baseline:
                raise
            why = f"fails on {self._case.call}: {ended.reason}"
            if self._trial.problem.task.against:
                raise KernelRefused(f"The earlier version (--against) {why}") from None
            raise JudgeError(f"the baseline {why}") from None
        worker.pause()


def time_case(
    trial: Trial, case: Case, pace: Pace, seed: int, first: bool
) -> tuple[Visit, list[tuple[int, Reply]]]:
    """The timing, and the kernel's calls that were kept for checking, each with its draw."""
    core = _own_core() if trial.settings.device == "cpu" else None
    baseline, kernel = sides = [
        Side(trial, case, is_baseline, core) for is_baseline in (True, False)
    ]
    pace = replace(pace, max_rounds=_MOST_ROUNDS)
    # Where memory holds one side only, they follow each other.
    groups = [sides] if trial.problem.two_workers_fit() else [[baseline], [kernel]]
    rounds: list[Rounds] = []
    felt: list[Disturbance] = []
    trial.worker.pause()
    for group in groups:
        for side in group:
            side.stage(seed)
        rounds.append(sample_rounds(group, pace))
        felt += _disturbances(group, rounds[-1])
        for side in group:
            side.finish(first, checked=True)
    for warning in scope_warnings({"the baseline": baseline.scope, "the kernel": kernel.scope})[:1]:
        trial.problem.remark(None, f"On {case.call}: {warning}")
    before, after = rounds[0].samples[0], rounds[-1].samples[-1]
    count = min(len(before), len(after))
    visit = Visit(
        first_calls=(baseline.first_call, kernel.first_call),
        samples=(before[-count:], after[-count:]),
        steady=all(one.steady for one in rounds),
        settled_after=max(one.settled_after for one in rounds),
        disturbance=max(felt, key=lambda one: (one.cause(count) is not None, one.waiting)),
    )
    return visit, kernel.kept


def _own_core() -> int | None:
    """One that is free for a worker while the judge waits."""
    return psutil.Process().cpu_num() if sys.platform == "linux" else None


def _disturbances(sides: list[Side], rounds: Rounds) -> list[Disturbance]:
    """Each side's, in the rounds that count."""
    machine, count = rounds.disturbance, len(rounds.samples[0])
    if machine.others is not None:
        worked = sum(side.turns[-1].cpu_clock - side.turns[0].cpu_clock for side in sides)
        machine = replace(machine, others=max(0.0, machine.others - worked / rounds.seconds))
    return [machine.felt_in(side.turns[-count:]) for side in sides]


def _check_samples(sampled: m.Sampled, most: int, seconds: float) -> None:
    """`seconds` is how long the judge waited for them."""
    samples = sampled.samples
    positive = all(one > 0 for one in (*samples, sampled.waits.seconds))
    if not (positive and 1 <= len(samples) <= most and sum(samples) <= seconds * 1.01):
        raise Ended(Verdict.FOUL, "its worker reported times that no clock could give")
