"""`bench --plot`: every measured quantity with its interval, and a benchmark's history.

A benchmark with a numeric parameter gets a panel of curves. All others share a panel of rows.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, NullLocator

from kerneljudge.bench.report.grid import benchmarks
from kerneljudge.bench.report.stored import History, commit_text
from kerneljudge.bench.report.values import amount
from kerneljudge.errors import InputError
from kerneljudge.outputs import writing
from kerneljudge.report.figures import palette
from kerneljudge.report.figures.page import Width, printed_style
from kerneljudge.report.run_failures import printable
from kerneljudge.store.bench_records import Result, is_number

_SUFFIXES = (".png", ".pdf", ".svg")
_PANEL_INCHES, _ROW_INCHES, _MARGIN_INCHES = 2.6, 0.16, 0.7
_MAX_PANELS, _MAX_LINES, _MAX_ROWS = 24, len(palette.MODEL_COLOURS), 300
_LOG_RANGE = 10  # values that span this factor get a logarithmic axis
_MAX_TICKS = 12
_LONGEST_LABEL = 56

Params = Mapping[str, Any]


class _Point(NamedTuple):
    place: float
    value: float
    below: float
    above: float


Lines = dict[str, list[_Point]]


@dataclass(frozen=True)
class Curves:
    """Where to draw, and against which parameter; by default each benchmark's first numeric one."""

    path: Path
    against: str | None = None

    def __post_init__(self) -> None:
        if self.path.suffix.lower() not in _SUFFIXES:
            raise InputError(f"{self.path}: --plot writes {', '.join(_SUFFIXES)} files.")

    def check(self, cells: Iterable[Sequence[Params]]) -> None:
        """Refuse a figure that cannot be drawn, given the cells of each benchmark."""
        axes = [(each, self._axis(each)) for each in cells]
        panels = sum(name is not None for _, name in axes)
        rows = sum(len(each) for each, name in axes if name is None)
        if self.against is not None and not panels:
            raise InputError(
                f"--plot needs values along a numeric parameter '{self.against}', with two values "
                f"or more and at most {_MAX_LINES} lines."
            )
        if panels > _MAX_PANELS or rows > _MAX_ROWS:
            raise InputError(
                f"--plot draws at most {_MAX_PANELS} benchmarks as curves and {_MAX_ROWS} other "
                f"cells, not {panels} and {rows}. Select fewer with -t or --param."
            )

    def write(self, results: Sequence[Result]) -> None:
        with printed_style():
            self._save(self.draw(results))

    def write_history(self, history: History) -> None:
        with printed_style():
            self._save(draw_history(history))

    def draw(self, results: Sequence[Result]) -> Figure:
        groups = [cells for cells in benchmarks(results) if any(c.status == "ok" for c in cells)]
        if not groups:
            raise InputError("--plot has nothing to draw: no cell was measured.")
        self.check({cells[0].name: [c.params for c in cells] for cells in groups}.values())
        curves, rows = [], dict[tuple[str, str], list[Result]]()
        for cells in groups:
            if name := self._axis([cell.params for cell in cells]):
                curves.append((cells, name))
            else:
                measured = (cell for cell in cells if cell.status == "ok")
                rows.setdefault((cells[0].quantity, cells[0].unit), []).extend(measured)
        heights = [_PANEL_INCHES] * len(curves)
        heights += [_MARGIN_INCHES + _ROW_INCHES * len(cells) for cells in rows.values()]
        figure, panels = _panels(heights)
        for axes, (cells, name) in zip(panels, curves, strict=False):
            _curves(axes, cells, name)
        for axes, cells in zip(panels[len(curves) :], rows.values(), strict=True):
            _rows(axes, cells)
        return figure

    def _save(self, figure: Figure) -> None:
        with writing(self.path) as draft:
            figure.savefig(draft, format=self.path.suffix[1:].lower())

    def _axis(self, cells: Sequence[Params]) -> str | None:
        """The numeric parameter to draw along, of those that leave few enough lines."""
        # An imported run's device is a number, and no scale.
        for name in sorted(cells[0], key=lambda name: name == "device"):
            values = [cell[name] for cell in cells]
            numeric = all(map(is_number, values)) and len({*values}) > 1
            lines = len({repr({**cell, name: None}) for cell in cells})
            wanted = name == self.against or (self.against is None and name != "device")
            if wanted and numeric and lines <= _MAX_LINES:
                return name
        return None


def draw_history(history: History) -> Figure:
    """A panel for each benchmark and quantity, and a line for each cell and machine."""
    groups: dict[tuple[str, str], list[Any]] = {}
    for run, result in history:
        if result.status == "ok":
            groups.setdefault((result.name, result.quantity), []).append((run, result))
    if not 0 < len(groups) <= _MAX_PANELS:
        raise InputError(
            f"--plot draws 1 to {_MAX_PANELS} measured benchmarks over time, not {len(groups)}."
        )
    figure, panels = _panels([_PANEL_INCHES] * len(groups))
    for axes, points in zip(panels, groups.values(), strict=True):
        _history(axes, points)
    return figure


