"""`plot roofline`: each timed case's rate of arithmetic, under the machine's limits."""

import math
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from kerneljudge.config import DEFAULT_STORE
from kerneljudge.core.names import short_name
from kerneljudge.core.records import Run, TaskRecord
from kerneljudge.errors import InputError
from kerneljudge.report.figures import marks, palette, scales, text
from kerneljudge.report.figures.canvas import Canvas
from kerneljudge.report.figures.looks import Look, control_look
from kerneljudge.report.figures.output import Drawing, FigureOptions, write
from kerneljudge.report.figures.page import SMALLEST_PT
from kerneljudge.report.figures.registry import Registry
from kerneljudge.report.roofline import share_text
from kerneljudge.report.units import counted, significant
from kerneljudge.store.database import open_store
from kerneljudge.store.runs import load_run, load_tasks
from kerneljudge.study.rooflines import roofline_points

_GIGA = 1e9
_MOST_NUMBERED = 16  # cases; any more, and the key would be larger than the figure
_RIGHT = 8.0  # for half of the last tick's label
_KEY_NAME = 150.0  # points
_DASHES = ("solid", (0, (4, 1.5)))
_TENSOR = re.compile(r"T\(\[([\d, ]+)\]")


@dataclass(frozen=True, kw_only=True)
class Options(FigureOptions):
    """Draw a run's timed cases under the machine's limits. The positional argument is its store."""

    run: int | None = None
    """The run's id; the latest if not given."""


def plot(options: Options) -> Path:
    return write("roofline", options, draw)


def draw(options: Options) -> Drawing:
    store, run, tasks = _load(options)
    table = roofline_points(tasks)
    if table.empty:
        raise InputError(
            f"Run {run.id} has no timed case with a limit. Time it on a quiet machine, or with "
            "--limits."
        )
    points = table[table["operations"] > 0]
    if points.empty:
        raise InputError(f"No case of run {run.id} does arithmetic, so none has a place here.")
    canvas, registry = Canvas(options.width.inches), Registry()
    axes = _axes(canvas, points)
    key = _marks(axes, points, run, registry) + _roofs(axes, points)
    key.append(marks.Entry("", f"Medians, {text.count_of([len(points)], 'Case')}; No Intervals"))
    if len(points) <= _MOST_NUMBERED:
        key += _numbers(axes, points)
    absent = _absent(table, len(points), tasks)
    key += [marks.Entry("", f"Not Drawn: {what}") for what in absent]
    notes = [f"Not drawn: {what.lower()}." for what in absent]
    return Drawing(canvas.finish(key, handle=1.8), {"": table}, notes + registry.notes, [store])


def _load(options: Options) -> tuple[Path, Run, list[TaskRecord]]:
    if options.experiment or options.setups:
        raise InputError("--experiment and --setups choose observations. Here, use --run.")
    if len(options.observations) > 1:
        raise InputError("A roofline is of one run on one machine. Name one store.")
    (store,) = options.observations or (DEFAULT_STORE,)
    with open_store(store) as database:
        run = load_run(database, options.run)
        tasks = load_tasks(database, run.id)
    return store, run, tasks


def _axes(canvas: Canvas, points: pd.DataFrame) -> Axes:
    height = min(170.0, 0.6 * canvas.width)
    rates = pd.concat([points["operations_per_second"], _baseline_rates(points), points["peak"]])
    upright = scales.log_scale("GFLOP/s", _reach(rates / _GIGA), height, _tick)
    label = "Arithmetic Intensity (Operations per Byte)"
    axes, wide = canvas.frame(upright, "roofline", _RIGHT, label)
    intensities = _reach(pd.concat([points["intensity"], points["peak"] / points["bandwidth"]]))
    scales.log_scale("", intensities, wide, _tick, scales.ACROSS_PITCH).apply(axes, across=True)
    return axes


def _reach(values: "pd.Series[float]") -> list[float]:
    """An axis's ends, which leave room for the marks' numbers and for both slopes of a roof."""
    return [values.min() / 1.7, values.max() * 1.7]


def _tick(value: float) -> str:
    return f"{value:,.10g}"


def _baseline_rates(points: pd.DataFrame) -> "pd.Series[float]":
    return 1e3 * points["operations"] / points["baseline_ms"]


