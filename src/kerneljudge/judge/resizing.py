"""Resizing must not change a verdict, so a resized task is judged at other sizes too."""

from collections.abc import Callable
from dataclasses import replace

from kerneljudge.core.problem import Problem
from kerneljudge.core.records import Task, TaskRecord, Verdict

# It stops at the first failure. The flag says whether a pass is timed.
Judge = Callable[[Task, bool], tuple[Problem, TaskRecord]]


def at_true_sizes(problem: Problem, record: TaskRecord, judge: Judge) -> TaskRecord:
    """A failure must hold near the true sizes, and a pass with each size at its true length."""
    planned = problem.task.spec
    if record.verdict != Verdict.PASS and (truer := problem.at_truer_sizes(record)):
        other, found = judge(truer, True)
        if found.verdict != Verdict.UNTESTED:
            problem, record = other, found
    if record.verdict == Verdict.PASS:
        problem, record = _at_true_lengths(problem, record, judge)
    elif record.failures and problem.sizes_may_explain(record):
        record = _in_doubt(record)
    is_moved = record.failures and problem.task.spec != planned
    return replace(record, spec=problem.task.spec) if is_moved else record


def _at_true_lengths(
    problem: Problem, record: TaskRecord, judge: Judge
) -> tuple[Problem, TaskRecord]:
    """The first of those tasks that fails, or else the pass with their cases counted in."""
    for task in problem.at_true_lengths():
        if isinstance(task, str):
            record = _with_unjudged(record, 1, task)
            continue
        other, found = judge(task, False)
        if found.verdict == Verdict.UNTESTED:
            why = f"{other.true_lengths}: {found.reason}"
            record = _with_unjudged(record, max(1, found.total), why)
        elif other.sizes_may_explain(found):
            why = f"{other.true_lengths}: it may count on other sizes, which then had to be cut"
            record = _with_unjudged(record, found.total, why)
        elif found.verdict == Verdict.PASS:
            record = replace(
                record,
                passed=record.passed + found.passed,
                unjudged=record.unjudged + found.unjudged,
                total=record.total + found.total,
                domain=f"{record.domain}; also {other.true_lengths}",
            )
        else:
            return other, found
    return problem, record


def _with_unjudged(record: TaskRecord, count: int, why: str) -> TaskRecord:
    return replace(
        record,
        unjudged=record.unjudged + count,
        total=record.total + count,
        notes=[*record.notes, f"Not judged {why}."],
    )


def _in_doubt(record: TaskRecord) -> TaskRecord:
    reason = (
        f"it fails when resized ({record.reason}), but may count on the true sizes, which are too "
        "large to judge here. Judge it on a GPU"
    )
    return replace(
        record,
        verdict=Verdict.UNTESTED,
        reason=reason,
        unjudged=record.unjudged + record.failed,
        failures=[],
        traceback=None,
        advice=None,
        own_check=None,
    )
