"""What one task is worth under each scoring policy.

Under strict, breaking or withholding a kernel never raises the score. backendbench gives partial
credit for tests, and counts a failure as the baseline. kernelbench takes speed over the correct
tasks alone. sol is how far a kernel has come from the baseline to the hardware's limit.
"""

import math
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean

import msgspec

from kerneljudge.core.records import DISTURBED, WITHHELD, CaseTiming, TaskRecord, Verdict
from kerneljudge.study.means import Weight, case_weight

UNJUDGED = "unjudged"  # the label of a missing task whose kernel may well exist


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


class TaskScore(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    dtype: str
    sample: int
    verdict: Verdict
    passed: int
    total: int
    refused: int
    unjudged: int
    domain: str
    measured: float | None  # its speedup, if it passed and was timed
    strict: Credit
    backendbench: Credit
    kernelbench: Credit
    sol: Credit | None = None  # only in a run that has limits
    disagreement: str | None  # why the policies differ, if they do

    @property
    def policies(self) -> dict[Policy, Credit]:
        return {policy: credit for policy in Policy if (credit := getattr(self, policy))}


def score_task(task: TaskRecord, speedup: float | None, penalty: float, sol: bool) -> TaskScore:
    """Credit a task under each policy. `speedup` is its measured one."""
    correct = float(task.verdict is Verdict.PASS)
    strict_speed: float | None = penalty
    backendbench, why = Credit(1.0, speedup), None
    if task.verdict is Verdict.MISSING:
        backendbench = Credit(None, None)
        cause = "Not judged yet" if UNJUDGED in task.labels else "Withheld"
        why = f"{cause}: strict charges the penalty, backendbench ignores it."
    elif not correct:
        backendbench = Credit(share_of_tests(task), 1.0)
        cause = "Untested" if task.verdict is Verdict.UNTESTED else "Failed"
        credit = "credits its share of tests and " if backendbench.correctness else ""
        why = f"{cause}: backendbench {credit}counts 1x, kernelbench drops its speed."
    elif speedup is not None and speedup < penalty:
        why = "Slower than the penalty: strict stops there."
    # Were these two left out of speed, a slow kernel could raise the score by holding one line of
    # Triton, or by keeping the machine busy.
    elif speedup is None and task.is_emulated:
        why = "Interpreted: strict charges the penalty, the others leave its speed out."
    elif was_disturbed(task):
        cause = "Timing withheld" if WITHHELD in task.labels else "Timing disturbed"
        why = f"{cause}: strict charges the penalty, the others give no speed for the run."
    else:
        strict_speed = speedup
    return TaskScore(
        name=task.name,
        dtype=task.dtype,
        sample=task.sample,
        verdict=task.verdict,
        passed=task.passed,
        total=task.total,
        refused=task.refused,
        unjudged=task.unjudged,
        domain=task.domain,
        measured=speedup,
        strict=Credit(correct, strict_speed),
        backendbench=backendbench,
        kernelbench=Credit(correct, speedup),
        sol=Credit(correct, None) if sol else None,
        disagreement=why,
    )


def was_disturbed(task: TaskRecord) -> bool:
    """Whether the machine was too busy to time it. A timing that was kept anyway is no better."""
    return WITHHELD in task.labels or DISTURBED in task.labels


def measured_speedup(task: TaskRecord, weight: Weight) -> float | None:
    """The speedup of a task that passed and was soundly timed."""
    if task.verdict is not Verdict.PASS or task.speedup is None or was_disturbed(task):
        return None
    cases = [case for case in task.timings if not case.overhead]
    if task.timings and not cases:
        return None
    weights = [case_weight(case, weight) for case in cases]
    if weight is Weight.EQUAL or not any(weights):
        return task.speedup.value
    return math.exp(fmean([math.log(case.speedup.value) for case in cases], weights))


def share_of_tests(task: TaskRecord) -> float:
    """Partial credit for a task that did not pass. Refused cases lie outside its domain."""
    if not task.passed or task.verdict in (Verdict.FOUL, Verdict.UNTESTED):
        return 0.0
    return task.passed / (task.total - task.refused)


def sol_score(timing: CaseTiming) -> float | None:
    """SOL-ExecBench's: 0.5 at the baseline's time, 1 at the limit, and towards 0 when slower."""
    if timing.roofline is None or timing.roofline.share is None:
        return None
    least = timing.roofline.share * timing.candidate_seconds
    if timing.candidate_seconds <= least:
        return 1.0
    room = max(0.0, timing.baseline_seconds - least)
    return room / (room + timing.candidate_seconds - least)


def sol_of_task(task: TaskRecord) -> float | None:
    if task.verdict is not Verdict.PASS or task.is_emulated or was_disturbed(task):
        return 0.0
    scores = [score for score in map(sol_score, task.timings) if score is not None]
    return fmean(scores) if scores else None
