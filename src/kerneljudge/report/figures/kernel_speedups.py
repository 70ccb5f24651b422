"""`plot kernel-speedups`: every kernel on one axis, a row for each series, and tokens below."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from kerneljudge.errors import InputError
from kerneljudge.report.figures import kernel_axis, marks, palette, scales, text
from kerneljudge.report.figures.canvas import EDGE, Canvas
from kerneljudge.report.figures.looks import Look, Looks
from kerneljudge.report.figures.output import RESULT, CostOptions, Drawing, unpriced, write
from kerneljudge.report.figures.page import KEY_PT, LABEL_PT, PAGE_HEIGHT, SMALLEST_PT, TICK_PT
from kerneljudge.store.observations import Status
from kerneljudge.study.cells import GRADED, Study
from kerneljudge.study.scope import Scope
from kerneljudge.study.selection import Selection, listed, matching_kernels
from kerneljudge.study.speedups import kernel_speedups
from kerneljudge.study.tally import Tally

PNG_DPI = 150
MAX_KERNELS, MAX_ROWS = 1000, 60
_SUMMARY = 36.0  # the summary slot's width, in points
_TITLE = 9.0  # the line above a row
_LANE = 5.5  # below a row, for failures that are too close to be crosses
_FOLDER_LINE = 9.0
_TOKENS_HEIGHT, _LOWEST_ROW = 46.0, 23.0
_KEY_COLUMN, _CAPTION = 190.0, 30.0  # what to allow for each, when fitting a page
_FALLBACK = "\N{DAGGER}"


@dataclass(frozen=True, kw_only=True)
class Options(CostOptions):
    """Draw every kernel's speedup, a row for each setup and canon column, with tokens below."""

    tag_file: Path | None = None
    """The kernels, one a line, in the order drawn. Otherwise all that were served."""
    canon_columns: str | None = None
    """The canon columns to draw, comma-separated."""
    conditions: str | None = None
    """Keep these conditions, comma-separated."""
    language: str | None = None
    """Keep the setups of this language."""
    baseline: str | None = None
    """The canon column or setup to measure speedups against, in place of the recorded baseline."""
    baseline_fallback: str | None = None
    """The canon column that stands in, marked, on kernels that the baseline failed."""
    offset: float | None = None
    """Overlay the rows, and spread a kernel's marks over this share of its slot, from 0 to 1."""
    include_incomplete: bool = False
    """Keep setups that lack a kernel, and draw their gaps as ?."""
    kernels: str | None = None
    """Keep the kernels that this regular expression matches in full, such as 'level1/.*'."""


def plot(options: Options) -> Path:
    return write("kernel-speedups", options, draw)


def draw(options: Options) -> Drawing:
    if options.offset is not None and not 0 <= options.offset <= 1:
        raise InputError(f"--offset must be from 0 to 1, not {options.offset:g}.")
    study = options.study(options.observations)
    scope, rows, notes = _speedups(study, options)
    if len(scope.kernels) > MAX_KERNELS or len(rows) > MAX_ROWS:
        raise InputError(
            f"One figure holds {MAX_KERNELS} kernels in {MAX_ROWS} rows, not {len(scope.kernels)} "
            f"in {len(rows)}. Narrow it with --tag-file or --setups."
        )
    painter = _Painter(scope, rows, options)
    notes += painter.looks.registry.notes + unpriced(scope, options.cost_model)
    if painter.names.numbered == kernel_axis.BY_PLACE:
        notes.append("The kernels' names do not fit. The table maps numbers to names.")
    table = pd.DataFrame(record for row in rows for record in _records(row, scope.baseline))
    return Drawing(painter.paint(), {"": table}, notes, [options.tag_file], PNG_DPI)


def _speedups(study: Study, options: Options) -> tuple[Scope, list[Tally], list[str]]:
    columns = study.canon_columns(listed(options.canon_columns))
    selection = Selection(options.experiment, options.setups, options.language, options.conditions)
    chosen = selection.of(study.series.values())
    series = [*columns, *chosen]
    if not series and options.baseline is not None:
        series = list(study.series.values())  # of canon columns alone, all the others
    if not series:
        raise InputError("The observations hold no setup. Name columns with --canon-columns.")
    baseline, fallback = (
        None if name is None else study.find(name)
        for name in (options.baseline, options.baseline_fallback)
    )
    if fallback and fallback == baseline:
        raise InputError("--baseline-fallback must differ from --baseline.")
    kernels = matching_kernels(study.kernels(options.tag_file, chosen or series), options.kernels)
    return kernel_speedups(study, series, kernels, baseline, fallback, options.include_incomplete)


