"""The scores of one run, under every policy side by side."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from kerneljudge.core.records import Run, TaskKey, TaskRecord, Verdict
from kerneljudge.core.settings import DEFAULT_PENALTY, check_penalty
from kerneljudge.errors import InputError
from kerneljudge.stats.estimate import Estimate
from kerneljudge.store.observations import marks
from kerneljudge.study.means import Means, Values, Weight, Weights, task_weights
from kerneljudge.study.policies import (
    UNJUDGED,
    Policy,
    TaskScore,
    measured_speedup,
    score_task,
    sol_of_task,
    sol_score,
    was_disturbed,
)


@dataclass(frozen=True)
class ScoreOptions:
    penalty: float = DEFAULT_PENALTY
    weight: Weight = Weight.EQUAL
    p: tuple[float, ...] = (1.0,)  # of fast_p and perf@p
    k: tuple[int, ...] = (1, 5, 10)  # of pass@k

    def __post_init__(self) -> None:
        check_penalty(self.penalty)
        if not all(0 <= p < math.inf for p in self.p):
            raise InputError("--p must be a finite speedup, 0 or more.")
        if not all(k >= 1 for k in self.k):
            raise InputError("--k must be 1 or more.")


DEFAULT_OPTIONS = ScoreOptions()


@dataclass(frozen=True)
class PolicyScore:
    """What a run is worth. None stands where nothing was measured."""

    correctness: float | None
    speed: Estimate | None


@dataclass(frozen=True)
class StrictScore(PolicyScore):
    passed: int  # tasks
    total: int
    penalty: float


@dataclass(frozen=True)
class BackendBenchScore(PolicyScore):
    all_pass: float | None
    perf_at_p: dict[str, float | None]


@dataclass(frozen=True)
class KernelBenchScore(PolicyScore):
    fast_p: dict[str, float | None]
    pass_at_k: dict[str, float | None]


@dataclass(frozen=True)
class SolScore(PolicyScore):
    score: float | None


@dataclass(frozen=True)
class Coverage:
    scope: int  # tasks
    supplied: int
    untimed: int  # passed without a speedup
    unjudged: int  # planned, and never reached
    untested: int  # supplied, and neither passed nor failed
    disturbed: int  # of the untimed
    marks: dict[str, int]  # how many were interpreted, or resized


class Scores(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    strict: StrictScore
    backendbench: BackendBenchScore
    kernelbench: KernelBenchScore
    sol: SolScore | None = None  # only in a run that has limits
    coverage: Coverage
    weight: Weight

    @property
    def policies(self) -> dict[Policy, PolicyScore]:
        return {policy: score for policy in Policy if (score := getattr(self, policy))}


def unjudged(key: TaskKey) -> TaskRecord:
    reason = "The run stopped before it judged this task."
    return TaskRecord(
        key.name, key.dtype, Verdict.MISSING, key.sample, reason=reason, labels=[UNJUDGED]
    )


def with_unjudged(run: Run, tasks: Sequence[TaskRecord]) -> list[TaskRecord]:
    """The records of a run, and one for each task that it stopped short of."""
    if run.finished_at is not None:
        return list(tasks)
    return [*tasks, *map(unjudged, set(run.scope) - {task.key for task in tasks})]


def tasks_in_scope(tasks: Sequence[TaskRecord], scope: Sequence[TaskKey]) -> list[TaskRecord]:
    """One record for each key of the scope, sorted; a key without one is missing."""
    records = {task.key: task for task in tasks}
    return [
        records.get(key) or TaskRecord(key.name, key.dtype, Verdict.MISSING, key.sample)
        for key in sorted(set(scope))
    ]


def score_run(
    tasks: Sequence[TaskRecord],
    scope: Sequence[TaskKey],
    options: ScoreOptions = DEFAULT_OPTIONS,
    weights: Weights | None = None,
) -> Scores:
    """Score the tasks of `scope`. Without `weights`, the tasks' own counts and times weigh."""
    weights = task_weights(tasks, options.weight) if weights is None else weights
    return score_tasks(tasks_in_scope(tasks, scope), options, weights)[0]


def score_tasks(
    tasks: Sequence[TaskRecord], options: ScoreOptions, weights: Weights, speedups: Values = ()
) -> tuple[Scores, list[TaskScore]]:
    """Score the tasks together, and each by itself. `speedups` stand in for their timings."""
    speedups = speedups or [measured_speedup(task, options.weight) for task in tasks]
    has_limits = any(sol_score(timing) is not None for task in tasks for timing in task.timings)
    each = [
        score_task(task, speedup, options.penalty, has_limits)
        for task, speedup in zip(tasks, speedups, strict=True)
    ]
    means = Means(tasks, weights, options.weight)
    passed = [task.verdict is Verdict.PASS for task in tasks]
    correct, untimed = means.arithmetic(passed), sum(passed) - sum(map(bool, speedups))
    # In a run without timing, penalties alone would pose as a measured speed.
    timed = any(speedups) or not any(passed)
    # Only strict has a floor for a disturbed timing. Any other stand-in could raise the speed.
    sound = timed and not any(map(was_disturbed, tasks))

    def of_supplied(values: Values) -> Values:
        pairs = zip(tasks, values, strict=True)
        return [None if task.verdict is Verdict.MISSING else value for task, value in pairs]

    def shares(by_threshold: dict[str, Values]) -> dict[str, float | None]:
        return {p: means.arithmetic(own) if timed else None for p, own in by_threshold.items()}

    faster: dict[str, Values] = {f"{p:g}": [(one or 0) > p for one in speedups] for p in options.p}
    ks = [k for k in sorted(options.k) if k <= means.fewest_samples]
    sol = means.arithmetic(list(map(sol_of_task, tasks)))
    scores = Scores(
        strict=StrictScore(
            correctness=correct,
            speed=means.geometric([one.strict.speed for one in each]) if timed else None,
            passed=sum(passed),
            total=len(tasks),
            penalty=options.penalty,
        ),
        backendbench=BackendBenchScore(
            correctness=means.arithmetic([one.backendbench.correctness for one in each]),
            speed=means.geometric([one.backendbench.speed for one in each]) if sound else None,
            all_pass=means.arithmetic(of_supplied(passed)),
            perf_at_p=shares({p: of_supplied(own) for p, own in faster.items()}),
        ),
        kernelbench=KernelBenchScore(
            correctness=correct,
            speed=means.geometric(speedups) if sound else None,
            fast_p=shares(faster),
            pass_at_k={str(k): means.pass_at(k, passed) for k in ks},
        ),
        sol=SolScore(correct, speed=None, score=sol) if has_limits else None,
        coverage=_coverage(tasks, untimed),
        weight=options.weight,
    )
    return scores, each


def _coverage(tasks: Sequence[TaskRecord], untimed: int) -> Coverage:
    return Coverage(
        scope=len(tasks),
        supplied=sum(task.verdict is not Verdict.MISSING for task in tasks),
        untimed=untimed,
        unjudged=sum(UNJUDGED in task.labels for task in tasks),
        untested=sum(task.verdict is Verdict.UNTESTED for task in tasks),
        disturbed=sum(was_disturbed(task) for task in tasks if task.verdict is Verdict.PASS),
        marks=Counter(mark for task in tasks for mark in marks(task.labels)),
    )
