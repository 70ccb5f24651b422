"""`plot scaling`: efficiency or speedup against the number of ranks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kerneljudge.errors import InputError
from kerneljudge.report.figures import marks, palette, scales, text
from kerneljudge.report.figures.canvas import BELOW, EDGE, Canvas
from kerneljudge.report.figures.looks import Look, Looks
from kerneljudge.report.figures.output import Drawing, FigureOptions, columns, write
from kerneljudge.report.figures.page import LABEL_PT, TICK_PT
from kerneljudge.report.units import counted
from kerneljudge.stats.estimate import Estimate
from kerneljudge.store.observations import REFERENCE_SETUP
from kerneljudge.study.curves import kernel_points, mean_points
from kerneljudge.study.names import in_counting_order
from kerneljudge.study.selection import Selection
from kerneljudge.study.sources import load

MAX_PANELS = 60
_PANEL, _GAP = 80.0, 8.0  # the narrowest panel, and the gap between two, in points
_SPEEDUP = "Speedup over One Rank"
_REFERENCE: dict[str, Any] = {"color": palette.MUTED, "ls": (0, (4, 2))}
_IDEAL: dict[str, Any] = {"color": palette.INK, "lw": 0.5, "ls": (0, (1, 2))}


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


class _Panel(NamedTuple):
    title: str
    mode: str
    points: pd.DataFrame  # a curve for each setup


def plot(options: Options) -> Path:
    return write("scaling", options, draw)


def draw(options: Options) -> Drawing:
    selection = Selection(options.experiment, options.setups)
    table = load(options.observations)
    series, points = kernel_points(table, selection, reference=not options.no_torch_dist)
    setups = [series[name] for name in points["setup"].unique()]
    setups = [one for one in setups if one.setup != REFERENCE_SETUP]
    looks, holes = Looks(setups, setups), points[points["n"] == 0]
    drawn = points if options.figure == Kind.PER_KERNEL else mean_points(points)
    figure = _Painter(points, drawn, looks, options).paint()
    listed = [points] if drawn is points else [drawn, points]
    rows = [_row(point) for part in listed for point in part[part["n"] > 0].to_dict("records")]
    dropped = holes[["setup", "kernel", "mode", "ranks", "reason"]]
    notes = list(looks.registry.notes)
    if len(holes):
        notes.append(f"Points not measured: {len(holes)}. The -dropped table lists them.")
    return Drawing(figure, {"": pd.DataFrame(rows), "-dropped": dropped}, notes)


class _Painter:
    """Paints the points `drawn`, which are the `kernels`' own or their geomeans."""

    def __init__(
        self, kernels: pd.DataFrame, drawn: pd.DataFrame, looks: Looks, options: Options
    ) -> None:
        self.kernels, self.drawn, self.looks, self.kind = kernels, drawn, looks, options.figure
        self.setups = {one.name: one for one in looks.labels}  # any other curve is the reference's
        self.ranks = sorted(set(drawn["ranks"]))
        self.canvas = Canvas(options.width.inches)

    def paint(self) -> Figure:
        canvas, panels = self.canvas, list(self._panels())
        if len(panels) > MAX_PANELS:
            raise InputError(f"One figure holds {MAX_PANELS} panels, not {len(panels)}.")
        height, size = (110.0, LABEL_PT) if len(panels) <= 2 else (62.0, TICK_PT)
        values = scales.ends(self._values(self.drawn))
        if self.kind == Kind.PER_SETUP:
            values += scales.ends(
                self._values(self.kernels[self.kernels["setup"].isin(self.setups)])
            )
        if self.kind == Kind.SPEEDUP:
            gid, scale = "speedup", scales.ratio_scale(_SPEEDUP, values + self.ranks, height)
        else:
            gid, scale = "efficiency", scales.share_scale("Efficiency", values, height)
        left = scales.margin([scale])
        for line, spans in canvas.lines(panels, left, _PANEL, _GAP):
            canvas.y += 4 + text.LEADING * size * (2 if any(one.title for one in line) else 1)
            wide = spans[0][1]
            for panel, axes in zip(line, canvas.row(scale, gid, *spans), strict=True):
                title = f"{text.shortened(panel.title, size, wide)}\n{panel.mode.title()} Scaling"
                axes.set_title(title.lstrip(), size=size, y=1)
                self._panel(axes, panel, wide)
            canvas.y += BELOW
        canvas.bottom_label((left + canvas.width - EDGE) / 2, "Ranks")
        return canvas.finish(list(self._key()))

    def _panels(self) -> Iterator[_Panel]:
        for mode in sorted(set(self.drawn["mode"])):
            points = self.drawn[self.drawn["mode"] == mode]
            is_own = points["setup"].isin(self.setups)
            if self.kind == Kind.PER_KERNEL:
                for kernel in sorted(set(points["kernel"]), key=in_counting_order):
                    yield _Panel(kernel, mode, points[points["kernel"] == kernel])
            elif self.kind == Kind.PER_SETUP and is_own.any():
                for name, own in points[is_own].groupby("setup"):
                    yield _Panel(self._label(name), mode, pd.concat([points[~is_own], own]))
            else:
                yield _Panel("", mode, points)

    def _key(self) -> Iterator[marks.Entry]:
        for name in self.drawn["setup"].unique():
            if name in self.setups:
                yield marks.look_entry(self.looks.of(self.setups[name]), self._label(name))
            else:
                yield marks.line_entry("Reference", **_REFERENCE)
        yield marks.line_entry("Ideal", **_IDEAL)
        yield marks.line_entry("One Kernel", "kernel", color=palette.RULE, lw=0.5)
        if holes := (self.kernels["n"] == 0).sum():
            yield marks.Entry("", f"Points Not Measured: {holes}")
        measured = self.drawn[self.drawn["n"] > 0]
        if self.kind == Kind.PER_KERNEL:
            yield marks.Entry("", f"Median, {text.count_of(measured['n'], 'Run')}; No Interval")
            return
        # A geomean over fewer kernels may rise for that reason alone.
        short = measured[measured["n"] < measured["kernels"]]
        for (name, mode), points in short.groupby(["setup", "mode"]):
            counts = points[["n", "kernels", "ranks"]].to_numpy()
            facts = (f"{n} of {of} Kernels at {counted(ranks, 'Rank')}" for n, of, ranks in counts)
            yield marks.Entry("", f"{self._label(name)}, {str(mode).title()}: {', '.join(facts)}")
        yield from marks.interval_entries(measured[["efficiency", "n"]].to_numpy().tolist())

    def _panel(self, axes: Axes, panel: _Panel, wide: float) -> None:
        pitch = self._ranks_axis(axes, wide)
        ideal = self.ranks if self.kind == Kind.SPEEDUP else [1] * len(self.ranks)
        axes.plot(self.ranks, ideal, gid="ideal", **_IDEAL)
        curves = panel.points["setup"].unique()
        for place, name in enumerate(curves):
            points = panel.points[panel.points["setup"] == name]
            xs, values = points["ranks"].to_numpy(), self._values(points)
            # Apart, or intervals hide each other. Shifted speedups would cross the ideal line.
            if self.kind != Kind.SPEEDUP and any(one and one.low for one in values):
                apart = (place - (len(curves) - 1) / 2) * min(3.0, 12 / len(curves))
                xs = xs * 2 ** (apart / pitch)
            if name in self.setups:
                look = self.looks.of(self.setups[name])
                if self.kind == Kind.PER_SETUP:
                    self._each_kernel(axes, name, panel.mode, palette.lighter(look.colour, 0.55))
                axes.plot(xs, _line(values), color=look.colour, gid="curve")
            else:
                look = Look(palette.MUTED, ".")
                axes.plot(xs, _line(values), gid="reference", **_REFERENCE)
            for x, value in zip(xs, values, strict=True):
                if value:
                    marks.estimate(axes, x, value, look, 3.2)

    def _each_kernel(self, axes: Axes, setup: str, mode: str, colour: str) -> None:
        own = self.kernels[(self.kernels["setup"] == setup) & (self.kernels["mode"] == mode)]
        for _, points in own.groupby("kernel"):
            ys = _line(self._values(points))
            axes.plot(points["ranks"], ys, color=colour, lw=0.5, marker=".", ms=1.2, gid="kernel")

    def _ranks_axis(self, axes: Axes, wide: float) -> float:
        """Set up a log2 axis with the rank counts that fit, and return its points an octave."""
        low, high = math.log2(self.ranks[0]), math.log2(self.ranks[-1])
        pad = max(high - low, 1) * 8 / (wide - 16)
        pitch = wide / (high - low + 2 * pad)
        ticks = self.ranks[:1]
        for ranks in self.ranks[1:]:
            if math.log2(ranks / ticks[-1]) * pitch >= text.width(str(ranks), TICK_PT) + 2:
                ticks.append(ranks)
        axes.set_xscale("log", base=2)
        axes.set_xticks(ticks, [str(ranks) for ranks in ticks])
        axes.set_xticks([], minor=True)
        axes.set_xlim(2 ** (low - pad), 2 ** (high + pad))
        return pitch

    def _values(self, points: pd.DataFrame) -> list[Estimate | None]:
        value = _speedup if self.kind == Kind.SPEEDUP else itemgetter("efficiency")
        return [value(point) if point["n"] else None for point in points.to_dict("records")]

    def _label(self, name: object) -> str:
        return self.looks.labels[self.setups[name]] if name in self.setups else "Reference"


def _line(values: list[Estimate | None]) -> list[float]:
    return [one.value if one else math.nan for one in values]


def _speedup(point: Any) -> Any:
    """That of the work done in a unit of time: P times the efficiency."""
    return point["efficiency"].mapped(lambda share: share * point["ranks"])


def _row(point: Any) -> dict[str, object]:
    kernel = point.get("kernel")
    return {
        "mark": "kernel" if kernel else "geomean",
        **{name: point.get(name) for name in ("setup", "kernel", "mode", "ranks")},
        **columns("efficiency", point["efficiency"]),
        **columns("speedup", _speedup(point)),
        **{name: point[name] for name in ("single_rank_ms", "ranked_ms")},
        "solved": 1 if kernel else point["n"],
        "n": point["n"],
    }
