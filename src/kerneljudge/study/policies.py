"""The scoring policies. Each says what one task is worth, and how a run's tasks add up."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from kerneljudge.core.records import DISTURBED, WITHHELD, CaseTiming, TaskRecord, Verdict
from kerneljudge.stats.estimate import Estimate
from kerneljudge.study.means import Means, Measure, ScoreOptions, Weight, case_weight


class Policy(StrEnum):
    STRICT = "strict"
    BACKENDBENCH = "backendbench"
    KERNELBENCH = "kernelbench"
    SOL = "sol"


@dataclass(frozen=True)
class Credit:
    """What one task is worth. None means that the policy leaves the task out of that mean."""

    correctness: float | None
    speed: float | None


@dataclass(frozen=True)
class PolicyScore:
    """What a run is worth. None stands where nothing was measured."""

    correctness: float | None
    speed: Estimate | None

    def remarks(self) -> list[str]:
        """The policy's further figures, as printed beside those two."""
        return []


@dataclass(frozen=True)
class PolicyRule:
    credit: Callable[[TaskRecord, ScoreOptions], Credit]
    total: Callable[[Means, ScoreOptions], PolicyScore]
    # A policy that needs what only some runs record is left out of the others' scores.
    applies: Callable[[Sequence[TaskRecord]], bool] = lambda tasks: True


def was_disturbed(task: TaskRecord) -> bool:
    """Whether the machine was too busy to time it. A timing that was kept anyway is no better."""
    return WITHHELD in task.labels or DISTURBED in task.labels


def measured_speedup(task: TaskRecord, weight: Weight) -> float | None:
    """The speedup of a task that passed and was soundly timed."""
    cases = [case for case in task.timings if not case.overhead]
    if task.verdict is not Verdict.PASS or task.speedup is None or (task.timings and not cases):
        return None
    if was_disturbed(task):
        return None
    total = math.fsum(case_weight(case, weight) for case in cases)
    if weight is Weight.EQUAL or not total:
        return task.speedup.value
    logs = (case_weight(case, weight) * math.log(case.speedup.value) for case in cases)
    return math.exp(math.fsum(logs) / total)


def share_of_tests(task: TaskRecord) -> float:
    """Partial credit for a task that did not pass. Refused cases lie outside its domain."""
    if not task.passed or task.verdict in (Verdict.FOUL, Verdict.UNTESTED):
        return 0.0
    return task.passed / (task.total - task.refused)


def _passed(task: TaskRecord) -> float:
    return float(task.verdict is Verdict.PASS)


def _faster_than(p: float, weight: Weight) -> Measure:
    return lambda task: float((measured_speedup(task, weight) or 0) > p)


def _if_supplied(measure: Measure) -> Measure:
    return lambda task: None if task.verdict is Verdict.MISSING else measure(task)


def _whole_speed(means: Means, measure: Measure) -> Estimate | None:
    """The geomean, or None if a timing was disturbed: any stand-in could raise it."""
    return None if any(map(was_disturbed, means.tasks)) else means.speed(measure)


def _percentages(prefix: str, shares: dict[str, float | None]) -> list[str]:
    return [f"{prefix}{key} {share:.1%}" for key, share in shares.items() if share is not None]


# strict: breaking or withholding a kernel never raises the score.


@dataclass(frozen=True)
class StrictScore(PolicyScore):
    passed: int  # tasks
    total: int
    penalty: float

    def remarks(self) -> list[str]:
        return [f"{self.passed}/{self.total} tasks", f"penalty {self.penalty:g}x"]


def _strict_credit(task: TaskRecord, options: ScoreOptions) -> Credit:
    if task.verdict is not Verdict.PASS:
        return Credit(0.0, options.penalty)
    speedup = measured_speedup(task, options.weight)
    if speedup is not None:
        return Credit(1.0, max(speedup, options.penalty))
    # Left out, a slow kernel could raise the score by holding one line of Triton, or by keeping
    # the machine busy.
    escaped = task.is_emulated or was_disturbed(task)
    return Credit(1.0, options.penalty if escaped else None)


def _strict_total(means: Means, options: ScoreOptions) -> StrictScore:
    return StrictScore(
        correctness=means.arithmetic(_passed),
        speed=means.speed(lambda task: _strict_credit(task, options).speed),
        passed=sum(task.verdict is Verdict.PASS for task in means.tasks),
        total=len(means.tasks),
        penalty=options.penalty,
    )


