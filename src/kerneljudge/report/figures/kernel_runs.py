"""`plot kernel-runs`: every slot of a planned repeat as a dot, per kernel and model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from kerneljudge.errors import InputError
from kerneljudge.report.figures import kernel_axis, marks, palette, scales, text
from kerneljudge.report.figures.canvas import EDGE, Canvas
from kerneljudge.report.figures.looks import Look, Looks, model_of
from kerneljudge.report.figures.output import CostOptions, Drawing, columns, unpriced, write
from kerneljudge.report.figures.page import SMALLEST_PT
from kerneljudge.report.figures.registry import Registry
from kerneljudge.stats.estimate import MIN_VALUES
from kerneljudge.stats.repeats import Spread
from kerneljudge.store.observations import Status
from kerneljudge.study.cautions import cautions
from kerneljudge.study.cells import GRADED, Series
from kerneljudge.study.repeats import Repeat, Sample, Violin, repeats
from kerneljudge.study.selection import Selection
from kerneljudge.study.tags import find_tag

MAX_COLUMNS = 600  # kernels times setups
_COLUMN = 7.0  # the narrowest column with boxes, crosses and intervals, in points
_DENSE_COLUMN = 1.0  # and with dots alone
_BANDS_ON_A_PAGE = 2
_FILLED = 0.86  # of a kernel's slot
_FEWEST_IN_A_BOX = 5  # it shows five numbers, so fewer runs are better read as dots
_GAP = 7.0  # between rows
_HEIGHTS = (74.0, 46.0, 36.0)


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
    violins = options.style == Style.VIOLIN
    found = repeats(study, setups, kernels, allow_owed=options.allow_owed, violins=violins)
    registry = Registry()
    painter = _Painter(found, setups, Looks(registry, setups, study.series.values()), options)
    painter.paint(kernels)
    against = marks.baseline_entries(
        registry.name("compilers", baseline), study.baseline_machines(setups)
    )
    figure = painter.canvas.finish(painter.key(against))
    numbers = {kernel: number for number, kernel in enumerate(kernels, 1)}
    statistics = [_statistics(one) | {"number": numbers[one.kernel]} for one in found]
    tables = {"": pd.DataFrame(statistics), "-runs": _runs(found)}
    notes = [*cautions(study, setups, kernels), *unpriced(study, setups, options.cost_model)]
    return Drawing(figure, tables, registry.notes + notes, [tag])


class _Painter:
    def __init__(
        self, found: list[Repeat], setups: list[Series], looks: Looks, options: Options
    ) -> None:
        self.found, self.setups, self.looks, self.options = found, setups, looks, options
        self.canvas = Canvas(options.width.inches)
        speedups = [value for one in found if one.speedup for value in one.speedup.values]
        self.rows = {"speedup": scales.ratio_scale("Speedup", speedups, _HEIGHTS[0])}
        if tokens := [value for one in found if one.tokens for value in one.tokens.values]:
            self.rows["tokens"] = scales.log_token_scale("Tokens", tokens, _HEIGHTS[1])
        self.rows["solved"] = scales.share_scale("Solved", [], _HEIGHTS[2])
        self.left = scales.margin(self.rows.values())
        room, count = self.canvas.width - self.left - EDGE, len(found) // len(setups)
        most = int(room * _FILLED / (_COLUMN * len(setups)))
        if not most:
            raise InputError(f"{len(setups)} setups do not fit side by side. Narrow --setups.")
        self.dense = count > most * _BANDS_ON_A_PAGE
        if self.dense:
            fitting = int(room * _FILLED / (_DENSE_COLUMN * len(setups)))
            most = min(fitting, math.ceil(count / _BANDS_ON_A_PAGE))
        self.per_band = math.ceil(count / math.ceil(count / most))
        self.pitch = room / self.per_band
        self.column = _FILLED / len(setups)  # in kernels
        self.half = min(0.42 * self.column, 9 / self.pitch)
        self.size = float(np.clip(0.2 * self.column * self.pitch, 2.0, 3.0))
        if self.dense:
            self.size = 1.7
        self.merged = False  # whether one cross stands for several runs

    def paint(self, kernels: list[str]) -> None:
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

    def key(self, baseline: list[marks.Entry]) -> list[marks.Entry]:
        found = self.found
        key = [marks.look_entry(self.looks.of(one), self._label(one)) for one in self.setups]
        key += [*baseline, marks.pending_entry()]
        if owed := sum(one.owed for one in found):
            key.append(marks.Entry("", f"Owed or Untested Runs Left Out: {owed}"))
        if blank := sum(not one.graded for one in found):
            key.append(marks.Entry("", f"No Graded Run: {blank} of {len(found)} Columns"))
        if untimed := sum(
            one.solved - len(one.speedup.values if one.speedup else ()) for one in found
        ):
            key.append(marks.Entry("", f"Solved Runs Without a Speedup: {untimed}"))
        crossed = "One or More Unsolved" if self.merged else "Unsolved"
        outline = Patch(facecolor=palette.HOLLOW, edgecolor=palette.MUTED, linewidth=0.5)
        enough = f"from {_FEWEST_IN_A_BOX} Runs"
        key += [
            marks.cross_entry(f"Cross: {crossed}, Drawn at 1x"),
            marks.Entry(Line2D([], [], color=palette.INK, linewidth=0.7), "Median", "median"),
            marks.Entry(outline, f"Quartiles and Extremes, {enough}", "box"),
            marks.Entry(outline, f"Density, {enough}", "violin"),
        ]
        samples = [sample for one in found for sample in (one.speedup, one.tokens) if sample]
        if not self.dense and any(sample.violin and sample.violin.median.low for sample in samples):
            key.append(marks.interval_entry("Percentile Bootstrap", f"from {MIN_VALUES} Runs"))
        count = text.count_of((one.graded for one in found), "Run")
        if self.dense:
            return [*key, marks.Entry("", f"Unsolved Runs Have No Speedup; {count}, No Interval")]
        return [*key, marks.interval_entry("Clopper-Pearson", count)]

    def _band(self, kernels: list[str], names: kernel_axis.Names) -> None:
        canvas, axes = self.canvas, {}
        for name, scale in self.rows.items():
            canvas.y += _GAP
            axes[name] = canvas.axes(self.left, self.pitch * len(kernels), scale.height, name)
            axes[name].set_xlim(-0.5, len(kernels) - 0.5)
            scale.apply(axes[name])
            kernel_axis.stripe(axes[name], len(kernels), self.pitch)
            canvas.side_label(scale.label, canvas.y, canvas.y + scale.height)
            canvas.y += scale.height
        for one in (one for one in self.found if one.kernel in kernels):
            place = self.setups.index(one.series) - (len(self.setups) - 1) / 2
            self._repeat(axes, kernels.index(one.kernel) + place * self.column, one)
        names.apply(axes["solved"])
        canvas.y += names.room(names.below)

    def _repeat(self, axes: dict[str, Axes], x: float, one: Repeat) -> None:
        look, runs = self.looks.of(one.series), one.runs
        slots = len(runs) + one.pending
        places = x + 1.7 * self.half * ((np.arange(slots) + 0.5) / slots - 0.5)
        xs, status = places[: len(runs)], runs["status"].to_numpy()
        for name, sample in (("speedup", one.speedup), ("tokens", one.tokens)):
            if sample:
                known = runs[name].notna().to_numpy() & np.isin(status, GRADED)
                marks.dots(axes[name], xs[known].tolist(), sample.values, look, self.size)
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
            self._pending(axes["speedup"], x, look)
        if one.solve_rate:
            marks.estimate(axes["solved"], x, one.solve_rate, look, self.size + 0.6)
            count = f"{one.solved}/{one.graded}"
            if text.width(f"{slots}/{slots}", SMALLEST_PT) + 1 <= self.column * self.pitch:
                above = axes["solved"].get_xaxis_transform()
                axes["solved"].text(x, 1, count, transform=above, size=SMALLEST_PT, ha="center")

    @staticmethod
    def _pending(axes: Axes, x: float, look: Look) -> None:
        """One for the column, above it: at 1x it would hide among the crosses."""
        marks.pending(axes, x, axes.get_ylim()[1], look.colour)

    def _summary(self, axes: Axes, x: float, sample: Sample) -> None:
        if len(sample.values) < 2:
            return
        if len(sample.values) >= _FEWEST_IN_A_BOX and not self.dense:
            if sample.violin:
                self._violin(axes, x, sample.violin)
            else:
                self._box(axes, x, sample.spread)
        ends, median = [x - self.half, x + self.half], sample.spread.median.value
        axes.plot(ends, [median] * 2, color=palette.INK, linewidth=0.7, zorder=4, gid="median")

    def _box(self, axes: Axes, x: float, spread: Spread) -> None:
        ink = {"color": palette.MUTED, "linewidth": 0.45, "zorder": 2}
        corner, tall = (x - self.half, spread.q1), spread.q3 - spread.q1
        axes.add_artist(Rectangle(corner, 2 * self.half, tall, fill=False, gid="box", **ink))  # type: ignore[arg-type]
        ends = [spread.least, spread.q1, math.nan, spread.q3, spread.most]
        axes.plot([x] * 5, ends, gid="whiskers", **ink)  # type: ignore[arg-type]

    def _violin(self, axes: Axes, x: float, violin: Violin) -> None:
        if violin.density:
            ys, reach = np.array(violin.density).T * [[1], [self.half]]
            ink = {"facecolor": palette.HOLLOW, "edgecolor": palette.MUTED}
            axes.fill_betweenx(ys, x - reach, x + reach, linewidth=0.35, gid="violin", **ink)  # type: ignore[arg-type]
        marks.interval(axes, x, violin.median, size=0)

    def _label(self, series: Series) -> str:
        own = [one for one in self.found if one.series == series]
        priced = sum(len(one.tokens.values) for one in own if one.tokens)
        graded, label = sum(one.graded for one in own), self.looks.labels[series]
        if "tokens" in self.rows and priced < graded:
            return f"{label} ({marks.coverage(priced, graded, 'Run')})"
        return label


def _statistics(one: Repeat) -> dict[str, object]:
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
        "baseline_ms": one.baseline_ms,
        "candidate_ms": one.candidate_ms,
    }
    for name, sample in (("speedup", one.speedup), ("tokens", one.tokens)):
        row |= columns(name, sample.spread.median if sample else None)
        extent = _extent(sample.spread) if sample else [None] * 5
        parts = ("min", "q1", "q3", "max", "iqr")
        row |= {f"{name}_{part}": value for part, value in zip(parts, extent, strict=True)}
        if sample and sample.violin:
            row[f"{name}_bootstrap_low"] = sample.violin.median.low
            row[f"{name}_bootstrap_high"] = sample.violin.median.high
    return row


def _extent(spread: Spread) -> Sequence[float | None]:
    return spread.least, spread.q1, spread.q3, spread.most, spread.q3 - spread.q1


def _runs(found: list[Repeat]) -> pd.DataFrame:
    runs = pd.concat([one.runs for one in found])
    shown = [
        "series",
        "kernel",
        "slot",
        "status",
        "speedup",
        "baseline_ms",
        "candidate_ms",
        "tokens",
    ]
    return runs[shown].assign(solved=(runs["status"] == Status.SOLVED).astype(int), n=1)
