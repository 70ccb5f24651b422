"""A run as Markdown that fits a pull request's comment."""

from collections.abc import Iterator

from kerneljudge.core.records import TaskRecord, Verdict
from kerneljudge.report.document.contents import Contents
from kerneljudge.report.run_failures import grouped_lines, printable
from kerneljudge.report.scores import scores_table
from kerneljudge.report.tables import backticks, markdown_code
from kerneljudge.report.tasks import task_table

LIMIT = 65_536  # characters in a GitHub comment
_SECTION = LIMIT // 2 - 4000
_CELL, _BLOCK = 300, 2000
_FOLDED_FROM = 20  # tasks


def render(contents: Contents) -> str:
    tasks = [task for task, _ in contents.tasks]
    counts = ", ".join(f"{count} {verdict}" for verdict, count in contents.verdicts.items())
    candidate = code(str(contents.run.settings.get("candidate", "")))
    parts = [
        f"## kerneljudge run {contents.run.id}: {candidate}",
        f"**{counts or 'No tasks'}**",
        *(f"> {caution}" for caution in contents.cautions),
        scores_table(contents.scores).markdown(),
        *(table.markdown() for table in contents.audit[:1]),  # the failures have their own list
    ]
    if failed := [task for task in tasks if task.verdict not in (Verdict.PASS, Verdict.MISSING)]:
        parts += [
            "### Failures",
            *_within([_failure(task, contents) for task in failed], "failures"),
        ]
    table = "\n".join(_within(task_table(tasks).markdown().splitlines(), "tasks"))
    if len(tasks) >= _FOLDED_FROM:
        table = f"<details><summary>{len(tasks)} tasks</summary>\n\n{table}\n\n</details>"
    return "\n\n".join([*parts, "### Tasks", table]) + "\n"


def _within(pieces: list[str], what: str) -> Iterator[str]:
    size = 0
    for shown, piece in enumerate(pieces):
        if (size := size + len(piece) + 2) > _SECTION:
            yield f"\n{len(pieces) - shown} more {what} are in the HTML report."
            return
        yield piece


def _failure(task: TaskRecord, contents: Contents) -> str:
    lines = grouped_lines(task.failures) if task.failures else [task.reason or "No reason given."]
    blocks = [f"{code(f'{task.title} {task.dtype}')}: **{task.verdict}**"]
    blocks.append(_fenced("\n".join(lines)[:_BLOCK], "text"))
    if task.failures:
        blocks.append(_fenced(contents.replay(task, task.failures[0]), "sh"))
    return "\n\n".join(blocks)


def code(text: str, limit: int = _CELL) -> str:
    """Users' text goes in code, where it is never markup, a link or a mention."""
    return markdown_code(text[:limit])


def _fenced(text: str, language: str) -> str:
    fence = backticks(text, 3)
    return f"{fence}{language}\n{printable(text)}\n{fence}"
