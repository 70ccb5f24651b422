"""The marks that every figure shares, and their entries in the key.

Each artist's `gid` names its role, so that a drawn figure can be checked against the rules.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Patch

from kerneljudge.report.figures import palette
from kerneljudge.report.figures.looks import Look
from kerneljudge.report.figures.page import KEY_PT, SMALLEST_PT
from kerneljudge.stats.estimate import CONFIDENCE, MIN_VALUES, Estimate

SIZE = 4.0  # points
PENDING = "?"
_SMALLEST_CROSS = 2.8  # any smaller, it passes for a mark
_ARMS = 1.25  # a cross's box over its shape's, so that its arms reach past even a square
# Matplotlib's diamond is a turned square, and its stars are thin.
_SIZE_OF_SHAPE: dict[palette.Shape, float] = {"D": 0.8, "s": 0.9, "*": 1.25, (4, 1, 0.0): 1.25}


class Entry(NamedTuple):
    """A line of the key. Its handle may be a character."""

    handle: Artist | tuple[Artist, ...] | str
    label: str


def dots(axes: Axes, xs: Sequence[float], ys: Sequence[float], look: Look, size: float) -> None:
    if len(xs):
        axes.plot(xs, ys, gid="mark", zorder=3, clip_on=False, **style(look, size))


def crosses(axes: Axes, xs: Sequence[float], look: Look, size: float) -> None:
    """Undelivered results: the hollow shape at 1x, struck through."""
    if len(xs):
        for gid, part in zip(
            ("undelivered", "cross"), _cross(look, max(size, _SMALLEST_CROSS)), strict=True
        ):
            axes.plot(xs, [1.0] * len(xs), gid=gid, zorder=2.5, **part)


def pending(axes: Axes, x: float, y: float, colour: str, size: float = SMALLEST_PT) -> None:
    axes.text(x, y, PENDING, color=colour, size=size, ha="center", va="center", gid="pending")


def arrow(axes: Axes, x: float, ys: tuple[float, float], colour: str, gid: str) -> None:
    patch = FancyArrowPatch((x, ys[0]), (x, ys[1]), shrinkA=0, shrinkB=0, arrowstyle="->")
    patch.set(mutation_scale=5, color=colour, linewidth=0.6, gid=gid, zorder=4)
    axes.add_artist(patch)


def interval(axes: Axes, x: float, estimate: Estimate) -> None:
    if estimate.low is not None and estimate.high is not None:
        ends = [estimate.low, estimate.high]
        axes.plot([x, x], ends, color=palette.MUTED, linewidth=0.6, zorder=2, gid="interval")


def estimate(axes: Axes, x: float, value: Estimate, look: Look, size: float = SIZE) -> None:
    interval(axes, x, value)
    dots(axes, [x], [value.value], look, size)


def style(look: Look, size: float) -> dict[str, Any]:
    return {
        "linestyle": "none",
        "marker": look.shape,
        "markersize": size * _SIZE_OF_SHAPE.get(look.shape, 1),
        "color": look.colour,
        "markerfacecolor": palette.HOLLOW if look.hollow else look.colour,
        "markeredgewidth": min(0.8, size / 4.5) if look.hollow else 0.2,
    }


def look_entry(look: Look, label: str) -> Entry:
    return Entry(Line2D([], [], **style(look, SIZE)), label)


def colour_entry(colour: str, label: str) -> Entry:
    return Entry(Patch(facecolor=colour, linewidth=0), label)


def cross_entry(label: str = "Cross: Undelivered, Drawn at 1x") -> Entry:
    parts = _cross(Look(palette.MUTED, palette.CONTROL_SHAPE), SIZE * 0.9)
    return Entry(tuple(Line2D([], [], **part) for part in parts), label)


def pending_entry() -> Entry:
    return Entry(PENDING, "Not Run or Not Graded Yet")


def interval_entry(method: str, count: str) -> Entry:
    bar = Line2D([], [], color=palette.MUTED, linestyle="none", marker="|", markersize=KEY_PT)
    return Entry(bar, f"{CONFIDENCE:.0%} {method} Interval, {count}")


def bootstrap_entries(count: str, estimates: Sequence[Estimate | None]) -> list[Entry]:
    entries = [interval_entry("BCa Bootstrap", f"{count} Kernels")]
    if any(one and one.low is None for one in estimates):
        entries.append(Entry("", f"No Interval Below {MIN_VALUES} Kernels"))
    return entries


def coverage(priced: int, served: int, unit: str = "Kernels") -> str:
    return f"Tokens: {priced} of {served} {unit}"


def _cross(look: Look, size: float) -> tuple[dict[str, Any], dict[str, Any]]:
    thin = {"markeredgewidth": min(0.5, size / 7)}
    shape = style(Look(look.colour, look.shape, hollow=True), 0.8 * size) | thin
    arms = {
        "marker": palette.CROSS_SHAPE,
        "markersize": _ARMS * max(shape["markersize"], 0.8 * size),
    }
    return shape, shape | arms
