"""Weighted means over the tasks of a run, from which every policy builds its score."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from kerneljudge.core.records import CaseTiming, TaskRecord, Verdict
from kerneljudge.core.settings import DEFAULT_PENALTY, check_penalty
from kerneljudge.errors import InputError
from kerneljudge.stats.estimate import Estimate
from kerneljudge.stats.means import weighted_geomean

Measure = Callable[[TaskRecord], float | None]  # None leaves the task out
_Problem = tuple[str, str]  # name and dtype; its samples share one weight
Weights = dict[_Problem, float]


class Weight(StrEnum):
    EQUAL = "equal"
    CALLS = "calls"
    TIME = "time"


@dataclass(frozen=True)
class ScoreOptions:
    """How to score."""

    penalty: float = DEFAULT_PENALTY
    """The speed that strict gives a failed or missing task, and its floor for a slow one."""
    weight: Weight = Weight.EQUAL
    """Weigh tasks equally, by trace counts, or by count times baseline time."""
    p: tuple[float, ...] = (1.0,)
    """Thresholds of fast_p and perf@p."""
    k: tuple[int, ...] = (1, 5, 10)
    """Values of k for pass@k. One above the number of samples is left out."""

    def __post_init__(self) -> None:
        check_penalty(self.penalty)
        if not all(0 <= p < math.inf for p in self.p):
            raise InputError("--p must be a finite speedup, 0 or more.")
        if not all(k >= 1 for k in self.k):
            raise InputError("--k must be 1 or more.")


class Means:
    """Weighted means over problems. Samples split their problem's weight and resample with it."""

    def __init__(
        self,
        tasks: Sequence[TaskRecord],
        weights: Weights,
        weight: Weight,
        *,
        timed: bool,
    ) -> None:
        samples: dict[_Problem, list[TaskRecord]] = defaultdict(list)
        for task in tasks:
            samples[task.name, task.dtype].append(task)
        if weight is Weight.EQUAL:
            weights = dict.fromkeys(samples, 1.0)
        else:
            _check_weights(list(samples), weights, weight)
        self._problems = [(own, weights[key]) for key, own in samples.items() if weights[key]]
        self.tasks = tasks
        self.timed = timed
        self.fewest_samples = min((len(own) for own, _ in self._problems), default=0)

    def arithmetic(self, measure: Measure) -> float | None:
        return _mean([(math.fsum(part) / len(part), w) for part, w in self._parts(measure)])

    def share_if_timed(self, measure: Measure) -> float | None:
        return self.arithmetic(measure) if self.timed else None

    def speed(self, measure: Measure) -> Estimate | None:
        """The geomean. In a run without timing, penalties alone would pose as a measured speed."""
        parts = self._parts(measure)
        if not (self.timed and parts):
            return None
        values = [math.exp(math.fsum(map(math.log, part)) / len(part)) for part, _ in parts]
        return weighted_geomean(values, [weight for _, weight in parts])

    def pass_at(self, k: int) -> float | None:
        """The chance that k samples, drawn without replacement, hold a passing one."""
        parts = self._parts(lambda task: float(task.verdict is Verdict.PASS))
        return _mean(
            [(1 - math.comb(part.count(0), k) / math.comb(len(part), k), w) for part, w in parts]
        )

    def _parts(self, measure: Measure) -> list[tuple[list[float], float]]:
        parts = []
        for tasks, weight in self._problems:
            if values := [value for value in map(measure, tasks) if value is not None]:
                parts.append((values, weight * (len(values) / len(tasks))))
        return parts


def case_weight(case: CaseTiming, weight: Weight) -> float:
    if weight is Weight.EQUAL:
        return 1.0
    return case.count * (case.baseline_seconds if weight is Weight.TIME else 1.0)


def _mean(weighted: list[tuple[float, float]]) -> float | None:
    total = math.fsum(weight for _, weight in weighted)
    return math.fsum(value * weight for value, weight in weighted) / total if total else None


def task_weights(records: Sequence[TaskRecord], weight: Weight) -> Weights:
    """The count or the baseline time of each problem that the records have it for."""
    known: Weights = {}
    for task in sorted(records, key=lambda task: task.key):
        if task.calls is not None and (weight is Weight.CALLS or task.calls == 0):
            known.setdefault((task.name, task.dtype), task.calls)
        elif weight is Weight.TIME and task.timings:
            total = math.fsum(case_weight(case, weight) for case in task.timings)
            known.setdefault((task.name, task.dtype), total)
    return known


def _check_weights(problems: list[_Problem], known: Weights, weight: Weight) -> None:
    """Refuse gaps: a guessed or zero weight would reward breaking a heavy kernel."""
    if unknown := [problem for problem in problems if problem not in known]:
        needed = "trace count" if weight is Weight.CALLS else "baseline time"
        raise InputError(
            f"--weight {weight}: {len(unknown)} of {len(problems)} tasks have no {needed}, such as "
            f"{' '.join(unknown[0])}. Judge `aten` on the same --trace and name that run with "
            "--weights-from, or narrow the scope with --ops."
        )
    if not any(known[problem] for problem in problems):
        raise InputError(f"--weight {weight}: the trace never calls a task of this scope.")
