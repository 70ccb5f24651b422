"""`plot scaling`: efficiency or speedup against the number of ranks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, fields
from enum import StrEnum
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from kerneljudge.errors import InputError
from kerneljudge.report.figures import marks, palette, scales, text
from kerneljudge.report.figures.canvas import EDGE, Canvas
from kerneljudge.report.figures.looks import Look, Looks
from kerneljudge.report.figures.output import Drawing, FigureOptions, columns, write
from kerneljudge.report.figures.page import LABEL_PT, TICK_PT
from kerneljudge.report.figures.registry import Registry
from kerneljudge.stats.estimate import Estimate
from kerneljudge.store.observations import REFERENCE_SETUP
from kerneljudge.study.cells import Series
from kerneljudge.study.curves import Curve, Hole, Point, kernel_curves, mean_curves
from kerneljudge.study.names import in_counting_order
from kerneljudge.study.selection import Selection
from kerneljudge.study.sources import load

MAX_PANELS = 60
_PANEL, _GAP = 80.0, 8.0  # the narrowest panel, and the gap between two, in points
_DASHES, _DOTS = (0, (4, 2)), (0, (1, 2))


class Kind(StrEnum):
    EFFICIENCY = "efficiency"
    SPEEDUP = "speedup"
    PER_KERNEL = "per-kernel"
    PER_SETUP = "per-setup"


@dataclass(frozen=True, kw_only=True)
class Options(FigureOptions):
    """Draw how kernels scale with the number of ranks."""

    figure: Kind = Kind.EFFICIENCY
    """Each setup's geomean efficiency or speedup, or efficiency in a panel a kernel or a setup."""
    no_torch_dist: bool = False
    """Leave out the reference's own curve."""


@dataclass(frozen=True)
class _Panel:
    title: str
    curves: list[Curve]
    faint: Sequence[Curve] = ()  # a setup's kernels, behind its geomean


def plot(options: Options) -> Path:
    return write("scaling", options, draw)


def draw(options: Options) -> Drawing:
    selection = Selection(options.experiment, options.setups)
    table = load(options.observations)
    curves, holes = kernel_curves(table, selection, reference=not options.no_torch_dist)
    registry = Registry()
    setups = list(dict.fromkeys(c.series for c in curves if not _is_reference(c.series)))
    looks = Looks(registry, setups, setups)
    means = [] if options.figure == Kind.PER_KERNEL else mean_curves(curves)
    panels = list(_panels(options.figure, curves, means, looks))
    if len(panels) > MAX_PANELS:
        raise InputError(f"One figure holds {MAX_PANELS} panels, not {len(panels)}.")
    painter = _Painter(panels, looks, options)
    painter.paint()
    figure = painter.canvas.finish(painter.key(means or curves, len(holes)))
    tables = {
        "": pd.DataFrame(row for curve in (*means, *curves) for row in _rows(curve)),
        "-dropped": pd.DataFrame(map(astuple, holes), columns=[f.name for f in fields(Hole)]),
    }
    notes = [f"Points not measured: {len(holes)}. The -dropped table lists them."] if holes else []
    return Drawing(figure, tables, registry.notes + notes)


def _is_reference(series: Series) -> bool:
    return series.setup == REFERENCE_SETUP


def _panels(kind: Kind, curves: list[Curve], means: list[Curve], looks: Looks) -> Iterator[_Panel]:
    modes = sorted({curve.mode for curve in curves})
    for mode in modes:
        own, mean = ([c for c in listed if c.mode == mode] for listed in (curves, means))
        scaling = f"{mode.title()} Scaling"
        if kind == Kind.PER_KERNEL:
            for kernel in sorted({curve.kernel or "" for curve in own}, key=in_counting_order):
                yield _Panel(f"{kernel}\n{scaling}", [c for c in own if c.kernel == kernel])
        elif kind == Kind.PER_SETUP and not all(_is_reference(c.series) for c in mean):
            reference = [curve for curve in mean if _is_reference(curve.series)]
            for curve in (curve for curve in mean if not _is_reference(curve.series)):
                faint = [c for c in own if c.series == curve.series]
                yield _Panel(f"{looks.labels[curve.series]}\n{scaling}", [*reference, curve], faint)
        else:
            yield _Panel(scaling, mean)


