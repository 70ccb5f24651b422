"""What one task is worth under each scoring policy."""

import math
from dataclasses import dataclass
from enum import StrEnum

from kerneljudge.store.records import INTERPRETED, CaseTiming, TaskRecord, Verdict


class Policy(StrEnum):
    STRICT = "strict"
    BACKENDBENCH = "backendbench"
    KERNELBENCH = "kernelbench"


class Weight(StrEnum):
    EQUAL = "equal"
    CALLS = "calls"
    TIME = "time"


@dataclass(frozen=True)
class Credit:
    """None means that the policy leaves the task out of that mean."""

    correctness: float | None
    speed: float | None


@dataclass(frozen=True)
class TaskScore:
    name: str
    dtype: str
    sample: int
    verdict: Verdict
    passed: int
    total: int
    measured: float | None  # its speedup, if it passed and was timed
    strict: Credit
    backendbench: Credit
    kernelbench: Credit
    disagreement: str | None  # why the three differ, if they do


def score_task(task: TaskRecord, penalty: float, weight: Weight) -> TaskScore:
    if task.verdict is Verdict.PASS:
        measured = _speed(task, weight)
        # Left out, a slow kernel could raise the score by holding one line of Triton.
        unmeasured = penalty if INTERPRETED in task.labels else None
        strict = Credit(1.0, unmeasured if measured is None else max(measured, penalty))
        backendbench = kernelbench = Credit(1.0, measured)
    else:
        measured = None
        strict, kernelbench = Credit(0.0, penalty), Credit(0.0, None)
        supplied = task.verdict is not Verdict.MISSING
        backendbench = Credit(_share_passed(task), 1.0) if supplied else Credit(None, None)
    return TaskScore(
        *task.key,
        task.verdict,
        task.passed,
        task.total,
        measured,
        strict,
        backendbench,
        kernelbench,
        _disagreement(task, measured, penalty),
    )


def case_weight(case: CaseTiming, weight: Weight) -> float:
    if weight is Weight.EQUAL:
        return 1.0
    return case.count * (case.baseline_seconds if weight is Weight.TIME else 1.0)


def _speed(task: TaskRecord, weight: Weight) -> float | None:
    cases = [case for case in task.timings if not case.overhead]
    if task.speedup is None or (task.timings and not cases):
        return None
    total = math.fsum(case_weight(case, weight) for case in cases)
    if weight is Weight.EQUAL or not total:
        return task.speedup.value
    logs = (case_weight(case, weight) * math.log(case.speedup.value) for case in cases)
    return math.exp(math.fsum(logs) / total)


def _share_passed(task: TaskRecord) -> float:
    return task.passed / task.total if task.total and task.verdict is not Verdict.FOUL else 0.0


def _disagreement(task: TaskRecord, measured: float | None, penalty: float) -> str | None:
    if task.verdict is Verdict.MISSING:
        return "Withheld: strict charges the penalty, backendbench ignores it."
    if task.verdict is Verdict.PASS and INTERPRETED in task.labels:
        return "Interpreted: strict charges the penalty, the others leave its speed out."
    if task.verdict is Verdict.PASS:
        floored = measured is not None and measured < penalty
        return "Slower than the penalty: strict stops there." if floored else None
    credit = f"credits {task.passed}/{task.total} tests and " if _share_passed(task) else ""
    return f"Failed: backendbench {credit}counts 1x, kernelbench drops its speed."
