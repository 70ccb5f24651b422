"""Laying out the rows of `plot kernel-speedups`, and their key."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from kerneljudge.report.figures import kernel_axis, marks, palette, scales, text
from kerneljudge.report.figures.canvas import EDGE, Canvas
from kerneljudge.report.figures.looks import Look, Looks
from kerneljudge.report.figures.page import KEY_PT, LABEL_PT, PAGE_HEIGHT, SMALLEST_PT, TICK_PT
from kerneljudge.report.figures.registry import Registry, title_case
from kerneljudge.store.observations import Status
from kerneljudge.study.cells import GRADED
from kerneljudge.study.speedups import Row, Speedups

_SUMMARY = 36.0  # the summary slot's width, in points
_TITLE = 9.0  # the line above a row
_LANE = 5.5  # below a row, for failures that are too close to be crosses
_FOLDER_LINE = 9.0
_TOKENS_HEIGHT, _LOWEST_ROW = 46.0, 23.0
_KEY_COLUMN, _CAPTION = 190.0, 30.0  # what to allow for each, when fitting a page
_FALLBACK = "\N{DAGGER}"


@dataclass(frozen=True, kw_only=True)
class Design:
    inches: float
    offset: float | None  # overlay the rows, spread over this share of a kernel's slot
    mark_gaps: bool
    fallback: str | None  # the name of the baseline that stands in


class Painter:
    def __init__(self, data: Speedups, looks: Looks, design: Design) -> None:
        self.data, self.looks, self.design = data, looks, design
        self.canvas = Canvas(design.inches)
        self.overlaid = design.offset is not None
        self.priced = [row for row in data.rows if row.priced]
        self.gaps = design.mark_gaps or data.no_result
        # The margin and the height of a row depend on each other only through tick labels.
        self._measure(self._scales(_TOKENS_HEIGHT))
        crowded = bool(self.names.above) and self._row_height() < _LOWEST_ROW
        self._measure(self._scales(_TOKENS_HEIGHT), numbered=crowded)
        self.speed, *self.tokens = self._scales(max(self._row_height(), _LOWEST_ROW))
        self._measure([self.speed, *self.tokens], numbered=crowded)
        self.size = float(np.clip(0.7 * self.pitch, 1.7, marks.SIZE))

    def paint(self, baseline: str) -> None:
        canvas, rows = self.canvas, self.data.rows
        self._name_folders()
        if self.names.above:
            canvas.y += self.names.room(self.names.above)
            self.names.apply(self._ruler(), top=True)
        top = canvas.y + _TITLE
        groups = [rows] if self.overlaid else [[row] for row in rows]
        for group in groups:
            self._speedups(group)
        label = f"Speedup over {baseline}" if baseline else "Speedup"
        fits = text.width(label, LABEL_PT) <= canvas.y - top
        canvas.side_label(label if fits else "Speedup", top, canvas.y)
        for scale in self.tokens:
            self._tokens(scale)
        self.names.apply(canvas.figure.axes[-1])
        if self.lane and not self.tokens:
            # Ticks would pass for failures.
            canvas.figure.axes[-1].tick_params(axis="x", length=0, pad=3)
        self._name_summary()
        canvas.y += max(self.names.room(self.names.below), 2 * text.LEADING * KEY_PT + 3)
        if self.names.numbered:
            middle = self.left + self.pitch * len(self.data.kernels) / 2
            canvas.label(middle, canvas.y + 2, self.names.numbered, size=LABEL_PT, ha="center")
            canvas.y += 5

    def key(self, registry: Registry) -> list[marks.Entry]:
        rows = self.data.rows
        key = [marks.look_entry(self.looks.of(row.series), self._label(row)) for row in rows]
        baseline = registry.name("compilers", self.data.baseline)
        key += marks.baseline_entries(baseline, self.data.baseline_machines)
        if any(row.cells["fallback"].any() for row in rows):
            spare = registry.name("compilers", self.design.fallback or "")
            key.append(marks.Entry(_FALLBACK, f"Baseline Failed: Over {spare}"))
        if any(row.timed < row.solved for row in rows):
            key.append(marks.Entry("", "No Mark: Solved Without a Speedup"))
        key += self._off_scale()
        tick = Line2D([], [], color=palette.MUTED, linestyle="none", marker="|", markersize=3.5)
        return [
            *key,
            marks.pending_entry(),
            marks.Entry(Patch(facecolor=palette.SHADE), "No Result", "no-result"),
            marks.cross_entry(),
            marks.Entry(tick, "Failed, in the Lane Below the Axis", "failed"),
            *marks.bootstrap_entries([(row.speedup, row.timed) for row in rows], "Geomean"),
        ]

    def _scales(self, height: float) -> list[scales.Scale]:
        rows = self.data.rows
        speedups = [value for row in rows for value in row.cells["speedup"].dropna()]
        kept = scales.ends(row.speedup for row in rows)
        found = [scales.ratio_scale("Speedup", kept + scales.bulk(speedups, kept, height), height)]
        if tokens := [value for row in rows for value in row.cells["tokens"].dropna()]:
            found.append(scales.log_token_scale("Tokens", tokens, _TOKENS_HEIGHT))
        return found

    def _measure(self, used: list[scales.Scale], *, numbered: bool = False) -> None:
        self.left = scales.margin(used)
        self.wide = self.canvas.width - self.left - EDGE
        self.pitch = (self.wide - _SUMMARY) / len(self.data.kernels)
        kernels = self.data.kernels
        self.folders = kernel_axis.folders(kernels, self.pitch)
        bare = bool(self.folders) or kernel_axis.in_one_folder(kernels)
        if numbered:
            self.names = kernel_axis.numbers(kernels, self.pitch, bare=bare)
        else:
            self.names = kernel_axis.fit_names(kernels, self.pitch, bare=bare)
        sharing = len(self.data.rows) if self.overlaid else 1
        self.dense = self.pitch / sharing < marks.CROSS_PITCH
        failures = any((row.cells["status"] == Status.FAILED).any() for row in self.data.rows)
        self.lane = _LANE if self.dense and failures else 0.0

    def _row_height(self) -> float:
        if self.overlaid:
            return 130.0
        count, names = len(self.data.rows), self.names
        key = (count + 4) * 8.2 / max(1, self.canvas.width // _KEY_COLUMN)
        rest = names.room(names.above) + names.room(names.below) + key
        if self.priced:
            rest += _TOKENS_HEIGHT + _TITLE
        if self.folders:
            rest += _FOLDER_LINE
        return min((PAGE_HEIGHT - _CAPTION - rest) / count - _TITLE - self.lane, 42 + 44 / count)

    def _name_folders(self) -> None:
        for folder, span in self.folders.items():
            name = text.spaced_number(title_case(folder))
            size = TICK_PT if text.width(name, TICK_PT) < len(span) * self.pitch else SMALLEST_PT
            middle = self.left + self.pitch * (span.start + span.stop) / 2
            self.canvas.label(middle, self.canvas.y, name, size=size, ha="center", va="top")
        if self.folders:
            self.canvas.y += _FOLDER_LINE

    def _ruler(self) -> Axes:
        """Axes without height, which carry the names along the top."""
        axes = self._axes(0.01, "names")
        axes.set_yticks([])
        axes.spines[:].set_visible(False)
        return axes

    def _axes(self, height: float, gid: str) -> Axes:
        axes = self.canvas.axes(self.left, self.wide, height, gid)
        axes.set_xlim(-0.5, self.wide / self.pitch - 0.5)
        self.canvas.y += height
        return axes

    def _row(self, scale: scales.Scale, gid: str) -> Axes:
        self.canvas.y += _TITLE
        axes = self._axes(scale.height, gid)
        scale.apply(axes)
        axes.grid(visible=False, axis="y")
        kernel_axis.stripe(axes, len(self.data.kernels), self.pitch)
        for span in list(self.folders.values())[1:]:
            axes.axvline(
                span.start - 0.5, color=palette.RULE, linewidth=0.5, zorder=1, gid="folder"
            )
        axes.axvline(
            len(self.data.kernels) - 0.5, color=palette.MUTED, linewidth=0.5, gid="divider"
        )
        return axes

    def _speedups(self, rows: list[Row]) -> None:
        axes = self._row(self.speed, "speedup")
        for row in rows:
            look, cells = self.looks.of(row.series), row.cells
            xs, summary = self._places(row, rows)
            timed = cells["speedup"].notna().to_numpy()
            self._delivered(axes, xs[timed], cells["speedup"].to_numpy()[timed], look)
            self._undelivered(axes, xs, row, look)
            for x, value in zip(
                xs[cells["fallback"]], cells["speedup"][cells["fallback"]], strict=True
            ):
                self._dagger(axes, x, value)
            if row.speedup:
                marks.estimate(axes, summary, row.speedup, look, self._summary_size(rows))
        if not self.overlaid:
            self._title(rows[0], self.canvas.y - self.speed.height - 2)
            self._print_interval(rows[0])
        if self.lane:
            self._failures(rows)

    def _undelivered(self, axes: Axes, xs: np.ndarray, row: Row, look: Look) -> None:
        """Mark failures and gaps at 1x. Without room, shade gaps and leave failures to the lane."""
        status = row.cells["status"]
        gaps = xs[~status.isin(GRADED)] if self.gaps else xs[:0]
        if not self.dense:
            marks.crosses(axes, xs[status == Status.FAILED].tolist(), look, self.size)
            for x in gaps:
                marks.pending(axes, x, 1, look.colour)
        elif len(gaps):
            wide = 1 / len(self.data.rows) if self.overlaid else 1
            axes.broken_barh(
                [(x - wide / 2, wide) for x in gaps],
                (0, 1),
                transform=axes.get_xaxis_transform(),
                facecolor=palette.SHADE,
                linewidth=0,
                antialiased=False,
                zorder=0.5,
                gid="no-result",
            )

    def _failures(self, rows: list[Row]) -> None:
        """A lane below the axis, where a run of failures cannot pass for results at 1x."""
        height = max(self.lane, 2.2 * len(rows))
        axes = self._axes(height, "failures")
        axes.set(yticks=[], ylim=(len(rows), 0), facecolor=palette.HOLLOW)
        axes.spines[:].set_visible(False)
        for place, row in enumerate(rows):
            xs = np.flatnonzero(row.cells["status"] == Status.FAILED)
            ink = self.looks.of(row.series).colour if self.overlaid else palette.MUTED
            if len(xs):
                wide = min(0.9, 0.5 * self.pitch)
                axes.vlines(xs, place + 0.25, place + 0.85, ink, linewidth=wide, gid="failed")
        right = self.left + self.wide - _SUMMARY + 2
        middle = self.canvas.y - 0.42 * height
        self.canvas.label(right, middle, "Failed", size=SMALLEST_PT, va="center")

    def _print_interval(self, row: Row) -> None:
        """Print the geomean's interval, which on a long axis is hardly longer than its mark."""
        mean = row.speedup
        if mean is None or mean.low is None or mean.high is None:
            return
        words = text.interval_text(mean.low, mean.high)
        low, high = np.log(self.speed.limits)
        free = (high - np.log(max(mean.high, 1))) / (high - low) * self.speed.height
        if free >= SMALLEST_PT + 1.5 and text.width(words, SMALLEST_PT) < _SUMMARY:
            middle, y = self.left + self.wide - _SUMMARY / 2, self.canvas.y - self.speed.height + 3
            self.canvas.label(middle, y, words, size=SMALLEST_PT, ha="center", va="center")

    def _delivered(self, axes: Axes, xs: np.ndarray, ys: np.ndarray, look: Look) -> None:
        low, high = self.speed.held
        inside = (low <= ys) & (ys <= high)
        if not self.overlaid:
            axes.vlines(xs[inside], 1, ys[inside], look.colour, linewidth=0.5)
        size = min(self.size, self.speed.height / 8)
        marks.dots(axes, xs[inside].tolist(), ys[inside].tolist(), look, size)
        for x, y in zip(xs[~inside], ys[~inside], strict=True):
            marks.arrow(axes, x, (1, self.speed.limits[int(y > high)]), look.colour, "off-scale")

    def _off_scale(self) -> list[marks.Entry]:
        values = pd.concat([row.cells["speedup"] for row in self.data.rows])
        low, high = self.speed.held
        sides = (
            ("\N{DOWNWARDS ARROW}", "Down", values.min(), values.min() < low),
            ("\N{UPWARDS ARROW}", "Up", values.max(), values.max() > high),
        )
        return [
            marks.Entry(arrow, f"Off Scale, {way} to {text.ratio_text(extreme)}")
            for arrow, way, extreme, beyond in sides
            if beyond
        ]

    def _dagger(self, axes: Axes, x: float, value: float) -> None:
        """Flag a mark as over the fallback, on the side that has more room."""
        low, high = self.speed.limits
        value = min(max(value, low), high)
        shift = (self.size / 2 + 3.2) * (1 if value * value < low * high else -1)
        place: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "va": "center"}
        axes.annotate(_FALLBACK, (x, value), (0, shift), size=SMALLEST_PT, gid="fallback", **place)

    def _title(self, row: Row, y: float) -> None:
        facts = f"{row.solved} of {len(self.data.kernels)} Solved"
        if row.tokens:
            facts += f", {text.tokens_text(row.tokens)} Tokens"
        right = self.left + self.wide - _SUMMARY
        room = right - self.left - text.width(facts, KEY_PT) - 8
        name = text.shortened(self.looks.labels[row.series], TICK_PT, room)
        self.canvas.label(self.left + 2, y, name, size=TICK_PT)
        self.canvas.label(right - 1, y, facts, size=KEY_PT, ha="right", color=palette.MUTED)
        if row.speedup:
            value = text.ratio_text(row.speedup.value)
            self.canvas.label(right + _SUMMARY / 2, y, value, size=TICK_PT, ha="center")

    def _tokens(self, scale: scales.Scale) -> None:
        axes = self._row(scale, "tokens")
        self.canvas.side_label(scale.label, self.canvas.y - scale.height, self.canvas.y)
        for row in self.priced:
            look, tokens = self.looks.of(row.series), row.cells["tokens"]
            xs, summary = self._places(row, self.priced)
            marks.dots(
                axes, xs[tokens.notna()].tolist(), tokens.dropna().tolist(), look, 0.8 * self.size
            )
            marks.dots(axes, [summary], [row.tokens or 0], look, self._summary_size(self.priced))

    def _name_summary(self) -> None:
        words = "Geomean,\nMedian" if self.priced else "Geomean"
        middle = self.left + self.wide - _SUMMARY / 2
        self.canvas.label(middle, self.canvas.y + 3, words, size=KEY_PT, ha="center", va="top")

    def _places(self, row: Row, sharing: list[Row]) -> tuple[np.ndarray, float]:
        """A row's x for each kernel and for its summary, among the rows that share its axes."""
        share = ([one.series for one in sharing].index(row.series) + 0.5) / len(sharing) - 0.5
        count = len(self.data.kernels)
        summary = count - 0.5 + (_SUMMARY / 2 + share * (_SUMMARY - 4)) / self.pitch
        return np.arange(count) + share * (self.design.offset or 0), summary

    def _summary_size(self, sharing: list[Row]) -> float:
        return float(np.clip(min(_SUMMARY / len(sharing), 0.8 * self.size), 2.4, 3.2))

    def _label(self, row: Row) -> str:
        label = self.looks.labels[row.series]
        if self.overlaid and row.speedup:
            label += f": {text.ratio_text(row.speedup.value)}"
            label += f", {text.tokens_text(row.tokens)}" if row.tokens else ""
        if self.priced and not row.series.canon and row.priced < row.served:
            label += f" ({marks.coverage(row.priced, row.served)})"
        return label
