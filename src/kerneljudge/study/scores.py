"""The scores of one run, under the three policies side by side."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kerneljudge.errors import InputError
from kerneljudge.stats.estimate import Estimate
from kerneljudge.stats.resampling import weighted_geomean
from kerneljudge.store.records import TaskKey, TaskRecord, Verdict
from kerneljudge.study.policies import TaskScore, Weight, case_weight, score_task

_Problem = tuple[str, str]  # name and dtype; its samples share one weight
_Measure = Callable[[TaskScore], float | None]


@dataclass(frozen=True)
class ScoreOptions:
    """How to score.

    Parameters
    ----------
    penalty
        The speed that strict gives a failed or missing task, and its floor for a slow one.
    weight
        Weigh tasks equally, by trace counts, or by count times baseline time.
    p
        Thresholds of fast_p and perf@p.
    k
        Values of k for pass@k. One above the number of samples is left out.
    """

    penalty: float = 0.1
    weight: Weight = Weight.EQUAL
    p: tuple[float, ...] = (1.0,)
    k: tuple[int, ...] = (1, 5, 10)

    def __post_init__(self) -> None:
        # Above 1x, a broken kernel would be worth more than the baseline.
        if not 0 < self.penalty <= 1:
            raise InputError(f"--penalty must be above 0 and at most 1, not {self.penalty:g}.")
        if not all(0 <= p < math.inf for p in self.p):
            raise InputError("--p must be a finite speedup, 0 or more.")
        if not all(k >= 1 for k in self.k):
            raise InputError("--k must be 1 or more.")


@dataclass(frozen=True)
class StrictScore:
    correctness: float | None
    speed: Estimate | None
    passed: int  # tasks
    total: int
    penalty: float


@dataclass(frozen=True)
class BackendBenchScore:
    correctness: float | None
    speed: Estimate | None
    all_pass: float | None
    perf_at_p: dict[str, float | None]


@dataclass(frozen=True)
class KernelBenchScore:
    correctness: float | None
    speed: Estimate | None
    fast_p: dict[str, float | None]
    pass_at_k: dict[str, float | None]


@dataclass(frozen=True)
class Coverage:
    scope: int  # tasks
    supplied: int
    untimed: int  # passed without a speedup


@dataclass(frozen=True)
class Scores:
    """None stands where nothing was measured."""

    strict: StrictScore
    backendbench: BackendBenchScore
    kernelbench: KernelBenchScore
    coverage: Coverage
    weight: Weight


DEFAULT_OPTIONS = ScoreOptions()


def tasks_in_scope(tasks: Sequence[TaskRecord], scope: Sequence[TaskKey]) -> list[TaskRecord]:
    """One record for each key of the scope, sorted; a key without one is missing."""
    records = {task.key: task for task in tasks}
    return [
        records.get(key) or TaskRecord(key.name, key.dtype, Verdict.MISSING, key.sample)
        for key in sorted(set(scope))
    ]


def score_tasks(
    tasks: Sequence[TaskRecord], scope: Sequence[TaskKey], options: ScoreOptions = DEFAULT_OPTIONS
) -> list[TaskScore]:
    return [
        score_task(task, options.penalty, options.weight) for task in tasks_in_scope(tasks, scope)
    ]


def score_run(
    tasks: Sequence[TaskRecord],
    scope: Sequence[TaskKey],
    options: ScoreOptions = DEFAULT_OPTIONS,
    weights_from: Sequence[TaskRecord] | None = None,
) -> Scores:
    """Score the tasks of `scope`. Weights come from `weights_from`, or else from the tasks."""
    scored = score_tasks(tasks, scope, options)
    means = _Means(scored, tasks if weights_from is None else weights_from, options.weight)
    passing = [task for task in scored if task.verdict is Verdict.PASS]
    untimed = sum(task.measured is None for task in passing)
    # In a run without timing, the penalties alone would pose as a measured speed.
    timed = untimed == 0 or untimed < len(passing)

    def speed(measure: _Measure) -> Estimate | None:
        return means.geometric(measure) if timed else None

    def faster(select: Callable[[float], _Measure]) -> dict[str, float | None]:
        return {f"{p:g}": means.share(select(p)) if timed else None for p in options.p}

    correctness = means.share(lambda task: task.strict.correctness)
    return Scores(
        StrictScore(
            correctness,
            speed(lambda task: task.strict.speed),
            len(passing),
            len(scored),
            options.penalty,
        ),
        BackendBenchScore(
            means.share(lambda task: task.backendbench.correctness),
            speed(lambda task: task.backendbench.speed),
            means.share(_if_supplied(lambda task: task.strict.correctness)),
            faster(lambda p: _if_supplied(_faster_than(p))),
        ),
        KernelBenchScore(
            correctness,
            speed(lambda task: task.kernelbench.speed),
            faster(_faster_than),
            {str(k): means.pass_at(k) for k in sorted(options.k) if k <= means.fewest_samples},
        ),
        Coverage(len(scored), sum(t.verdict is not Verdict.MISSING for t in scored), untimed),
        options.weight,
    )


def _faster_than(p: float) -> _Measure:
    return lambda task: float(task.measured is not None and task.measured > p)


def _if_supplied(measure: _Measure) -> _Measure:
    return lambda task: None if task.verdict is Verdict.MISSING else measure(task)


class _Means:
    """Weighted means over problems. Samples split their problem's weight and resample with it."""

    def __init__(
        self, scored: Sequence[TaskScore], records: Sequence[TaskRecord], weight: Weight
    ) -> None:
        samples: dict[_Problem, list[TaskScore]] = defaultdict(list)
        for task in scored:
            samples[task.name, task.dtype].append(task)
        weights = _weights(list(samples), records, weight)
        self.problems = [(tasks, weights[key]) for key, tasks in samples.items() if weights[key]]
        self.fewest_samples = min((len(tasks) for tasks, _ in self.problems), default=0)

    def share(self, measure: _Measure) -> float | None:
        return _mean([(math.fsum(part) / len(part), w) for part, w in self._parts(measure)])

    def geometric(self, measure: _Measure) -> Estimate | None:
        parts = self._parts(measure)
        values = [math.exp(math.fsum(map(math.log, part)) / len(part)) for part, _ in parts]
        return weighted_geomean(values, [weight for _, weight in parts]) if parts else None

    def pass_at(self, k: int) -> float | None:
        """The chance that k samples, drawn without replacement, hold a passing one."""
        parts = self._parts(lambda task: task.strict.correctness)
        return _mean(
            [(1 - math.comb(part.count(0), k) / math.comb(len(part), k), w) for part, w in parts]
        )

    def _parts(self, measure: _Measure) -> list[tuple[list[float], float]]:
        parts = []
        for tasks, weight in self.problems:
            if values := [value for value in map(measure, tasks) if value is not None]:
                parts.append((values, weight * (len(values) / len(tasks))))
        return parts


