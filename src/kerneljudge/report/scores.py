"""Scores as tables."""

from collections import Counter
from collections.abc import Mapping, Sequence

from kerneljudge.report.tables import Table
from kerneljudge.report.units import percent, speedup
from kerneljudge.study.means import Weight
from kerneljudge.study.policies import Policy
from kerneljudge.study.scores import Scores, TaskScore

SCORE_HEADER = ("policy", "correct", "speed [95%]", "also")


def scores_table(
    scores: Scores, policies: Sequence[Policy] = tuple(Policy), title: str = ""
) -> Table:
    rows = [row for row in score_rows(scores) if row[0] in policies]
    return Table(SCORE_HEADER, rows, title, [coverage_sentence(scores)])


def policy_tables(
    setups: Mapping[str, Scores], policies: Sequence[Policy], over: str = ""
) -> list[Table]:
    """A table for each policy, with a row for each setup. `over` ends each title."""
    tables = []
    for policy in policies:
        rows = [
            (name, f"{scores.coverage.supplied} of {scores.coverage.scope}", *row[1:])
            for name, scores in setups.items()
            for row in score_rows(scores)
            if row[0] == policy
        ]
        if rows:
            tables.append(Table(("setup", "results", *SCORE_HEADER[1:]), rows, f"{policy}{over}"))
    return tables


def disagreement_table(tasks: Sequence[TaskScore]) -> Table:
    """How many tasks the policies treat differently, for each reason."""
    reasons = Counter(task.disagreement for task in tasks if task.disagreement)
    if not reasons:
        return Table((), (), notes=["The policies agree on every task."])
    rows = [(f"{count:,}", reason) for reason, count in reasons.most_common()]
    return Table(("tasks", "why the policies differ"), rows)


def score_rows(scores: Scores) -> list[tuple[str, str, str, str]]:
    return [
        (policy, percent(score.correctness), speedup(score.speed), ", ".join(score.remarks()))
        for policy, score in scores.policies.items()
    ]


def coverage_sentence(scores: Scores) -> str:
    coverage = scores.coverage
    sentence = f"Coverage: {coverage.supplied} of {coverage.scope} tasks in scope were supplied."
    if coverage.unjudged:
        sentence += f" {coverage.unjudged} more were never judged: their run did not finish."
    if coverage.untested:
        sentence += f" {coverage.untested} could not be tested, and so neither passed nor failed."
    if untimed := coverage.untimed - coverage.disturbed:
        sentence += f" {untimed} passed without being timed."
    if coverage.disturbed:
        sentence += f" {coverage.disturbed} passed on a machine too busy for their speed to count."
    for mark, count in sorted(coverage.marks.items()):
        sentence += f" {count} {'was' if count == 1 else 'were'} {mark}."
    if scores.weight is not Weight.EQUAL:
        sentence += f" Weighted by {scores.weight}."
    return sentence
