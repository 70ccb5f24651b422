"""A run in the terminal, and as a JSON document."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from kerneljudge.core.records import Run, TaskRecord, Verdict
from kerneljudge.core.suggestion import describe_suggestion
from kerneljudge.report.roofline import roofline_table
from kerneljudge.report.run_failures import grouped_lines, printable, replay_command
from kerneljudge.report.scores import scores_table
from kerneljudge.report.tasks import shape_table, task_table
from kerneljudge.study.scores import Scores

_TRACEBACK_LINES, _DEEPEST_INDENT = 12, 60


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


def run_display(
    run: Run,
    tasks: Sequence[TaskRecord],
    scores: Scores,
    warnings: Sequence[str],
    store: Path,
    shapes: bool = False,
) -> RenderableType:
    counts = Counter(task.verdict for task in tasks)
    summary = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])
    rooflines = roofline_table(tasks, every_shape=shapes)
    return Group(
        task_table(tasks),
        *(shape_table(task) for task in tasks if shapes and task.timings),
        *([Group(Text(), rooflines)] if rooflines.rows else []),
        *(part for task in tasks for part in _details(task, run, store, len(tasks) == 1)),
        *(Text(f"\nwarning: {printable(warning)}", "yellow") for warning in warnings),
        *_excused(tasks),
        Text(),
        scores_table(scores),
        Text(f"Run {run.id}, seed {run.settings['seed']}: {summary or 'no tasks'}. In {store}."),
    )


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


def _excused(tasks: Sequence[TaskRecord]) -> Iterator[Text]:
    counts = [f"{task.name} {task.excused}" for task in tasks if task.excused]
    if counts:
        yield Text(f"\nCases excused, since the reference fails them too: {', '.join(counts)}.")


def _disagreement(task: TaskRecord) -> list[str]:
    own = task.own_check
    if own is None or own.accepts == (task.verdict == Verdict.PASS):
        return []
    said = "accepted it" if own.accepts else f"rejected {own.total - own.passed} of its cases"
    return [f"{own.harness}'s own check ({own.rule}) would have {said}."]


def _details(task: TaskRecord, run: Run, store: Path, alone: bool) -> Iterator[RenderableType]:
    lines: list[str] = []
    if task.suggestion:
        lines.append(describe_suggestion(task.suggestion, task.failures, flags=True))
    if task.failures:
        lines += grouped_lines(task.failures, task.advice)
    elif task.reason:
        lines.append(task.reason)
    if task.traceback and task.verdict != Verdict.WRONG:
        lines += task.traceback.splitlines()[-_TRACEBACK_LINES:]
    lines += _disagreement(task) + task.notes + task.excuses
    if task.passed and (lines or alone):
        lines.append(f"Judged on {task.domain}." if task.domain else "")
    if not any(lines):
        return
    counts = f", {task.counts}" if task.passed < task.total else ""
    yield Text(printable(f"\n{task.title} {task.dtype}: {task.verdict}{counts}"), "bold")
    if task.failures:
        lines.append(replay_command(run.id, task, task.failures[0], store))
    for line in printable("\n".join(lines)).split("\n"):  # one that wraps keeps its indent
        words = line.lstrip(" ")
        indent = 2 + min(len(line) - len(words), _DEEPEST_INDENT)
        yield Padding(Text(words, overflow="fold"), (0, 0, 0, indent), expand=False)
