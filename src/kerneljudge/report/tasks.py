"""A run's tasks: a phrase for each in the terminal, and tables for Markdown and LaTeX."""

from collections.abc import Sequence

from rich.text import Text

from kerneljudge.core.records import TaskRecord, Verdict
from kerneljudge.report import units
from kerneljudge.report.tables import Cell, Code, Table

_STYLES = {Verdict.PASS: "green", Verdict.UNTESTED: "yellow", Verdict.MISSING: "yellow"}
_LONGEST_NAME = 300


def task_summary(task: TaskRecord) -> str:
    """What follows its name: ": 68 of 69 cases, margin 0.05 [limited]". It may be empty."""
    facts = []
    if task.verdict == Verdict.PASS:
        share = "" if task.passed == task.total else f" of {task.total:,}"
        facts.append(f"{task.passed:,}{share} cases")
        if task.timings:
            facts.append(speed_text(task))
        elif task.margin is not None:
            facts.append(f"margin {_margin(task.margin)}")
        if task.own_check and not task.own_check.accepts:
            facts.append("own check rejects")
    elif task.failed:
        facts.append(f"{task.failed:,} of {task.total:,} cases failed")
    if task.excused:
        facts.append(f"{task.excused:,} excused")
    labels = f" [{', '.join(task.labels)}]" if task.labels else ""
    return f": {', '.join(facts)}{labels}" if facts else labels


def task_table(tasks: Sequence[TaskRecord], notes: Sequence[str] = ()) -> Table:
    """A row for each task. A column that is blank for all of them is left out."""
    several_types = len({task.dtype for task in tasks}) > 1

    def row(task: TaskRecord) -> dict[str, Cell]:
        name = task.title[:_LONGEST_NAME] + "".join(f" [{label}]" for label in task.labels)
        return {
            "task" if several_types else f"task ({task.dtype})": Code(name),
            "dtype": task.dtype if several_types else "",
            "verdict": verdict_cell(task.verdict),
            "own check": _own_check(task),
            "cases": f"{task.passed}/{task.total}" if task.total else "",
            "margin": _margin(task.margin),
            "speedup [95%]": speed_text(task),
            "set-up": _seconds(task.setup_seconds) if task.timings else "",
            "1st call": _seconds(task.first_call_seconds) if task.timings else "",
        }

    return Table.of(map(row, tasks), notes=notes)


def shape_table(task: TaskRecord) -> Table:
    """A row for each timed case."""
    rows = [
        (
            timing.call,
            f"{timing.count:,}",
            units.seconds(timing.baseline_seconds),
            units.seconds(timing.candidate_seconds),
            "overhead" if timing.overhead else units.speedup_verdict(timing.speedup),
        )
        for timing in task.timings
    ]
    header = ("shape", "calls", "baseline", "kernel", "speedup [95%]")
    return Table(header, rows, f"\n{task.title} {task.dtype}", compact=True)


def verdict_cell(verdict: Verdict) -> Text:
    return Text(verdict, _STYLES.get(verdict, "bold red"))


def speed_text(task: TaskRecord) -> str:
    return units.speedup_verdict(task.speedup) or ("overhead only" if task.timings else "")


def _own_check(task: TaskRecord) -> str:
    if task.own_check is None:
        return ""
    return "accepts" if task.own_check.accepts else "rejects"


def _margin(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if 10 <= value < 1e6 else f"{value:.2g}"


def _seconds(value: float | None) -> str:
    return "" if value is None else units.seconds(value)
