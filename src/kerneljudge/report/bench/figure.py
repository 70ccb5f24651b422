"""Time against a numeric parameter, with intervals: a panel for each benchmark and quantity."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from kerneljudge.errors import InputError
from kerneljudge.report.figures import palette
from kerneljudge.report.figures.page import Width, printed_style
from kerneljudge.report.units import seconds
from kerneljudge.store.bench_records import TIMES, Result, is_number
from kerneljudge.study.csvfile import replacing

_SUFFIXES = (".png", ".pdf", ".svg")
_PANEL_INCHES = 2.6
_MAX_PANELS, _MAX_LINES = 24, len(palette.MODEL_COLOURS)
_LOG_RANGE = 10  # values that span this factor get a logarithmic axis
_MAX_TICKS = 12

Params = Mapping[str, Any]


@dataclass(frozen=True)
class Curves:
    """Where to draw, and against which parameter; by default each benchmark's first numeric one."""

    path: Path
    against: str | None = None

    def check(self, benchmarks: Iterable[Sequence[Params]]) -> None:
        """Refuse a figure that cannot be drawn, given the cells of each timed benchmark."""
        if self.path.suffix.lower() not in _SUFFIXES:
            raise InputError(f"{self.path}: --plot writes {', '.join(_SUFFIXES)} files.")
        drawn = [(cells, name) for cells in benchmarks if (name := self._axis(cells))]
        if not drawn:
            which = "parameter" if self.against is None else f"parameter '{self.against}'"
            raise InputError(f"--plot needs times along a numeric {which} with two values or more.")
        lines = max(len({repr({**cell, name: None}) for cell in cells}) for cells, name in drawn)
        if len(drawn) > _MAX_PANELS or lines > _MAX_LINES:
            raise InputError(
                f"--plot draws at most {_MAX_PANELS} benchmarks of {_MAX_LINES} lines each, "
                f"not {len(drawn)} of up to {lines}. Select fewer with -t or --param."
            )

    def write(self, results: Sequence[Result]) -> None:
        with printed_style(), replacing(self.path) as draft:
            self.draw(results).savefig(draft, format=self.path.suffix[1:].lower())

    def draw(self, results: Sequence[Result]) -> Figure:
        groups: dict[tuple[str, str], list[Result]] = {}
        for result in results:
            if result.quantity in TIMES:
                groups.setdefault((result.name, result.quantity), []).append(result)
        measured = [cells for cells in groups.values() if any(c.status == "ok" for c in cells)]
        self.check({cells[0].name: [c.params for c in cells] for cells in measured}.values())
        panels = [
            (cells, name) for cells in measured if (name := self._axis([c.params for c in cells]))
        ]
        size = (Width.ICLR.inches, _PANEL_INCHES * len(panels))
        figure = Figure(figsize=size, layout="constrained")
        for at, (cells, name) in enumerate(panels, 1):
            _panel(figure.add_subplot(len(panels), 1, at), cells, name)
        return figure

    def _axis(self, cells: Sequence[Params]) -> str | None:
        for name in cells[0]:
            values = [cell[name] for cell in cells]
            if self.against in (None, name) and all(map(is_number, values)) and len({*values}) > 1:
                return name
        return None


def _panel(axes: Axes, cells: Sequence[Result], name: str) -> None:
    lines: dict[str, list[tuple[float, float, float, float]]] = {}
    for cell in sorted(cells, key=lambda cell: cell.params[name]):
        if cell.value is not None:
            label = ", ".join(f"{key}={text}" for key, text in cell.labels.items() if key != name)
            below = 0.0 if cell.low is None else cell.value - cell.low
            above = 0.0 if cell.high is None else cell.high - cell.value
            lines.setdefault(label, []).append((cell.params[name], cell.value, below, above))
    handles = []
    for points, colour, shape in zip(
        lines.values(), palette.MODEL_COLOURS, cycle(palette.TREATMENT_SHAPES)
    ):
        xs, ys, *errors = zip(*points, strict=True)
        handles.append(
            axes.errorbar(xs, ys, errors, color=colour, marker=shape, markersize=2.5, capsize=1.5)
        )
    _scale(axes, [point for points in lines.values() for point in points])
    axes.set(title=cells[0].name, xlabel=name)
    axes.set_ylabel(f"{cells[0].quantity.replace('_', ' ')} (median, 95% interval)")
    if any(lines):
        axes.legend(handles, list(lines), loc="upper left", bbox_to_anchor=(1.01, 1))


def _scale(axes: Axes, points: Sequence[tuple[float, ...]]) -> None:
    xs, ys = sorted({point[0] for point in points}), [point[1] for point in points]
    if xs[0] > 0 and xs[-1] >= _LOG_RANGE * xs[0]:
        axes.set_xscale("log")
    if len(xs) <= _MAX_TICKS:
        axes.set_xticks(xs, [f"{x:,}" for x in xs])
        axes.xaxis.set_minor_locator(NullLocator())
    if min(ys) > 0 and max(ys) >= _LOG_RANGE * min(ys):
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3) if max(ys) < 300 * min(ys) else (1,)))
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: seconds(value) if value else "0"))
    axes.grid(color=palette.WASH)