class _Painter:
    def __init__(self, panels: list[_Panel], looks: Looks, options: Options) -> None:
        self.panels, self.looks, self.kind = panels, looks, options.figure
        self.canvas = Canvas(options.width.inches)
        curves = [curve for panel in panels for curve in (*panel.curves, *panel.faint)]
        self.ranks = sorted({ranks for curve in curves for ranks in curve.points})
        values = scales.ends(self._value(p) for c in curves for p in c.points.values() if p)
        height = 110.0 if len(panels) <= 2 else 62.0
        if self.kind == Kind.SPEEDUP:
            self.scale = scales.ratio_scale("Speedup over One Rank", values + self.ranks, height)
        else:
            self.scale = scales.share_scale("Efficiency", values, height)
        self.left = scales.margin([self.scale])
        room = self.canvas.width - self.left - EDGE + _GAP
        lines = math.ceil(len(panels) / int(room / (_PANEL + _GAP)))
        self.across = math.ceil(len(panels) / lines)
        self.wide = room / self.across - _GAP

    def paint(self) -> None:
        canvas = self.canvas
        size = LABEL_PT if len(self.panels) <= 2 else TICK_PT
        for start in range(0, len(self.panels), self.across):
            line = self.panels[start : start + self.across]
            canvas.y += 4 + max(text.height(panel.title, size) for panel in line)
            for place, panel in enumerate(line):
                left = self.left + place * (self.wide + _GAP)
                axes = canvas.axes(left, self.wide, self.scale.height, self.kind_drawn)
                self.scale.apply(axes, labelled=not place)
                parts = panel.title.rsplit("\n", 1)
                title = "\n".join(text.shortened(part, size, self.wide) for part in parts)
                axes.set_title(title, size=size, y=1)
                self._panel(axes, panel)
            canvas.side_label(self.scale.label, canvas.y, canvas.y + self.scale.height)
            canvas.y += self.scale.height + 13
        canvas.bottom_label((self.left + canvas.width - EDGE) / 2, "Ranks")

    @property
    def kind_drawn(self) -> str:
        return "speedup" if self.kind == Kind.SPEEDUP else "efficiency"

    def key(self, curves: list[Curve], holes: int) -> list[marks.Entry]:
        key = []
        for series in dict.fromkeys(curve.series for curve in curves):
            if _is_reference(series):
                key.append(
                    marks.Entry(Line2D([], [], color=palette.MUTED, ls=_DASHES), "Reference")
                )
            else:
                key.append(marks.look_entry(self.looks.of(series), self.looks.labels[series]))
        key.append(marks.Entry(Line2D([], [], color=palette.INK, lw=0.5, ls=_DOTS), "Ideal"))
        if self.kind == Kind.PER_SETUP:
            key.append(marks.Entry(Line2D([], [], color=palette.RULE, lw=0.5), "One Kernel"))
        if holes:
            key.append(marks.Entry("", f"Points Not Measured: {holes}"))
        key += [marks.Entry("", words) for curve in curves if (words := self._coverage(curve))]
        points = [point for curve in curves for point in curve.points.values() if point]
        if self.kind == Kind.PER_KERNEL:
            count = text.count_of((point.n for point in points), "Run")
            return [*key, marks.Entry("", f"Median, {count}; No Interval")]
        return key + marks.bootstrap_entries([(point.efficiency, point.n) for point in points])

    def _coverage(self, curve: Curve) -> str:
        """Say where a geomean is over fewer kernels, since it may rise for that reason alone."""
        short = [
            f"{point.n} of {curve.kernels} Kernels at {text.counted(ranks, 'Rank')}"
            for ranks, point in curve.points.items()
            if point and point.n < curve.kernels and curve.kernel is None
        ]
        name = self.looks.labels.get(curve.series, "Reference")
        return f"{name}, {curve.mode.title()}: {', '.join(short)}" if short else ""

    def _panel(self, axes: Axes, panel: _Panel) -> None:
        self._ranks_axis(axes)
        ideal = self.ranks if self.kind == Kind.SPEEDUP else [1] * len(self.ranks)
        axes.plot(self.ranks, ideal, color=palette.INK, lw=0.5, ls=_DOTS, gid="ideal")
        for curve in panel.faint:
            colour = palette.lighter(self.looks.of(curve.series).colour, 0.55)
            ink = {"color": colour, "lw": 0.5, "marker": ".", "markersize": 1.2}
            axes.plot(list(curve.points), self._line(curve), gid="kernel", **ink)  # type: ignore[arg-type]
        for place, curve in enumerate(panel.curves):
            # Apart, or intervals hide each other. Shifted speedups would cross the ideal line.
            apart = (place - (len(panel.curves) - 1) / 2) * min(3.0, 12 / len(panel.curves))
            span = math.log2(axes.get_xlim()[1] / axes.get_xlim()[0])
            intervals = any(p and p.efficiency.low for p in curve.points.values())
            shifted = intervals and self.kind in (Kind.EFFICIENCY, Kind.PER_SETUP)
            self._curve(axes, curve, 2 ** (apart * span / self.wide) if shifted else 1)

    def _curve(self, axes: Axes, curve: Curve, shift: float) -> None:
        xs = [ranks * shift for ranks in curve.points]
        if _is_reference(curve.series):
            look = Look(palette.MUTED, ".")
            axes.plot(xs, self._line(curve), color=look.colour, ls=_DASHES, gid="reference")
        else:
            look = self.looks.of(curve.series)
            axes.plot(xs, self._line(curve), color=look.colour, gid="curve")
        for x, point in zip(xs, curve.points.values(), strict=True):
            if point:
                marks.estimate(axes, x, self._value(point), look, 3.2)

    def _ranks_axis(self, axes: Axes) -> None:
        low, high = math.log2(self.ranks[0]), math.log2(self.ranks[-1])
        pad = max(high - low, 1) * 8 / (self.wide - 16)
        pitch = self.wide / (high - low + 2 * pad)  # points an octave
        ticks = self.ranks[:1]
        for ranks in self.ranks[1:]:
            if math.log2(ranks / ticks[-1]) * pitch >= text.width(str(ranks), TICK_PT) + 2:
                ticks.append(ranks)
        axes.set_xscale("log", base=2)
        axes.set_xticks(ticks, [str(ranks) for ranks in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_xlim(2 ** (low - pad), 2 ** (high + pad))

    def _line(self, curve: Curve) -> list[float]:
        return [self._value(p).value if p else math.nan for p in curve.points.values()]

    def _value(self, point: Point) -> Estimate:
        return point.speedup if self.kind == Kind.SPEEDUP else point.efficiency


def _rows(curve: Curve) -> Iterator[dict[str, object]]:
    for ranks, point in curve.points.items():
        if point:
            yield {
                "mark": "kernel" if curve.kernel else "geomean",
                "setup": curve.series.name,
                "kernel": curve.kernel,
                "mode": curve.mode,
                "ranks": ranks,
                **columns("efficiency", point.efficiency),
                **columns("speedup", point.speedup),
                "single_rank_ms": point.single_rank_ms,
                "ranked_ms": point.ranked_ms,
                "solved": 1 if curve.kernel else point.n,
                "n": point.n,
            }
