"""`plot kernel-runs`: every slot of a planned repeat as a dot, per kernel and model."""

import math
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from kerneljudge.errors import InputError
from kerneljudge.report.figures import kernel_axis, marks, palette, scales, text
from kerneljudge.report.figures.canvas import EDGE, Canvas, evenly
from kerneljudge.report.figures.looks import Looks, model_of
from kerneljudge.report.figures.output import RESULT, CostOptions, Drawing, columns, unpriced, write
from kerneljudge.report.figures.page import SMALLEST_PT
from kerneljudge.stats.estimate import MIN_VALUES, Estimate
from kerneljudge.stats.repeats import Spread, log_density
from kerneljudge.store.observations import Status
from kerneljudge.study.cautions import cautions
from kerneljudge.study.cells import GRADED, Series
from kerneljudge.study.repeats import Repeat, Sample, repeats
from kerneljudge.study.scope import Scope
from kerneljudge.study.selection import Selection
from kerneljudge.study.tags import find_tag

MAX_COLUMNS = 600  # kernels times setups
_COLUMN = 7.0  # the narrowest column with boxes, crosses and intervals, in points
_DENSE_COLUMN = 1.0  # and with dots alone
_BANDS_ON_A_PAGE = 2
_FILLED = 0.86  # of a kernel's slot
_FEWEST_IN_A_BOX = 5  # it shows five numbers, so fewer runs are better read as dots
_GAP = 7.0  # between rows
_UNKNOWN = Spread(Estimate(math.nan), math.nan, math.nan, math.nan, math.nan)


class Style(StrEnum):
    BOX = "box"
    VIOLIN = "violin"


@dataclass(frozen=True, kw_only=True)
class Options(CostOptions):
    """Draw every run of a planned repeat: speedup, tokens and the share solved."""

    tag: Path | None = None
    """The repeat's kernels: a tag file, or a tag registered in pyproject.toml."""
    conditions: str | None = None
    """The conditions to set side by side, comma-separated, in this order."""
    style: Style = Style.BOX
    """Quartiles with whiskers to the extremes, or a density with the median and its interval."""
    allow_owed: bool = False
    """Draw although some runs are not graded yet, and leave those out."""


def plot(options: Options) -> Path:
    return write("kernel-runs", options, draw)


def draw(options: Options) -> Drawing:
    study = options.study(options.observations)
    selection = Selection(options.experiment, options.setups, conditions=options.conditions)
    setups = sorted(selection.of(study.series.values()), key=lambda s: (model_of(s), s.language))
    if not setups:
        raise InputError("The observations hold no setup.")
    tag = find_tag(options.tag) if options.tag else None
    kernels, baseline = study.kernels(tag, setups), study.baseline(setups)
    if len(kernels) * len(setups) > MAX_COLUMNS:
        raise InputError(
            f"{len(kernels)} kernels by {len(setups)} setups are more than the {MAX_COLUMNS} "
            "columns of one figure. Narrow it with --tag or --setups."
        )
    found = repeats(study, setups, kernels, allow_owed=options.allow_owed)
    scope, looks = Scope(study, setups, kernels, baseline), Looks(setups, study.series.values())
    figure = _Painter(found, scope, looks, options).paint()
    runs = pd.concat([one.runs for one in found])
    runs = runs.assign(solved=(runs["status"] == Status.SOLVED).astype(int), n=1)
    tables = {
        "": pd.DataFrame(_statistics(one, scope, options.style) for one in found),
        "-runs": runs[["series", "kernel", "slot", *RESULT]],
    }
    notes = [*cautions(study, setups, kernels), *unpriced(scope, options.cost_model)]
    return Drawing(figure, tables, looks.registry.notes + notes, [tag])


