"""`plot fast-p`: the share of kernels that are correct and faster than p, against p."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from kerneljudge.errors import InputError
from kerneljudge.report.figures import marks, palette, scales, text
from kerneljudge.report.figures.canvas import Canvas
from kerneljudge.report.figures.leaderboard import no_result_entries
from kerneljudge.report.figures.looks import Looks
from kerneljudge.report.figures.output import Drawing, RankingOptions, write
from kerneljudge.report.standings import fast_p_table
from kerneljudge.stats.estimate import CONFIDENCE
from kerneljudge.study.scope import Scope
from kerneljudge.study.standings import THRESHOLDS, RankBy, Standing, curve, standings

# More bands than these, or the wide ones of fewer kernels, would hide the lines and each other.
_MOST_BANDS, _BANDS_FROM_KERNELS = 4, 100
_REACH = (1 / 64, 16.0)  # of the axis, unless flags say otherwise
_DASHES = ("solid", (0, (4, 1.2)), (0, (1.2, 1)))
_RIGHT = 6.0  # for half of the last tick's label


@dataclass(frozen=True, kw_only=True)
class Options(RankingOptions):
    """Draw fast_p: the share of kernels that are correct and faster than p, against p."""

    p_min: float | None = None
    """Where the axis starts. Otherwise at the lowest speedup, but not below 1/64."""
    p_max: float | None = None
    """Where it ends. Otherwise at the highest speedup, but not above 16."""
    top: int = 7
    """Draw this many setups, those with the highest fast_1. The table has them all."""


def plot(options: Options) -> Path:
    return write("fast-p", options, draw)


def draw(options: Options, scope: Scope | None = None) -> Drawing:
    scope = scope or options.scope()
    if options.top < 1:
        raise InputError("--top must be 1 or more.")
    ranked = standings(scope, RankBy.FAST)
    if not any(one.timed for one in ranked):
        raise InputError("No solved kernel has both a time and a baseline time.")
    known = [one for one in ranked if one.fast(1.0)]
    shown, every = known[: options.top], scope.study.series.values()
    looks = Looks([one.series for one in shown], every)
    labels = Looks(scope.setups, every, labelled=True).labels
    low, high = _reach(shown, options)
    curves = [curve(one, _thresholds(one, low, high)) for one in shown]
    canvas = Canvas(options.width.inches)
    banded = len(shown) <= (_MOST_BANDS if len(scope.kernels) >= _BANDS_FROM_KERNELS else 1)
    tallest = pd.concat(curves)[["fast_p", "high"] if banded else ["fast_p"]].max().max()
    axes, key = _axes(canvas, low, high, tallest), []
    for place, (one, rows) in enumerate(zip(shown, curves, strict=True)):
        look, at_one = looks.of(one.series), float(rows["fast_p"][1.0])
        dashes = _DASHES[0 if banded else place % len(_DASHES)]
        ink: dict[str, Any] = {"linestyle": dashes, "linewidth": 0.9}
        # "Faster than" is strict, so a step falls at a speedup, and holds to the right of it.
        axes.step(rows.index, rows["fast_p"], where="post", color=look.colour, gid="curve", **ink)
        if banded and rows["low"].notna().all():
            band = axes.fill_between(rows.index, rows["low"], rows["high"], step="post")
            band.set(color=look.colour, alpha=0.12, linewidth=0, gid="band")
        marks.dots(axes, [1.0], [at_one], look, 3.0)
        label = f"{labels[one.series]} ({at_one:.1%} at 1x)"
        key.append(marks.line_entry(label, **marks.style(look, 3.0) | ink))
    key += _key(shown, len(known), banded=banded) + marks.baseline_entries(scope)
    notes = [*scope.cautions, *looks.registry.notes]
    if len(shown) < len(known):
        notes.append(f"Drew the {len(shown)} best of {len(known)} setups. --top draws more.")
    tables = {"": pd.concat(_rows(one, low, high) for one in known)}
    figure = canvas.finish(key, handle=2.6)
    return Drawing(figure, tables, notes, [options.tag_file], printed=fast_p_table(ranked, labels))


def _reach(shown: list[Standing], options: Options) -> tuple[float, float]:
    speedups = pd.concat([one.samples["speedup"] for one in shown]).dropna().tolist()
    low = max(_REACH[0], 2.0 ** math.floor(math.log2(min([0.5, *speedups]))))
    high = min(_REACH[1], 2.0 ** math.ceil(math.log2(max([2.0, *speedups]))))
    low = low if options.p_min is None else options.p_min
    high = high if options.p_max is None else options.p_max
    if not (0 < low <= 1 <= high < math.inf and low < high):
        raise InputError(
            "--p-min must be above 0 and at most 1, and --p-max 1 or more and above it."
        )
    return low, high


def _thresholds(one: Standing, low: float, high: float) -> list[float]:
    """Where fast_p changes, with the axis's ends and 1x."""
    speedups = one.samples["speedup"]
    return sorted({low, 1.0, high, *speedups[(speedups > low) & (speedups < high)]})


def _axes(canvas: Canvas, low: float, high: float, tallest: float) -> Axes:
    height = min(150.0, 0.5 * canvas.width)
    shares = scales.across_scale("Correct and Faster than p", [tallest], height, shares=True)
    axes, wide = canvas.frame(shares, "fast", _RIGHT, "Speedup Threshold p")
    axes.set_ylim(0, shares.limits[1])
    scales.ratio_scale("", [low, high], wide, pitch=scales.ACROSS_PITCH).apply(axes, across=True)
    axes.set_xlim(low, high)
    return axes


def _key(shown: list[Standing], of: int, *, banded: bool) -> list[marks.Entry]:
    count = text.count_of([shown[0].kernels], "Kernel")
    if banded and shown[0].solve_rate.low is not None:
        band = Patch(facecolor=palette.SHADE, linewidth=0)
        key = [marks.Entry(band, f"{CONFIDENCE:.0%} Clopper-Pearson Interval at Each p, {count}")]
    else:
        key = [marks.Entry("", f"{count}; Intervals Not Drawn")]
    if len(shown) < of:
        key.append(marks.Entry("", f"The {len(shown)} Best at 1x, of {of} Setups"))
    return key + no_result_entries(shown)


def _rows(one: Standing, low: float, high: float) -> pd.DataFrame:
    rows = curve(one, sorted({*THRESHOLDS, *_thresholds(one, low, high)})).reset_index()
    rows.insert(0, "setup", one.series.name)
    return rows.assign(solved=one.solved, n=one.kernels)