def _marks(axes: Axes, points: pd.DataFrame, run: Run, registry: Registry) -> list[marks.Entry]:
    candidate = Path(str(run.settings.get("candidate", "kernel"))).stem or "kernel"
    baseline = registry.name("compilers", str(run.settings.get("baseline", "aten")))
    colour = registry.colours("compilers", [candidate])[candidate]
    own = Look(colour, palette.COMPILER_SHAPE)
    control, intensities = control_look(colour), points["intensity"]
    marks.dots(axes, intensities, _baseline_rates(points) / _GIGA, control, 5.5)
    marks.dots(axes, intensities, points["operations_per_second"] / _GIGA, own, 4.0)
    return [
        marks.look_entry(own, registry.name("compilers", candidate)),
        marks.look_entry(control, f"Baseline: {baseline}"),
    ]


def _roofs(axes: Axes, points: pd.DataFrame) -> list[marks.Entry]:
    """The least and the greatest of the cases' roofs, and each case's own limit as a dash."""
    bandwidths, peaks = ((points[rate] / _GIGA).round(6) for rate in ("bandwidth", "peak"))
    roofs = dict.fromkeys([(bandwidths.max(), peaks.max()), (bandwidths.min(), peaks.min())])
    left, right = axes.get_xlim()
    key: list[marks.Entry] = []
    names = ["Highest Roof", "Lowest Roof"] if len(roofs) > 1 else ["Roof"]
    for (bandwidth, peak), which, dashes in zip(roofs, names, _DASHES, strict=False):
        xs = sorted((left, peak / bandwidth, right))
        ink: dict[str, Any] = {"color": palette.INK, "linestyle": dashes, "linewidth": 0.7}
        axes.add_line(Line2D(xs, [min(peak, bandwidth * x) for x in xs], gid="roof", **ink))
        label = f"{which}: {significant(bandwidth)} GB/s, {significant(peak)} GFLOP/s"
        key.append(marks.line_entry(label, **ink))
    if len(roofs) > 1:
        limits = points["operations_per_second"] / points["share"] / _GIGA
        dash: dict[str, Any] = {"color": palette.MUTED, "ls": "none", "marker": "_", "ms": 7}
        axes.add_line(Line2D(points["intensity"], limits, gid="limit", zorder=1.9, **dash))
        key.append(marks.line_entry("Limit at a Case's Size and Type", **dash))
    return key


def _numbers(axes: Axes, points: pd.DataFrame) -> list[marks.Entry]:
    """Marks that lie together share one label, which lists their numbers."""
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    labels: dict[tuple[float, float], list[str]] = {}
    key = []
    cases = points.sort_values("intensity").to_dict("records")
    several_dtypes = points["dtype"].nunique() > 1
    for number, point in enumerate(cases, 1):
        x, y = point["intensity"], point["operations_per_second"] / _GIGA
        near = (
            place
            for place in labels
            if abs(math.log(place[0] / x)) < 0.05 * math.log(right / left)
            and abs(math.log(place[1] / y)) < 0.05 * math.log(top / bottom)
        )
        labels.setdefault(next(near, (x, y)), []).append(str(number))
        name = text.shortened(_case_name(point, several_dtypes), SMALLEST_PT, _KEY_NAME)
        key.append(marks.Entry(str(number), f"{name}: {share_text(point['share'])}"))
    for place, numbers in labels.items():
        words = ", ".join(numbers)
        axes.annotate(words, place, (5, -2), textcoords="offset points", size=SMALLEST_PT, va="top")
    return key


def _case_name(point: Mapping[Hashable, Any], with_dtype: bool) -> str:
    """A kernel and its tensors' shapes. The figure's table has the whole call."""
    kernel = " ".join(map(short_name, point["kernel"].split()))  # a sample's number may follow
    shapes = [
        sizes.replace(", ", "\N{MULTIPLICATION SIGN}") for sizes in _TENSOR.findall(point["shape"])
    ]
    dtype = f" {point['dtype']}" if with_dtype else ""
    return f"{kernel}{dtype} {', '.join(shapes) or point['shape']}"


def _absent(table: pd.DataFrame, drawn: int, tasks: list[TaskRecord]) -> list[str]:
    absent = []
    if moves := len(table) - drawn:
        absent.append(f"{counted(moves, 'Case')} Without Arithmetic")
    if unplaced := sum(roofline_points([task]).empty for task in tasks):
        absent.append(f"{counted(unplaced, 'Task')} Failed, Untimed or Without a Limit")
    return absent