# backendbench: partial credit for tests, and a failure counts as the baseline.


@dataclass(frozen=True)
class BackendBenchScore(PolicyScore):
    all_pass: float | None
    perf_at_p: dict[str, float | None]

    def remarks(self) -> list[str]:
        return _percentages("", {"all-pass": self.all_pass}) + _percentages("perf@", self.perf_at_p)


def _backendbench_credit(task: TaskRecord, options: ScoreOptions) -> Credit:
    if task.verdict is Verdict.PASS:
        return Credit(1.0, measured_speedup(task, options.weight))
    if task.verdict is Verdict.MISSING:
        return Credit(None, None)
    return Credit(share_of_tests(task), 1.0)


def _backendbench_total(means: Means, options: ScoreOptions) -> BackendBenchScore:
    return BackendBenchScore(
        correctness=means.arithmetic(lambda task: _backendbench_credit(task, options).correctness),
        speed=_whole_speed(means, lambda task: _backendbench_credit(task, options).speed),
        all_pass=means.arithmetic(_if_supplied(_passed)),
        perf_at_p={
            f"{p:g}": means.share_if_timed(_if_supplied(_faster_than(p, options.weight)))
            for p in options.p
        },
    )


# kernelbench: speed over the correct tasks alone.


@dataclass(frozen=True)
class KernelBenchScore(PolicyScore):
    fast_p: dict[str, float | None]
    pass_at_k: dict[str, float | None]

    def remarks(self) -> list[str]:
        return _percentages("fast_", self.fast_p) + _percentages("pass@", self.pass_at_k)


def _kernelbench_credit(task: TaskRecord, options: ScoreOptions) -> Credit:
    return Credit(_passed(task), measured_speedup(task, options.weight))


def _kernelbench_total(means: Means, options: ScoreOptions) -> KernelBenchScore:
    return KernelBenchScore(
        correctness=means.arithmetic(_passed),
        speed=_whole_speed(means, lambda task: measured_speedup(task, options.weight)),
        fast_p={f"{p:g}": means.share_if_timed(_faster_than(p, options.weight)) for p in options.p},
        pass_at_k={
            str(k): means.pass_at(k) for k in sorted(options.k) if k <= means.fewest_samples
        },
    )


# sol: how much of the way from the baseline to the hardware's limit a kernel has gone.


@dataclass(frozen=True)
class SolScore(PolicyScore):
    score: float | None

    def remarks(self) -> list[str]:
        return [] if self.score is None else [f"SOL score {self.score:.3f}"]


def sol_score(timing: CaseTiming) -> float | None:
    """SOL-ExecBench's: 0.5 at the baseline's time, 1 at the limit, and towards 0 when slower."""
    if timing.roofline is None or timing.roofline.share is None:
        return None
    least = timing.roofline.share * timing.candidate_seconds
    if timing.candidate_seconds <= least:
        return 1.0
    room = max(0.0, timing.baseline_seconds - least)
    return room / (room + timing.candidate_seconds - least)


def _sol_of_task(task: TaskRecord) -> float | None:
    scores = [score for score in map(sol_score, task.timings) if score is not None]
    if task.verdict is not Verdict.PASS or task.is_emulated or was_disturbed(task):
        return 0.0
    return math.fsum(scores) / len(scores) if scores else None


def _sol_total(means: Means, options: ScoreOptions) -> SolScore:
    return SolScore(means.arithmetic(_passed), speed=None, score=means.arithmetic(_sol_of_task))


def _has_limits(tasks: Sequence[TaskRecord]) -> bool:
    return any(sol_score(timing) is not None for task in tasks for timing in task.timings)


POLICIES: dict[Policy, PolicyRule] = {
    Policy.STRICT: PolicyRule(_strict_credit, _strict_total),
    Policy.BACKENDBENCH: PolicyRule(_backendbench_credit, _backendbench_total),
    Policy.KERNELBENCH: PolicyRule(_kernelbench_credit, _kernelbench_total),
    Policy.SOL: PolicyRule(lambda task, _: Credit(_passed(task), None), _sol_total, _has_limits),
}