def _panels(heights: Sequence[float]) -> tuple[Figure, list[Axes]]:
    """Make a column of panels, each in a subfigure so that long labels narrow no other."""
    figure = Figure(figsize=(Width.ICLR.inches, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights)
    return figure, [part.add_subplot() for part in parts.flat]


def _curves(axes: Axes, cells: Sequence[Result], name: str) -> None:
    lines: Lines = {}
    for cell in sorted(cells, key=lambda cell: cell.params[name]):
        if cell.value is not None:
            label = ", ".join(f"{key}={text}" for key, text in cell.labels.items() if key != name)
            lines.setdefault(label, []).append(_point(cell.params[name], cell))
    _lines(axes, lines, cells)
    places = sorted({point.place for points in lines.values() for point in points})
    if places[0] > 0 and places[-1] >= _LOG_RANGE * places[0]:
        axes.set_xscale("log")
    if len(places) <= _MAX_TICKS:
        axes.set_xticks(places, [f"{place:,}" for place in places])
        axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel(_label(name))


def _history(axes: Axes, history: History) -> None:
    ticks = {run.id: commit_text(run, result) or f"run {run.id}" for run, result in history}
    places = {number: at for at, number in enumerate(ticks)}
    several = len({run.provenance.machine["name"] for run, _ in history}) > 1
    lines: Lines = {}
    for run, result in history:
        words = [f"{key}={text}" for key, text in result.labels.items()]
        if several:
            words.append(run.provenance.machine["name"])
        lines.setdefault(", ".join(words), []).append(_point(places[run.id], result))
    if len(lines) > _MAX_LINES:
        raise InputError(
            f"--plot draws at most {_MAX_LINES} lines of a history, and {history[0][1].name} has "
            f"{len(lines)}. Name fewer cells, as in --history 'size=100,'."
        )
    _lines(axes, lines, [result for _, result in history])
    shown = range(0, len(ticks), math.ceil(len(ticks) / _MAX_TICKS))
    labels = list(ticks.values())
    axes.set_xticks(shown, [_label(labels[at]) for at in shown], rotation=45, ha="right")
    axes.set_xlabel(f"{history[0][0].started_at[:10]} to {history[-1][0].started_at[:10]}")


def _lines(axes: Axes, lines: Lines, cells: Sequence[Result]) -> None:
    handles = []
    for points, colour, shape in zip(
        lines.values(), palette.MODEL_COLOURS, cycle(palette.TREATMENT_SHAPES)
    ):
        places, values, *errors = zip(*points, strict=True)
        handles.append(
            axes.errorbar(
                places, values, errors, color=colour, marker=shape, markersize=2.5, capsize=1.5
            )
        )
    _value_axis(axes, axes.yaxis, cells)
    axes.set_title(_label(cells[0].name))
    if any(lines):
        axes.legend(handles, list(map(_label, lines)), loc="upper left", bbox_to_anchor=(1.01, 1))


def _rows(axes: Axes, cells: Sequence[Result]) -> None:
    places, values, *errors = zip(*(_point(at, cell) for at, cell in enumerate(cells)), strict=True)
    style: dict[str, Any] = {"linestyle": "none", "marker": "o", "markersize": 3}
    now = axes.errorbar(values, places, xerr=errors, color=palette.MODEL_COLOURS[0], **style)
    if before := [(cell.before.value, at) for at, cell in enumerate(cells) if cell.before]:
        (then,) = axes.plot(
            *zip(*before, strict=True), color=palette.MUTED, fillstyle="none", **style
        )
        labels = [_label(next(cell.baseline for cell in cells if cell.baseline)), "this run"]
        axes.legend([then, now], labels, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    axes.set_yticks(places, [_label(cell.title) for cell in cells])
    axes.set_ylim(len(cells) - 0.5, -0.5)
    _value_axis(axes, axes.xaxis, cells)


def _point(place: float, cell: Result) -> _Point:
    assert cell.value is not None
    below = 0.0 if cell.low is None else max(0.0, cell.value - cell.low)
    above = 0.0 if cell.high is None else max(0.0, cell.high - cell.value)
    return _Point(place, cell.value, below, above)


def _value_axis(axes: Axes, axis: Axis, cells: Sequence[Result]) -> None:
    letter, unit = "x" if axis is axes.xaxis else "y", cells[0].unit
    values = [cell.value for cell in cells if cell.value is not None]
    if min(values) > 0 and max(values) >= _LOG_RANGE * min(values):
        axes.set(**{f"{letter}scale": "log"})
        dense = letter == "y" and max(values) < 300 * min(values)
        axis.set_major_locator(
            LogLocator(subs=(1, 3) if dense else (1,), numticks=7 if letter == "x" else 15)
        )
        axis.set_minor_formatter(NullFormatter())
    else:
        axis.set_major_locator(MaxNLocator(5))
        if min(values) >= 0:
            axes.set(**{f"{letter}lim": (0, 1.08 * axis.get_view_interval()[1])})
    axis.set_major_formatter(FuncFormatter(lambda v, _: _label(amount(v, unit)) if v else "0"))
    notes = sorted({cell.reported.statistic if cell.reported else "median" for cell in cells})
    interval = ", 95% interval" if any(cell.low != cell.high for cell in cells) else ""
    axis.set_label_text(f"{cells[0].quantity.replace('_', ' ')} ({' or '.join(notes)}{interval})")
    axes.grid(color=palette.WASH)


def _label(text: str) -> str:
    """Shorten a long name to its end, which tells more than its start."""
    text = printable(text)
    return text if len(text) <= _LONGEST_LABEL else "…" + text[1 - _LONGEST_LABEL :]