class _Painter:
    def __init__(self, found: list[Repeat], scope: Scope, looks: Looks, options: Options) -> None:
        self.found, self.scope, self.looks, self.options = found, scope, looks, options
        self.canvas, setups, count = Canvas(options.width.inches), scope.setups, len(scope.kernels)
        speedups = [value for one in found for value in one.values("speedup")]
        self.rows = {"speedup": scales.ratio_scale("Speedup", speedups, 74.0)}
        if tokens := [value for one in found for value in one.values("tokens")]:
            self.rows["tokens"] = scales.log_scale("Tokens", tokens, 46.0)
        self.rows["solved"] = scales.share_scale("Solved", [], 36.0)
        self.left = scales.margin(self.rows.values())
        room = self.canvas.width - self.left - EDGE
        most = int(room * _FILLED / (_COLUMN * len(setups)))
        if not most:
            raise InputError(f"{len(setups)} setups do not fit side by side. Narrow --setups.")
        self.dense = count > most * _BANDS_ON_A_PAGE
        if self.dense:
            fitting = int(room * _FILLED / (_DENSE_COLUMN * len(setups)))
            most = min(fitting, math.ceil(count / _BANDS_ON_A_PAGE))
        self.per_band = evenly(count, most)
        self.pitch = room / self.per_band
        self.column = _FILLED / len(setups)  # in kernels
        self.half = min(0.42 * self.column, 9 / self.pitch)
        self.size = 1.7 if self.dense else float(np.clip(0.2 * self.column * self.pitch, 2.0, 3.0))
        self.merged = False  # whether one cross stands for several runs

    def paint(self) -> Figure:
        kernels = self.scope.kernels
        bare = kernel_axis.in_one_folder(kernels)
        for start in range(0, len(kernels), self.per_band):
            band = kernels[start : start + self.per_band]
            if self.dense:
                names = kernel_axis.numbers(band, self.pitch, bare=bare, first=start + 1)
            else:
                names = kernel_axis.fit_names(band, self.pitch, bare=bare)
            self._band(band, names)
        if names.numbered:
            self.canvas.bottom_label((self.left + self.canvas.width) / 2, names.numbered)
        return self.canvas.finish(self._key())

    def _key(self) -> list[marks.Entry]:
        found = self.found
        key = [marks.look_entry(self.looks.of(one), self._label(one)) for one in self.scope.setups]
        key += [*marks.baseline_entries(self.scope), marks.PENDING_ENTRY]
        if owed := sum(one.owed for one in found):
            key.append(marks.Entry("", f"Owed or Untested Runs Left Out: {owed}"))
        if blank := sum(not one.graded for one in found):
            key.append(marks.Entry("", f"No Graded Run: {blank} of {len(found)} Columns"))
        if untimed := sum(one.solved - len(one.values("speedup")) for one in found):
            key.append(marks.Entry("", f"Solved Runs Without a Speedup: {untimed}"))
        crossed = "One or More Unsolved" if self.merged else "Unsolved"
        outline = Patch(facecolor=palette.HOLLOW, edgecolor=palette.MUTED, linewidth=0.5)
        enough = f"from {_FEWEST_IN_A_BOX} Runs"
        key += [
            marks.cross_entry(f"Cross: {crossed}, Drawn at 1x"),
            marks.line_entry("Median", "median", color=palette.INK, linewidth=0.7),
            marks.Entry(outline, f"Quartiles and Extremes, {enough}", "box"),
            marks.Entry(outline, f"Density, {enough}", "violin"),
        ]
        longest = max(len(one.values(name)) for one in found for name in ("speedup", "tokens"))
        if self.options.style == Style.VIOLIN and longest >= MIN_VALUES and not self.dense:
            key.append(marks.interval_entry("Percentile Bootstrap", f"from {MIN_VALUES} Runs"))
        count = text.count_of((one.graded for one in found), "Run")
        if self.dense:
            return [*key, marks.Entry("", f"Unsolved Runs Have No Speedup; {count}, No Interval")]
        return [*key, marks.interval_entry("Clopper-Pearson", count)]

    def _band(self, kernels: list[str], names: kernel_axis.Names) -> None:
        canvas, axes = self.canvas, {}
        for name, scale in self.rows.items():
            canvas.y += _GAP
            (axes[name],) = canvas.row(scale, name, (self.left, self.pitch * len(kernels)))
            axes[name].set_xlim(-0.5, len(kernels) - 0.5)
            kernel_axis.stripe(axes[name], len(kernels), self.pitch)
        setups = self.scope.setups
        for one in self.found:
            if one.kernel in kernels:
                place = setups.index(one.series) - (len(setups) - 1) / 2
                self._repeat(axes, kernels.index(one.kernel) + place * self.column, one)
        names.apply(axes["solved"])
        canvas.y += names.room(names.below)

    def _repeat(self, axes: dict[str, Axes], x: float, one: Repeat) -> None:
        look, runs = self.looks.of(one.series), one.runs
        slots = len(runs) + one.pending
        places = x + 1.7 * self.half * ((np.arange(slots) + 0.5) / slots - 0.5)
        xs, status = places[: len(runs)], runs["status"].to_numpy()
        for name, sample in one.samples.items():
            known = runs[name].notna().to_numpy() & np.isin(status, GRADED)
            marks.dots(axes[name], xs[known], sample.values, look, self.size)
            self._summary(axes[name], x, sample)
        if self.dense:
            if one.solve_rate:
                marks.dots(axes["solved"], [x], [one.solve_rate.value], look, self.size)
            return
        failed = xs[status == Status.FAILED].tolist()
        if any(np.diff(failed) * self.pitch < marks.CROSS_PITCH * 0.7):
            failed, self.merged = [x], True  # the solved row gives their number
        marks.crosses(axes["speedup"], failed, look, self.size)
        if self.options.mark_pending and one.owed + one.pending:
            top = self.rows["speedup"].limits[1]  # at 1x it would hide among the crosses
            marks.pending(axes["speedup"], x, top, look.colour)
        if one.solve_rate:
            marks.estimate(axes["solved"], x, one.solve_rate, look, self.size + 0.6)
            count = f"{one.solved}/{one.graded}"
            if text.width(f"{slots}/{slots}", SMALLEST_PT) + 1 <= self.column * self.pitch:
                above = axes["solved"].get_xaxis_transform()
                axes["solved"].text(x, 1, count, transform=above, size=SMALLEST_PT, ha="center")

    def _summary(self, axes: Axes, x: float, sample: Sample) -> None:
        if len(sample.values) < 2:
            return
        if len(sample.values) >= _FEWEST_IN_A_BOX and not self.dense:
            if self.options.style == Style.VIOLIN:
                self._violin(axes, x, sample)
            else:
                self._box(axes, x, sample.spread)
        ends, median = [x - self.half, x + self.half], sample.spread.median.value
        axes.plot(ends, [median] * 2, color=palette.INK, linewidth=0.7, zorder=4, gid="median")

    def _box(self, axes: Axes, x: float, spread: Spread) -> None:
        ink: dict[str, Any] = {"color": palette.MUTED, "linewidth": 0.45, "zorder": 2}
        corner, tall = (x - self.half, spread.q1), spread.q3 - spread.q1
        axes.add_artist(Rectangle(corner, 2 * self.half, tall, fill=False, gid="box", **ink))
        ends = [spread.least, spread.q1, math.nan, spread.q3, spread.most]
        axes.plot([x] * 5, ends, gid="whiskers", **ink)

    def _violin(self, axes: Axes, x: float, sample: Sample) -> None:
        if density := log_density(sample.values):
            ys, heights = np.array(density).T
            body = axes.fill_betweenx(ys, x - self.half * heights, x + self.half * heights)
            body.set(facecolor=palette.HOLLOW, edgecolor=palette.MUTED, lw=0.35, gid="violin")
        marks.interval(axes, x, sample.bootstrapped_median, size=0)

    def _label(self, series: Series) -> str:
        own = [one for one in self.found if one.series == series]
        priced = sum(len(one.values("tokens")) for one in own)
        graded, label = sum(one.graded for one in own), self.looks.labels[series]
        if "tokens" in self.rows and priced < graded:
            return f"{label} ({marks.coverage(priced, graded, 'Run')})"
        return label


def _statistics(one: Repeat, scope: Scope, style: Style) -> dict[str, object]:
    cells = scope.study.cells(one.series)
    row = {
        "setup": one.series.setup,
        "model": one.series.model,
        "condition": one.series.condition,
        "kernel": one.kernel,
        "solved": one.solved,
        "n": one.graded,
        "owed": one.owed,
        "pending": one.pending,
        **columns("solve_rate", one.solve_rate),
        **{name: cells[name].get(one.kernel) for name in ("baseline_ms", "candidate_ms")},
    }
    for name in ("speedup", "tokens"):
        sample = one.samples.get(name)
        spread = sample.spread if sample else _UNKNOWN
        extent = {"min": spread.least, "q1": spread.q1, "q3": spread.q3, "max": spread.most}
        extent["iqr"] = spread.q3 - spread.q1
        row |= columns(name, spread.median) | {f"{name}_{part}": extent[part] for part in extent}
        if sample and style == Style.VIOLIN:
            row[f"{name}_bootstrap_low"] = sample.bootstrapped_median.low
            row[f"{name}_bootstrap_high"] = sample.bootstrapped_median.high
    return row | {"number": scope.kernels.index(one.kernel) + 1}
