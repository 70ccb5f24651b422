"""A run in the terminal, and as a JSON document."""

import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from kerneljudge.core.records import Run, TaskRecord, Verdict
from kerneljudge.report import units
from kerneljudge.report.document.audit import audit_tables
from kerneljudge.report.roofline import roofline_table
from kerneljudge.report.run_failures import printable, replay_command, task_details
from kerneljudge.report.scores import scores_table
from kerneljudge.report.tasks import shape_table, task_summary, verdict_cell
from kerneljudge.study.audit import audit
from kerneljudge.study.scores import Scores

_INDENT = "  "


@contextmanager
def progress(console: Console, total: int) -> Iterator[Callable[[TaskRecord], None]]:
    """A bar on a terminal; in a log, a line for each task."""
    last = TextColumn("{task.description}", markup=False)
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), last)
    # It redraws only between tasks, to leave the cores to the timing.
    bar = Progress(
        *columns,
        console=console,
        transient=True,
        auto_refresh=False,
        disable=not console.is_terminal,
    )
    row = bar.add_task("starting", total=total)

    def seen(task: TaskRecord) -> None:
        line = printable(f"{task.title} {task.dtype}: {task.verdict}")
        bar.update(row, advance=1, description=line, refresh=True)
        if not console.is_terminal:
            print(f"[{bar.tasks[0].completed:.0f}/{total}] {line}", file=console.file, flush=True)

    with bar:
        yield seen


def show_tasks(
    console: Console, run: Run, tasks: Sequence[TaskRecord], store: Path, verbose: bool
) -> None:
    """Print a line for each task. Below one that did not pass go its cause and the next step."""
    in_full = verbose or len(tasks) == 1
    verdict_width = max((len(task.verdict) for task in tasks), default=0)
    for task in tasks:
        headline = f"{task.verdict:{verdict_width}} {task.title} {task.dtype}{task_summary(task)}"
        text = Text(_wrapped(printable(headline), console.width))
        text.stylize(verdict_cell(task.verdict).style, 0, len(task.verdict))
        for line in printable("\n".join(task_details(task, in_full))).splitlines():
            text.append(f"\n{_wrapped(_INDENT + line, console.width)}")
        if task.failures:  # on one line, so that it can be pasted
            command = replay_command(run.id, task, task.failures[0], store)
            text.append(f"\n{_INDENT}{printable(command)}", "cyan")
        console.print(text, soft_wrap=True)


def show_shapes(console: Console, tasks: Sequence[TaskRecord]) -> None:
    """Print the times of each timed case, and how near each is to the machine's limits."""
    for task in tasks:
        if task.timings:
            console.print(shape_table(task))
    if (rooflines := roofline_table(tasks)).rows:
        console.print(Text(), rooflines)


def show_totals(
    console: Console,
    run: Run,
    tasks: Sequence[TaskRecord],
    scores: Scores,
    warnings: Sequence[str],
    verbose: bool,
) -> None:
    counts = Counter(task.verdict for task in tasks)
    summary = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])
    lines = [f"{summary or 'No tasks'}. Run {run.id}, seed {run.settings['seed']}."]
    console.print()
    for warning in warnings:
        text = _wrapped(f"warning: {printable(warning)}", console.width)
        console.print(text, style="yellow", soft_wrap=True)
    if audited := audit_tables(audit(tasks)):
        console.print(audited[0], Text())
    if verbose:
        console.print(scores_table(scores))
    elif len(tasks) > 1:
        if scores.strict.speed and not scores.coverage.untimed:
            speed = units.speedup(scores.strict.speed)
            lines.append(f"Score: {units.percent(scores.strict.correctness)} correct, {speed}.")
        lines.append("--verbose shows every cause and note.")
    console.print("\n".join(lines), soft_wrap=True)


def run_document(
    run: Run, tasks: Sequence[TaskRecord], scores: Scores, warnings: Sequence[str]
) -> dict[str, Any]:
    """Raw samples stay in the store."""
    described = [{**vars(task), "timings": list(map(asdict, task.timings))} for task in tasks]
    for timing in (timing for task in described for timing in task["timings"]):
        for side in (timing["baseline"], timing["candidate"]):
            side["rounds"] = len(side.pop("samples"))
    return {
        "run": run.id,
        "settings": run.settings,
        "provenance": run.provenance,
        "tasks": described,
        "scores": scores,
        "warnings": warnings,
    }


def _wrapped(line: str, width: int) -> str:
    """Break a line between words only, so that no name is cut, and indent what follows."""
    indent = line[: len(line) - len(line.lstrip(" "))]
    return textwrap.fill(
        line,
        width,
        subsequent_indent=indent + _INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )
