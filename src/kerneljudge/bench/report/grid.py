"""The grid of one benchmark and quantity: the last parameter runs across the columns."""

from collections.abc import Callable, Iterable, Sequence

from rich.cells import cell_len
from rich.text import Text

from kerneljudge.bench.report.values import with_spread
from kerneljudge.report import units
from kerneljudge.report.tables import Cell, Table, plain
from kerneljudge.store.bench_records import Result

_NOT_OK = {
    "skipped": ("n/a", "dim"),
    "missing": ("missing", "red"),
    "failed": ("failed", "red"),
    "timeout": ("timed out", "yellow"),
}
_VERDICT_STYLES = {"faster": "green", "slower": "red", "cannot tell": ""}
_GAP = 3  # between columns


def benchmarks(results: Iterable[Result]) -> list[list[Result]]:
    """The results of each grid: those of one name, quantity and set of parameters."""
    groups: dict[tuple[str, ...], list[Result]] = {}
    for result in results:
        groups.setdefault((result.name, result.quantity, *result.labels), []).append(result)
    return list(groups.values())


def value_cell(result: Result) -> Text:
    return plain(with_spread(result)) if result.status == "ok" else Text(*_NOT_OK[result.status])


def speedup_cell(result: Result) -> Text:
    if result.speedup is None:
        return Text(*_NOT_OK["skipped"]) if result.status == "ok" else value_cell(result)
    return Text(units.speedup_verdict(result.speedup), _VERDICT_STYLES[result.speedup.verdict])


def grid(results: Sequence[Result], draw: Callable[[Result], Text], width: int) -> Table:
    """A row for each cell, if the grid would be wider than `width` or mostly blank."""
    *names, last = results[0].labels
    cells: dict[tuple[str, ...], dict[str, Text]] = {}
    for result in results:
        *row, column = result.labels.values()
        cells.setdefault(tuple(row), {})[column] = draw(result)
    columns = list(dict.fromkeys(column for row in cells.values() for column in row))
    if len(cells) * len(columns) <= 2 * len(results):  # not when parameters move together
        header = [*names, f"{last}\n{columns[0]}", *columns[1:]]
        rows = [[*row, *(drawn.get(one, "") for one in columns)] for row, drawn in cells.items()]
        if _width([header, *rows]) <= width:
            return Table(header, rows)
    return Table([*names, last, ""], [[*each.labels.values(), draw(each)] for each in results])


def _width(rows: Sequence[Sequence[Cell]]) -> int:
    columns = zip(*rows, strict=True)
    return sum(_GAP + max(cell_len(str(cell)) for cell in column) for column in columns)