def _mean(weighted: list[tuple[float, float]]) -> float | None:
    total = math.fsum(weight for _, weight in weighted)
    return math.fsum(value * weight for value, weight in weighted) / total if total else None


def _weights(
    problems: list[_Problem], records: Sequence[TaskRecord], weight: Weight
) -> dict[_Problem, float]:
    if weight is Weight.EQUAL:
        return dict.fromkeys(problems, 1.0)
    known: dict[_Problem, float] = {}
    for task in sorted(records, key=lambda task: task.key):
        if task.calls is not None and (weight is Weight.CALLS or task.calls == 0):
            known.setdefault((task.name, task.dtype), task.calls)
        elif weight is Weight.TIME and task.timings:
            total = math.fsum(case_weight(case, weight) for case in task.timings)
            known.setdefault((task.name, task.dtype), total)
    # A guessed or zero weight for a failed task would reward breaking a heavy kernel.
    if unknown := [problem for problem in problems if problem not in known]:
        needed = "trace count" if weight is Weight.CALLS else "baseline time"
        raise InputError(
            f"--weight {weight}: {len(unknown)} of {len(problems)} tasks have no {needed}, such as "
            f"{' '.join(unknown[0])}. Judge `aten` on the same --trace and name that run with "
            "--weights-from, or narrow the scope with --ops."
        )
    if not any(known[problem] for problem in problems):
        raise InputError(f"--weight {weight}: the trace never calls a task of this scope.")
    return known
