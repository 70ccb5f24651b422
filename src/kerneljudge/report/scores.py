"""Scores as terminal tables."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from kerneljudge.report.units import significant
from kerneljudge.stats.estimate import Estimate
from kerneljudge.study.means import Weight
from kerneljudge.study.policies import Credit, Policy
from kerneljudge.study.scores import Scores, TaskScore

SCORE_HEADER = ("policy", "correct", "speed [95%]", "also")


def scores_table(scores: Scores, policies: Sequence[Policy] = tuple(Policy)) -> RenderableType:
    rows = [row for row in score_rows(scores) if row[0] in policies]
    return Group(text_table(SCORE_HEADER, rows), Text(coverage_sentence(scores)))


def disagreement_table(tasks: Sequence[TaskScore]) -> RenderableType:
    """What each policy gives the tasks on which they differ: correctness, then speed."""
    rows = [
        (
            f"{task.name} {task.dtype}" + (f" #{task.sample}" if task.sample else ""),
            *map(_credit, task.policies.values()),
            task.disagreement,
        )
        for task in tasks
        if task.disagreement
    ]
    if not rows:
        return Text("The policies agree on every task.")
    return text_table(("task", *tasks[0].policies, "why they differ"), rows)


def score_rows(scores: Scores) -> list[tuple[str, str, str, str]]:
    return [
        (policy, percent(score.correctness), ratio(score.speed), ", ".join(score.remarks()))
        for policy, score in scores.policies.items()
    ]


def coverage_sentence(scores: Scores) -> str:
    coverage = scores.coverage
    sentence = f"Coverage: {coverage.supplied} of {coverage.scope} tasks in scope were supplied."
    if coverage.unjudged:
        sentence += f" {coverage.unjudged} more were never judged: their run did not finish."
    if coverage.untimed:
        sentence += f" {coverage.untimed} passed without being timed."
    if scores.weight is not Weight.EQUAL:
        sentence += f" Weighted by {scores.weight}."
    return sentence


def text_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """A plain table whose cells are never read as markup, and wrap rather than lose text."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in header:
        table.add_column(Text(title), overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    return table


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def ratio(estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    text = f"{significant(estimate.value)}x"
    if estimate.low is None or estimate.high is None:
        return text
    return f"{text} [{significant(estimate.low)}, {significant(estimate.high)}]"


def _credit(credit: Credit) -> str:
    speed = "-" if credit.speed is None else f"{significant(credit.speed)}x"
    return f"{percent(credit.correctness)}\N{NO-BREAK SPACE}{speed}"
