"""`report --conformance`: operators against candidates and types, from several runs of a store."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from kerneljudge.core.records import Run, TaskRecord, Verdict
from kerneljudge.core.settings import split_list
from kerneljudge.errors import InputError
from kerneljudge.report.run_failures import replay_command
from kerneljudge.report.tables import Table
from kerneljudge.report.units import significant
from kerneljudge.store.database import open_store
from kerneljudge.store.runs import list_runs, load_run, load_tasks
from kerneljudge.study.names import in_counting_order

KEY = (
    "A cell gives the verdict, the worst error in ULPs, and the margin. The error is taken in "
    "each case at the element that is furthest out for its budget. The margin is the most of the "
    "limit that a case used, so above 1 is wrong. * means that some cases were left out."
)
_NOT_JUDGED = (Verdict.UNTESTED, Verdict.MISSING)


class Column(NamedTuple):
    candidate: str
    dtype: str

    def __str__(self) -> str:
        return f"{self.candidate}, {self.dtype}"


@dataclass(frozen=True)
class Cell:
    task: TaskRecord
    run: int
    replay: str | None

    @property
    def verdict(self) -> str:
        return self.task.verdict + ("*" if "cases left out" in self.task.labels else "")

    @property
    def figures(self) -> str:
        ulps = self.task.error_ulps
        parts = [] if ulps is None else [f"{_number(ulps)} ULPs"]
        if self.task.margin is not None:
            parts.append(f"margin {_number(self.task.margin)}")
        return ", ".join(parts)


@dataclass(frozen=True)
class Conformance:
    runs: list[Run]
    columns: list[Column]
    rows: dict[str, dict[Column, Cell]]  # by operator or problem

    title = "kerneljudge conformance"
    key = KEY

    def counts(self, column: Column) -> Counter[Verdict]:
        return Counter(
            cells[column].task.verdict for cells in self.rows.values() if column in cells
        )

    @property
    def summary(self) -> Table:
        counts = [self.counts(column) for column in self.columns]
        verdicts = [verdict for verdict in Verdict if any(count[verdict] for count in counts)]
        rows = [
            (*column, *(str(count[verdict]) for verdict in verdicts))
            for column, count in zip(self.columns, counts, strict=True)
        ]
        return Table(("candidate", "dtype", *verdicts), rows, notes=list(map(_origin, self.runs)))

    @property
    def table(self) -> Table:
        rows = [
            (name, *(_text(cells.get(column)) for column in self.columns))
            for name, cells in self.rows.items()
        ]
        return Table(("task", *map(str, self.columns)), rows, notes=[KEY])

    @staticmethod
    def gravest(cells: dict[Column, Cell]) -> Verdict:
        verdicts = [cell.task.verdict for cell in cells.values()]
        return min(verdicts, key=lambda one: (one in _NOT_JUDGED, one is Verdict.PASS))


def gather(store: Path, chosen: Sequence[str]) -> Conformance:
    """Of every run, or of those chosen. Where a task was judged twice, the later run counts."""
    numbers = split_list(tuple(chosen))
    if bad := [number for number in numbers if not number.isdecimal() or len(number) > 18]:
        raise InputError(f"--runs takes the numbers of runs, not '{bad[0]}'.")
    rows: dict[str, dict[Column, Cell]] = {}
    with open_store(store) as database:
        runs = [load_run(database, number) for number in sorted(set(map(int, numbers)))]
        runs = runs or list_runs(database, "run")
        for run in runs:
            for task in load_tasks(database, run.id):
                failure = next(iter(task.failures), None)
                replay = replay_command(run.id, task, failure, store) if failure else None
                column = Column(_candidate(run), task.dtype)
                rows.setdefault(task.title, {})[column] = Cell(task, run.id, replay)
    if not rows:
        raise InputError(f"{store}: those runs hold no judged task.")
    used = {cell.run for cells in rows.values() for cell in cells.values()}
    columns = sorted({column for cells in rows.values() for column in cells})
    rows = {name: rows[name] for name in sorted(rows, key=in_counting_order)}
    return Conformance([run for run in runs if run.id in used], columns, rows)


def _candidate(run: Run) -> str:
    """Name a run's candidate, with the settings that change what a verdict means."""
    settings = run.settings
    terms = [
        str(settings[name])
        for name, usual in (("device", "cpu"), ("precision", "full"))
        if settings.get(name, usual) != usual
    ]
    if settings.get("slack"):
        terms.append(f"slack {settings['slack']:g}")
    terms += [*settings.get("ulp_limit", ()), *settings.get("assume", ())]
    return str(settings.get("candidate", "")) + (f" ({', '.join(terms)})" if terms else "")


def _origin(run: Run) -> str:
    versions = run.provenance.versions
    named = [name for name in ("torch", "onnxruntime", "onnxscript", "jax") if name in versions]
    cases = "problems" if run.settings.get("problems") else "+".join(run.settings.get("suite", ()))
    parts = [_candidate(run), cases, *(f"{name} {versions[name]}" for name in named)]
    unfinished = "" if run.finished_at else " It did not finish."
    return f"Run {run.id}: {', '.join(filter(None, parts))}.{unfinished}"


def _text(cell: Cell | None) -> str:
    return "" if cell is None else ": ".join(filter(None, (cell.verdict, cell.figures)))


def _number(value: float) -> str:
    if value >= 1e6:
        return f"{value:.1e}"
    return f"{value:.2g}" if value < 0.995 else significant(value)
