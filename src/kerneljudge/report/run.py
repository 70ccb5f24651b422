"""A run in the terminal, and as a JSON document."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from kerneljudge.core.records import Run, TaskRecord, Verdict
from kerneljudge.report import units
from kerneljudge.report.roofline import roofline_table
from kerneljudge.report.run_failures import grouped_lines, printable, replay_command
from kerneljudge.report.scores import scores_table
from kerneljudge.study.scores import Scores

_STYLES = {Verdict.PASS: "green", Verdict.UNTESTED: "yellow", Verdict.MISSING: "yellow"}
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
        line = printable(f"{_title(task)} {task.dtype}: {task.verdict}")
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
        _task_table(tasks),
        *(part for task in tasks if shapes and task.timings for part in _shape_table(task)),
        *([Group(Text(), rooflines)] if rooflines.rows else []),
        *(part for task in tasks for part in _details(task, run, store)),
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


def _title(task: TaskRecord) -> str:
    return f"{task.name} #{task.sample}" if task.sample else task.name


def _task_table(tasks: Sequence[TaskRecord]) -> Table:
    dtypes = sorted({task.dtype for task in tasks})
    columns: dict[str, Callable[[TaskRecord], str | Text]] = {
        f"task ({dtypes[0]})" if len(dtypes) == 1 else "task": lambda task: printable(
            _title(task) + "".join(f" [{label}]" for label in task.labels)
        ),
        "dtype": lambda task: task.dtype if len(dtypes) > 1 else "",
        "verdict": lambda task: Text(task.verdict, _STYLES.get(task.verdict, "bold red")),
        "own check": _own_check,
        "cases": lambda task: f"{task.passed}/{task.total}" if task.total else "",
        "margin": lambda task: _margin(task.margin),
        "speedup [95%]": _speed,
        "set-up": lambda task: _seconds(task.setup_seconds if task.timings else None),
        "1st call": lambda task: _seconds(task.first_call_seconds if task.timings else None),
    }
    cells = {title: list(map(cell, tasks)) for title, cell in columns.items()}
    cells = {title: column for title, column in cells.items() if any(column)}
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for position, title in enumerate(cells):
        table.add_column(Text(title), overflow="fold", no_wrap=position > 0)
    for row in zip(*cells.values(), strict=True):
        table.add_row(*(Text(cell) if isinstance(cell, str) else cell for cell in row))
    return table


def _shape_table(task: TaskRecord) -> Iterator[RenderableType]:
    yield Text(printable(f"\n{_title(task)} {task.dtype}"), "bold")
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    table.add_column("shape", overflow="fold")
    for title in ("calls", "baseline", "kernel"):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column(Text("speedup [95%]"), no_wrap=True)
    for timing in task.timings:
        speed = f"{units.speedup(timing.speedup)} {timing.speedup.verdict}"
        times = map(units.seconds, (timing.baseline_seconds, timing.candidate_seconds))
        cells = (timing.call, f"{timing.count:,}", *times, "overhead" if timing.overhead else speed)
        table.add_row(*(Text(printable(cell)) for cell in cells))
    yield table


def _own_check(task: TaskRecord) -> str:
    if task.own_check is None:
        return ""
    return "accepts" if task.own_check.accepts else "rejects"


def _disagreement(task: TaskRecord) -> list[str]:
    own = task.own_check
    if own is None or own.accepts == (task.verdict == Verdict.PASS):
        return []
    said = "accepted it" if own.accepts else f"rejected {own.total - own.passed} of its cases"
    return [f"{own.harness}'s own check ({own.rule}) would have {said}."]


def _speed(task: TaskRecord) -> str:
    if task.speedup:
        return f"{units.speedup(task.speedup)} {task.speedup.verdict}"
    return "overhead only" if task.timings else ""


def _margin(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if 10 <= value < 1e6 else f"{value:.2g}"


def _seconds(value: float | None) -> str:
    return "" if value is None else units.seconds(value)


def _details(task: TaskRecord, run: Run, store: Path) -> Iterator[RenderableType]:
    lines: list[str] = []
    if task.failures:
        lines += grouped_lines(task.failures, task.advice)
    elif task.reason:
        lines.append(task.reason)
    if task.traceback and task.verdict != Verdict.WRONG:
        lines += task.traceback.splitlines()[-_TRACEBACK_LINES:]
    lines += _disagreement(task) + task.notes + task.excuses
    if not lines:
        return
    failed = f", {task.total - task.passed} of {task.total} cases failed" if task.failures else ""
    yield Text(printable(f"\n{_title(task)} {task.dtype}: {task.verdict}{failed}"), "bold")
    if task.failures:
        lines.append(replay_command(run.id, task, task.failures[0], store))
    for line in printable("\n".join(lines)).split("\n"):  # one that wraps keeps its indent
        words = line.lstrip(" ")
        indent = 2 + min(len(line) - len(words), _DEEPEST_INDENT)
        yield Padding(Text(words, overflow="fold"), (0, 0, 0, indent), expand=False)
