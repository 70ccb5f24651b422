"""The grid of one benchmark and quantity: the last parameter runs across the columns."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from rich import box
from rich.cells import cell_len
from rich.table import Table
from rich.text import Text

from kerneljudge.bench.report.values import with_spread
from kerneljudge.report import units
from kerneljudge.report.tables import plain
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


def grids(results: Sequence[Result], draw: Callable[[Result], Text], width: int) -> Iterator[Table]:
    """One table, or several if the columns are too many for `width`. No value is ever cut."""
    names = list(results[0].labels)
    last = names.pop() if names and not _is_sparse(results) else ""
    cells: dict[tuple[str, ...], dict[str, Text]] = {}
    for result in results:
        row = tuple(result.labels[name] for name in names)
        cells.setdefault(row, {})[result.labels.get(last, "")] = draw(result)
    columns = list(dict.fromkeys(column for row in cells.values() for column in row))
    room = width - sum(
        _GAP + max(map(cell_len, (name, *(row[at] for row in cells))))
        for at, name in enumerate(names)
    )
    widths = {
        column: max(
            cell_len(column),
            cell_len(last),
            *(row[column].cell_len for row in cells.values() if column in row),
        )
        for column in columns
    }
    for part in _fitting(widths, room):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, show_header=bool(names or last))
        for name in names:
            table.add_column(plain(name), overflow="fold")
        for column in part:
            heading = f"{last}\n{column}" if last and column == part[0] else column
            table.add_column(plain(heading), justify="right", overflow="fold")
        for labels, drawn in cells.items():
            table.add_row(*map(plain, labels), *(drawn.get(column, Text()) for column in part))
        yield table


def _is_sparse(results: Sequence[Result]) -> bool:
    """Whether most of the grid would be blank, as when parameters move together."""
    labels = [tuple(result.labels.values()) for result in results]
    rows, columns = {each[:-1] for each in labels}, {each[-1] for each in labels}
    return len(rows) * len(columns) > 2 * len(results)


def _fitting(widths: dict[str, int], room: int) -> list[list[str]]:
    parts: list[list[str]] = []
    left = 0
    for column, width in widths.items():
        if not parts or width + _GAP > left:
            parts.append([])
            left = room
        parts[-1].append(column)
        left -= width + _GAP
    return parts