def _records(row: Tally, baseline: str) -> Iterator[dict[Any, Any]]:
    named = {"series": row.series.name, "baseline": baseline}
    by_kernel = row.cells[[*RESULT, "fallback"]].to_dict("index")
    for number, (kernel, cell) in enumerate(by_kernel.items(), 1):
        yield {"mark": "kernel", **named, "number": number, "kernel": kernel, **cell}
    speedup, low, high = vars(row.speedup).values() if row.speedup else [None] * 3
    totals = {"tokens": row.median_cost, "solved": row.solved, "n": row.timed}
    yield {"mark": "summary", **named, "speedup": speedup, "low": low, "high": high, **totals}


class _Painter:
    def __init__(self, scope: Scope, rows: list[Tally], options: Options) -> None:
        self.scope, self.rows, self.kernels, self.options = scope, rows, scope.kernels, options
        self.canvas = Canvas(options.width.inches)
        self.overlaid = options.offset is not None
        self.priced = [row for row in rows if row.priced]
        # Only colour tells series apart where they share axes: overlaid, and in the row of tokens.
        labelled = not (self.overlaid or self.priced)
        self.looks = Looks(scope.setups, scope.study.series.values(), labelled=labelled)
        missing = {kernel for one in scope.setups for kernel in scope.study.missing_kernels(one)}
        no_result = any(row.untested for row in rows) or missing.intersection(self.kernels)
        self.gaps = options.mark_pending or options.include_incomplete or no_result
        # The margin and the height of a row depend on each other only through tick labels.
        self._measure(self._scales(_TOKENS_HEIGHT))
        crowded = bool(self.names.above) and self._row_height() < _LOWEST_ROW
        self._measure(self._scales(_TOKENS_HEIGHT), numbered=crowded)
        self.speed, *self.tokens = self._scales(max(self._row_height(), _LOWEST_ROW))
        self._measure([self.speed, *self.tokens], numbered=crowded)
        self.size = float(np.clip(0.7 * self.pitch, 1.7, marks.SIZE))

    def paint(self) -> Figure:
        canvas, rows = self.canvas, self.rows
        self._name_folders()
        if self.names.above:
            canvas.y += self.names.room(self.names.above)
            self.names.apply(self._strip(0.01, "names"), top=True)
        top = canvas.y + _TITLE
        groups = [rows] if self.overlaid else [[row] for row in rows]
        for group in groups:
            self._speedups(group)
        baseline = self.looks.registry.name("compilers", self.scope.baseline)
        label = f"Speedup over {baseline}" if baseline else "Speedup"
        fits = text.width(label, LABEL_PT) <= canvas.y - top
        canvas.side_label(label if fits else "Speedup", top, canvas.y)
        for scale in self.tokens:
            self._tokens(scale)
        self.names.apply(canvas.figure.axes[-1])
        if self.lane and not self.tokens:
            # Ticks would pass for failures.
            canvas.figure.axes[-1].tick_params(axis="x", length=0, pad=3)
        words = "Geomean,\nMedian" if self.priced else "Geomean"
        canvas.label(self.summary, canvas.y + 3, words, size=KEY_PT, ha="center", va="top")
        canvas.y += max(self.names.room(self.names.below), 2 * text.LEADING * KEY_PT + 3)
        if self.names.numbered:
            middle = self.left + self.pitch * len(self.kernels) / 2
            canvas.label(middle, canvas.y + 2, self.names.numbered, size=LABEL_PT, ha="center")
            canvas.y += 5
        return canvas.finish(self._key())

    def _key(self) -> list[marks.Entry]:
        rows = self.rows
        key = [marks.look_entry(self.looks.of(row.series), self._label(row)) for row in rows]
        key += marks.baseline_entries(self.scope)
        if any(row.cells["fallback"].any() for row in rows):
            spare = self.looks.registry.name("compilers", self.options.baseline_fallback or "")
            key.append(marks.Entry(_FALLBACK, f"Baseline Failed: Over {spare}"))
        if any(row.timed < row.solved for row in rows):
            key.append(marks.Entry("", "No Mark: Solved Without a Speedup"))
        key += self._off_scale()
        tick = Line2D([], [], color=palette.MUTED, linestyle="none", marker="|", markersize=3.5)
        return [
            *key,
            marks.PENDING_ENTRY,
            marks.Entry(Patch(facecolor=palette.SHADE), "No Result", "no-result"),
            marks.cross_entry(),
            marks.Entry(tick, "Failed, in the Lane Below the Axis", "failed"),
            *marks.interval_entries([(row.speedup, row.timed) for row in rows], "Geomean"),
        ]

    def _scales(self, height: float) -> list[scales.Scale]:
        rows = self.rows
        speedups = [value for row in rows for value in row.cells["speedup"].dropna()]
        kept = scales.ends(row.speedup for row in rows)
        found = [scales.ratio_scale("Speedup", kept + scales.bulk(speedups, kept, height), height)]
        if tokens := [value for row in rows for value in row.cells["tokens"].dropna()]:
            found.append(scales.log_scale("Tokens", tokens, _TOKENS_HEIGHT))
        return found

    def _measure(self, used: list[scales.Scale], *, numbered: bool = False) -> None:
        self.left = scales.margin(used)
        self.wide = self.canvas.width - self.left - EDGE
        self.summary = self.left + self.wide - _SUMMARY / 2  # the middle of its slot
        kernels = self.kernels
        self.pitch = (self.wide - _SUMMARY) / len(kernels)
        self.folders = kernel_axis.folders(kernels, self.pitch)
        bare = bool(self.folders) or kernel_axis.in_one_folder(kernels)
        name = kernel_axis.numbers if numbered else kernel_axis.fit_names
        self.names = name(kernels, self.pitch, bare=bare)
        sharing = len(self.rows) if self.overlaid else 1
        self.dense = self.pitch / sharing < marks.CROSS_PITCH
        failures = any((row.cells["status"] == Status.FAILED).any() for row in self.rows)
        self.lane = _LANE if self.dense and failures else 0.0

    def _row_height(self) -> float:
        if self.overlaid:
            return 130.0
        count, names = len(self.rows), self.names
        key = (count + 4) * 8.2 / max(1, self.canvas.width // _KEY_COLUMN)
        rest = names.room(names.above) + names.room(names.below) + key
        if self.priced:
            rest += _TOKENS_HEIGHT + _TITLE
        if self.folders:
            rest += _FOLDER_LINE
        return min((PAGE_HEIGHT - _CAPTION - rest) / count - _TITLE - self.lane, 42 + 44 / count)

    def _name_folders(self) -> None:
        for folder, span in self.folders.items():
            name = kernel_axis.folder_title(folder)
            size = TICK_PT if text.width(name, TICK_PT) < len(span) * self.pitch else SMALLEST_PT
            middle = self.left + self.pitch * (span.start + span.stop) / 2
            self.canvas.label(middle, self.canvas.y, name, size=size, ha="center", va="top")
        if self.folders:
            self.canvas.y += _FOLDER_LINE

    def _strip(self, height: float, gid: str) -> Axes:
        """Axes along the kernels, without a frame or a scale."""
        axes = self._axes(height, gid)
        axes.set(yticks=[], frame_on=False)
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
        kernel_axis.stripe(axes, len(self.kernels), self.pitch)
        for span in list(self.folders.values())[1:]:
            axes.axvline(span.start - 0.5, color=palette.RULE, lw=0.5, zorder=1, gid="folder")
        axes.axvline(len(self.kernels) - 0.5, color=palette.MUTED, lw=0.5, gid="divider")
        return axes

    def _speedups(self, rows: list[Tally]) -> None:
        axes = self._row(self.speed, "speedup")
        for row in rows:
            look, cells = self.looks.of(row.series), row.cells
            xs, summary = self._places(row, rows)
            timed = cells["speedup"].notna().to_numpy()
            self._delivered(axes, xs[timed], cells["speedup"].to_numpy()[timed], look)
            self._undelivered(axes, xs, row, look)
            spare = cells["fallback"].to_numpy()
            for x, value in zip(xs[spare], cells["speedup"][spare], strict=True):
                self._dagger(axes, x, value)
            if row.speedup:
                marks.estimate(axes, summary, row.speedup, look, self._summary_size(rows))
        if not self.overlaid:
            self._title(rows[0], self.canvas.y - self.speed.height - 2)
            self._print_interval(rows[0])
        if self.lane:
            self._failures(rows)

    def _undelivered(self, axes: Axes, xs: np.ndarray, row: Tally, look: Look) -> None:
        """Mark failures and gaps at 1x. Without room, shade gaps and leave failures to the lane."""
        status = row.cells["status"]
        gaps = xs[~status.isin(GRADED)] if self.gaps else xs[:0]
        if not self.dense:
            marks.crosses(axes, xs[status == Status.FAILED], look, self.size)
            for x in gaps:
                marks.pending(axes, x, 1, look.colour)
        elif len(gaps):
            wide = 1 / len(self.rows) if self.overlaid else 1
            ink = {"facecolor": palette.SHADE, "antialiased": False, "zorder": 0.5}
            kernel_axis.shade(axes, gaps, wide, gid="no-result", **ink)

    def _failures(self, rows: list[Tally]) -> None:
        """Draw a lane below the axis, where a run of failures cannot pass for results at 1x."""
        height = max(self.lane, 2.2 * len(rows))
        axes = self._strip(height, "failures")
        axes.set_ylim(len(rows), 0)
        for place, row in enumerate(rows):
            xs = np.flatnonzero(row.cells["status"] == Status.FAILED)
            ink = self.looks.of(row.series).colour if self.overlaid else palette.MUTED
            if len(xs):
                wide = min(0.9, 0.5 * self.pitch)
                axes.vlines(xs, place + 0.25, place + 0.85, ink, linewidth=wide, gid="failed")
        right = self.left + self.wide - _SUMMARY + 2
        middle = self.canvas.y - 0.42 * height
        self.canvas.label(right, middle, "Failed", size=SMALLEST_PT, va="center")

    def _print_interval(self, row: Tally) -> None:
        """Print the geomean's interval, which on a long axis is hardly longer than its mark."""
        mean = row.speedup
        if mean is None or mean.low is None or mean.high is None:
            return
        words = f"[{text.ratio_text(mean.low)}, {text.ratio_text(mean.high)}]".replace("x", "")
        low, high = np.log(self.speed.limits)
        free = (high - np.log(max(mean.high, 1))) / (high - low) * self.speed.height
        if free >= SMALLEST_PT + 1.5 and text.width(words, SMALLEST_PT) < _SUMMARY:
            y = self.canvas.y - self.speed.height + 3
            self.canvas.label(self.summary, y, words, size=SMALLEST_PT, ha="center", va="center")

    def _delivered(self, axes: Axes, xs: np.ndarray, ys: np.ndarray, look: Look) -> None:
        low, high = self.speed.held
        inside = (low <= ys) & (ys <= high)
        if not self.overlaid:
            axes.vlines(xs[inside], 1, ys[inside], look.colour, linewidth=0.5)
        size = min(self.size, self.speed.height / 8)
        marks.dots(axes, xs[inside], ys[inside], look, size)
        for x, y in zip(xs[~inside], ys[~inside], strict=True):
            marks.arrow(axes, x, (1, self.speed.limits[int(y > high)]), look.colour, "off-scale")

    def _off_scale(self) -> list[marks.Entry]:
        values = pd.concat([row.cells["speedup"] for row in self.rows])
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

    def _title(self, row: Tally, y: float) -> None:
        facts = f"{row.solved} of {len(self.kernels)} Solved"
        if row.median_cost:
            facts += f", {text.tokens_text(row.median_cost)} Tokens"
        right = self.left + self.wide - _SUMMARY
        room = right - self.left - text.width(facts, KEY_PT) - 8
        name = text.shortened(self.looks.labels[row.series], TICK_PT, room)
        self.canvas.label(self.left + 2, y, name, size=TICK_PT)
        self.canvas.label(right - 1, y, facts, size=KEY_PT, ha="right", color=palette.MUTED)
        if row.speedup:
            value = text.ratio_text(row.speedup.value)
            self.canvas.label(self.summary, y, value, size=TICK_PT, ha="center")

    def _tokens(self, scale: scales.Scale) -> None:
        axes = self._row(scale, "tokens")
        self.canvas.side_label(scale.label, self.canvas.y - scale.height, self.canvas.y)
        for row in self.priced:
            look, tokens = self.looks.of(row.series), row.cells["tokens"]
            xs, summary = self._places(row, self.priced)
            marks.dots(axes, xs[tokens.notna()], tokens.dropna(), look, 0.8 * self.size)
            marks.dots(axes, [summary], [tokens.median()], look, self._summary_size(self.priced))

    def _places(self, row: Tally, sharing: list[Tally]) -> tuple[np.ndarray, float]:
        """A row's x for each kernel and for its summary, among the rows that share its axes."""
        share = ([one.series for one in sharing].index(row.series) + 0.5) / len(sharing) - 0.5
        count = len(self.kernels)
        summary = count - 0.5 + (_SUMMARY / 2 + share * (_SUMMARY - 4)) / self.pitch
        return np.arange(count) + share * (self.options.offset or 0), summary

    def _summary_size(self, sharing: list[Tally]) -> float:
        return float(np.clip(min(_SUMMARY / len(sharing), 0.8 * self.size), 2.4, 3.2))

    def _label(self, row: Tally) -> str:
        label = self.looks.labels[row.series]
        if self.overlaid and row.speedup:
            label += f": {text.ratio_text(row.speedup.value)}"
            label += f", {text.tokens_text(row.median_cost)}" if row.median_cost else ""
        if self.priced and not row.series.canon and row.priced < row.served:
            label += f" ({marks.coverage(row.priced, row.served)})"
        return label
