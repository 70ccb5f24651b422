"""Weighted means over the tasks of a run, from which every policy builds its score."""

import math
from collections import defaultdict
from collections.abc import Sequence
from enum import StrEnum
from statistics import fmean

from kerneljudge.core.records import CaseTiming, TaskRecord
from kerneljudge.errors import InputError
from kerneljudge.stats.estimate import Estimate
from kerneljudge.stats.means import weighted_geomean

Values = Sequence[float | None]  # one for each task; None leaves the task out
Weights = dict[tuple[str, str], float]  # by a problem's name and dtype


class Weight(StrEnum):
    EQUAL = "equal"
    CALLS = "calls"
    TIME = "time"


class Means:
    """Weighted means over problems. Samples split their problem's weight and resample with it."""

    def __init__(self, tasks: Sequence[TaskRecord], weights: Weights, weight: Weight) -> None:
        places = defaultdict(list)
        for place, task in enumerate(tasks):
            places[task.name, task.dtype].append(place)
        if weight is Weight.EQUAL:
            weights = dict.fromkeys(places, 1.0)
        else:
            _check_weights(list(places), weights, weight)
        self._problems = [(own, weights[key]) for key, own in places.items() if weights[key]]
        self.fewest_samples = min((len(own) for own, _ in self._problems), default=0)

    def arithmetic(self, values: Values) -> float | None:
        samples, weights = self._by_problem(values)
        return fmean(map(fmean, samples), weights) if samples else None

    def geometric(self, values: Values) -> Estimate | None:
        samples, weights = self._by_problem(values)
        means = [math.exp(fmean(map(math.log, own))) for own in samples]
        return weighted_geomean(means, weights) if samples else None

    def pass_at(self, k: int, passed: Values) -> float:
        """The chance that k samples, drawn without replacement, hold a passing one."""
        samples, weights = self._by_problem(passed)
        chances = [1 - math.comb(own.count(0), k) / math.comb(len(own), k) for own in samples]
        return fmean(chances, weights)

    def _by_problem(self, values: Values) -> tuple[list[list[float]], list[float]]:
        samples, weights = [], []
        for places, weight in self._problems:
            if known := [value for place in places if (value := values[place]) is not None]:
                samples.append(known)
                weights.append(weight * (len(known) / len(places)))
        return samples, weights


def case_weight(case: CaseTiming, weight: Weight) -> float:
    return case.count * (case.baseline_seconds if weight is Weight.TIME else 1.0)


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


def _check_weights(problems: list[tuple[str, str]], known: Weights, weight: Weight) -> None:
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
