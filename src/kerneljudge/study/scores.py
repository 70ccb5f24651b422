"""The scores of one run, under every policy side by side."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from kerneljudge.core.records import WITHHELD, Run, TaskKey, TaskRecord, Verdict
from kerneljudge.store.observations import marks
from kerneljudge.study.means import Means, ScoreOptions, Weight, Weights, task_weights
from kerneljudge.study.policies import (
    POLICIES,
    Credit,
    Policy,
    PolicyScore,
    measured_speedup,
    share_of_tests,
    was_disturbed,
)

DEFAULT_OPTIONS = ScoreOptions()
UNJUDGED = "unjudged"  # the label of a missing task whose kernel may well exist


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


@dataclass(frozen=True)
class Coverage:
    scope: int  # tasks
    supplied: int
    untimed: int  # passed without a speedup
    unjudged: int = 0  # planned, and never reached
    untested: int = 0  # supplied, and neither passed nor failed
    disturbed: int = 0  # of the untimed
    marks: dict[str, int] = field(default_factory=dict)  # how many were interpreted, or resized


class Scores(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    strict: PolicyScore
    backendbench: PolicyScore
    kernelbench: PolicyScore
    sol: PolicyScore | None = None
    coverage: Coverage
    weight: Weight

    @property
    def policies(self) -> dict[Policy, PolicyScore]:
        return {policy: score for policy in Policy if (score := getattr(self, policy))}


def unjudged(key: TaskKey) -> TaskRecord:
    return TaskRecord(
        key.name,
        key.dtype,
        Verdict.MISSING,
        sample=key.sample,
        reason="The run stopped before it judged this task.",
        labels=[UNJUDGED],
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


def score_tasks(
    tasks: Sequence[TaskRecord], scope: Sequence[TaskKey], options: ScoreOptions = DEFAULT_OPTIONS
) -> list[TaskScore]:
    in_scope = tasks_in_scope(tasks, scope)
    rules = {policy: rule for policy, rule in POLICIES.items() if rule.applies(in_scope)}
    return [
        TaskScore(
            name=task.name,
            dtype=task.dtype,
            sample=task.sample,
            verdict=task.verdict,
            passed=task.passed,
            total=task.total,
            refused=task.refused,
            unjudged=task.unjudged,
            domain=task.domain,
            measured=measured_speedup(task, options.weight),
            **{policy.value: rule.credit(task, options) for policy, rule in rules.items()},
            disagreement=_disagreement(task, options),
        )
        for task in in_scope
    ]


def score_run(
    tasks: Sequence[TaskRecord],
    scope: Sequence[TaskKey],
    options: ScoreOptions = DEFAULT_OPTIONS,
    weights: Weights | None = None,
) -> Scores:
    """Score the tasks of `scope`. Without `weights`, the tasks' own counts and times weigh."""
    in_scope = tasks_in_scope(tasks, scope)
    passing = [task for task in in_scope if task.verdict is Verdict.PASS]
    untimed = sum(measured_speedup(task, options.weight) is None for task in passing)
    weights = task_weights(tasks, options.weight) if weights is None else weights
    means = Means(in_scope, weights, options.weight, timed=untimed == 0 or untimed < len(passing))
    totals = {
        policy.value: rule.total(means, options)
        for policy, rule in POLICIES.items()
        if rule.applies(in_scope)
    }
    coverage = Coverage(
        scope=len(in_scope),
        supplied=sum(task.verdict is not Verdict.MISSING for task in in_scope),
        untimed=untimed,
        unjudged=sum(UNJUDGED in task.labels for task in in_scope),
        untested=sum(task.verdict is Verdict.UNTESTED for task in in_scope),
        disturbed=sum(map(was_disturbed, passing)),
        marks=Counter(mark for task in in_scope for mark in marks(task.labels)),
    )
    return Scores(**totals, coverage=coverage, weight=options.weight)


def _disagreement(task: TaskRecord, options: ScoreOptions) -> str | None:
    if task.verdict is Verdict.MISSING:
        cause = "Not judged yet" if UNJUDGED in task.labels else "Withheld"
        return f"{cause}: strict charges the penalty, backendbench ignores it."
    if task.verdict is Verdict.PASS and task.is_emulated:
        return "Interpreted: strict charges the penalty, the others leave its speed out."
    if was_disturbed(task):
        cause = "Timing withheld" if WITHHELD in task.labels else "Timing disturbed"
        return f"{cause}: strict charges the penalty, the others give no speed for the run."
    if task.verdict is Verdict.PASS:
        speedup = measured_speedup(task, options.weight)
        floored = speedup is not None and speedup < options.penalty
        return "Slower than the penalty: strict stops there." if floored else None
    cause = "Untested" if task.verdict is Verdict.UNTESTED else "Failed"
    credit = "credits its share of tests and " if share_of_tests(task) else ""
    return f"{cause}: backendbench {credit}counts 1x, kernelbench drops its speed."
