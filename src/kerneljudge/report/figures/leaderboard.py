"""`plot leaderboard`: a row for each setup, best first, and a panel for each measure."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from kerneljudge.errors import InputError
from kerneljudge.report.figures import marks, palette, scales, text
from kerneljudge.report.figures.canvas import BELOW, EDGE, Canvas
from kerneljudge.report.figures.looks import Look, Looks
from kerneljudge.report.figures.output import Drawing, RankingOptions, columns, unpriced, write
from kerneljudge.report.figures.page import KEY_PT, LABEL_PT, TICK_PT
from kerneljudge.report.standings import leaderboard_table
from kerneljudge.report.units import percent
from kerneljudge.stats.estimate import Estimate
from kerneljudge.study.cells import Series
from kerneljudge.study.scope import Scope
from kerneljudge.study.standings import RankBy, Standing, standings
from kerneljudge.study.tokens import DEFAULT_CARD

MAX_ROWS = 200
_ROW = 10.5  # points
_NARROWEST = 72.0  # of a panel, with its printed values
_GAP = 7.0
_TITLE = 11.0  # the line above a panel
_NAME_SHARE = 0.3  # of the width, at most


@dataclass(frozen=True, kw_only=True)
class Options(RankingOptions):
    """Draw each setup's solve rate, fast_p, speedup and cost, with intervals."""

    rank_by: RankBy = RankBy.SOLVED
    """The order of the rows."""
    p: float = 1.0
    """The threshold of the fast_p panel."""
    cost_model: str = DEFAULT_CARD
    """The token card: billed, effective, total, api-priced, a registered name or a TOML file."""


@dataclass(frozen=True)
class _Measure:
    gid: str
    title: str
    values: Sequence[Estimate | None]  # a row each
    printed: Callable[[float], str]

    def scale(self, length: float) -> scales.Scale:
        ends = scales.ends(self.values)
        if self.gid == "speedup":
            return scales.ratio_scale(self.title, ends, length, pitch=scales.ACROSS_PITCH)
        return scales.across_scale(self.title, ends, length, shares=self.gid != "tokens")


def plot(options: Options) -> Path:
    return write("leaderboard", options, draw)


def draw(options: Options, scope: Scope | None = None) -> Drawing:
    scope = scope or options.scope(options.cost_model)
    if not 0 <= options.p < math.inf:
        raise InputError("--p must be a finite speedup, 0 or more.")
    if len(scope.setups) > MAX_ROWS:
        raise InputError(f"One figure holds {MAX_ROWS} setups, not {len(scope.setups)}.")
    ranked = standings(scope, options.rank_by, options.p)
    looks = Looks(scope.setups, scope.study.series.values(), labelled=True)
    canvas = Canvas(options.width.inches)
    _paint(canvas, _measures(ranked, options.p), [one.series for one in ranked], looks)
    return Drawing(
        canvas.finish(_key(ranked, options) + marks.baseline_entries(scope)),
        {"": pd.DataFrame(_row(place, one, options.p) for place, one in enumerate(ranked, 1))},
        [*scope.cautions, *looks.registry.notes, *unpriced(scope, options.cost_model)],
        [options.tag_file],
        printed=leaderboard_table(scope, ranked, looks.labels, options.p),
    )


def _measures(ranked: list[Standing], p: float) -> list[_Measure]:
    measures = [_Measure("solved", "Solved", [one.solve_rate for one in ranked], percent)]
    if any(one.timed for one in ranked):
        fast = [one.fast(p) for one in ranked]
        measures.append(_Measure("fast", f"Solved and Above {p:g}x", fast, percent))
        speedups = [one.speedup for one in ranked]
        measures.append(_Measure("speedup", "Speedup", speedups, text.ratio_text))
    if any(one.cost for one in ranked):
        costs = [one.cost for one in ranked]
        measures.append(_Measure("tokens", "Mean Tokens", costs, text.tokens_text))
    return measures


def _paint(canvas: Canvas, measures: list[_Measure], setups: list[Series], looks: Looks) -> None:
    names = [looks.labels[one] for one in setups]
    names = text.distinct_names(names, TICK_PT, _NAME_SHARE * canvas.width)
    left = EDGE + text.widest(names, TICK_PT) + 5
    for line, spans in canvas.lines(measures, left, _NARROWEST, _GAP):
        canvas.y += _TITLE
        panels = [
            _panel(canvas, measure, *span, list(map(looks.of, setups)))
            for measure, span in zip(line, spans, strict=True)
        ]
        panels[0].set_yticks(range(len(names)), names)
        panels[0].tick_params(axis="y", length=0, pad=4)
        canvas.y += _ROW * len(setups) + BELOW


def _panel(canvas: Canvas, measure: _Measure, left: float, wide: float, looks: list[Look]) -> Axes:
    printed = [measure.printed(one.value) if one else "-" for one in measure.values]
    length = wide - text.widest(printed, KEY_PT) - 3
    axes = canvas.axes(left, length, _ROW * len(looks), measure.gid)
    measure.scale(length).apply(axes, across=True)
    axes.set(ylim=(len(looks) - 0.5, -0.5), yticks=[])
    axes.spines["left"].set_visible(False)
    for y, value in enumerate(measure.values):
        axes.axhline(y, color=palette.WASH, linewidth=0.5, zorder=0.5)
        if value:
            marks.estimate(axes, y, value, looks[y], 3.6, across=True)
        middle = canvas.y + _ROW * (y + 0.5)
        canvas.label(left + wide, middle, printed[y], size=KEY_PT, ha="right", va="center")
    size = LABEL_PT if text.width(measure.title, LABEL_PT) <= wide else TICK_PT
    canvas.label(left + wide / 2, canvas.y - 3, measure.title, size=size, ha="center")
    return axes


def _key(ranked: list[Standing], options: Options) -> list[marks.Entry]:
    rates = [(one.solve_rate, one.kernels) for one in ranked]
    key = marks.interval_entries(rates, "Rates", "Clopper-Pearson")
    key += marks.interval_entries([(one.speedup, one.timed) for one in ranked], "Speedup")
    key += marks.interval_entries([(one.cost, one.priced) for one in ranked], "Tokens")
    if any(one.timed for one in ranked):
        key.append(marks.Entry("", "Speedup: Geomean over Solved Kernels"))
    if any(one.cost for one in ranked):
        key.append(marks.Entry("", f"Token Card: {Path(options.cost_model).stem.title()}"))
    for entry in key:
        if isinstance(entry.handle, Line2D):
            entry.handle.set_marker("_")  # as the intervals lie here
    return key + no_result_entries(ranked)


def no_result_entries(ranked: Sequence[Standing]) -> list[marks.Entry]:
    lacking = [one.kernels - one.graded for one in ranked]
    if not any(lacking):
        return []
    count = str(max(lacking)) if min(lacking) == max(lacking) else f"Up to {max(lacking)}"
    cause = "Untested or Without" if any(one.untested for one in ranked) else "Without"
    return [marks.Entry("", f"{cause} a Result, and So Unsolved: {count}")]


def _row(rank: int, one: Standing, p: float) -> dict[str, object]:
    return {
        "rank": rank,
        "setup": one.series.name,
        "model": one.series.model,
        "n": one.kernels,
        "graded": one.graded,
        "solved": one.solved,
        "slots": one.slots,
        **columns("solve_rate", one.solve_rate),
        "p": p,
        **columns("fast_p", one.fast(p)),
        **columns("speedup", one.speedup),
        "speedup_n": one.timed,
        **one.times,
        **columns("tokens", one.cost),
        "tokens_n": one.priced,
    }
