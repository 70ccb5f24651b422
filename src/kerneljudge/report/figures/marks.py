"""The marks that every figure shares, and their entries in the key.

Each artist's `gid` names its role, so that a drawn figure can be checked against the rules.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Patch

from kerneljudge.report.figures import palette, text
from kerneljudge.report.figures.looks import Look
from kerneljudge.report.figures.page import KEY_PT, SMALLEST_PT
from kerneljudge.report.figures.registry import Registry
from kerneljudge.report.units import counted
from kerneljudge.stats.estimate import CONFIDENCE, MIN_VALUES, Estimate
from kerneljudge.study.scope import Scope

SIZE = 4.0  # points
CROSS_PITCH = 5.0  # any closer, crosses merge into a bar that passes for results at 1x
_CAP = 1.6  # by which an interval's caps are wider than its mark, so that the mark hides neither
_SMALLEST_CROSS = 2.8  # any smaller, it passes for a mark
_ARMS = 1.25  # a cross's box over its shape's, so that its arms reach past even a square
# Matplotlib's diamond is a turned square, and its stars are thin.
_SIZE_OF_SHAPE: dict[palette.Shape, float] = {"D": 0.8, "s": 0.9, "*": 1.25, (4, 1, 0.0): 1.25}


class Entry(NamedTuple):
    """A line of the key. Its handle may be a character."""

    handle: Artist | tuple[Artist, ...] | str
    label: str
    gid: str | None = None  # of the marks that it explains: without any, it is left out


PENDING_ENTRY = Entry("?", "Not Run or Not Graded Yet", "pending")


class SideBySide(tuple[Artist, ...]):
    """A handle whose parts are not laid over each other."""


def dots(axes: Axes, xs: Collection[float], ys: Collection[float], look: Look, size: float) -> None:
    if len(xs):
        axes.plot(list(xs), list(ys), gid="mark", zorder=3, clip_on=False, **style(look, size))


def crosses(axes: Axes, xs: Collection[float], look: Look, size: float) -> None:
    """Undelivered results: the hollow shape at 1x, struck through."""
    faint = look if look.hollow else Look(palette.lighter(look.colour), look.shape)
    shape, arms = _cross(faint, max(size, _SMALLEST_CROSS))
    if len(xs):
        axes.plot(list(xs), [1.0] * len(xs), gid="undelivered", zorder=2.5, **shape)
        axes.plot(list(xs), [1.0] * len(xs), gid="cross", zorder=2.5, **arms)


def pending(axes: Axes, x: float, y: float, colour: str, size: float = SMALLEST_PT) -> None:
    axes.text(x, y, "?", color=colour, size=size, ha="center", va="center", gid="pending")


def arrow(axes: Axes, x: float, ys: tuple[float, float], colour: str, gid: str) -> None:
    patch = FancyArrowPatch((x, ys[0]), (x, ys[1]), shrinkA=0, shrinkB=0, arrowstyle="->")
    patch.set(mutation_scale=5, color=colour, linewidth=0.6, gid=gid, zorder=4)
    axes.add_artist(patch)


def interval(
    axes: Axes, at: float, estimate: Estimate, size: float = SIZE, *, across: bool = False
) -> None:
    """Upright at x = `at`, or `across` at that y, for a mark of this size."""
    if estimate.low is None or estimate.high is None:
        return
    ends, place = [estimate.low, estimate.high], [at, at]
    axes.plot(
        *((ends, place) if across else (place, ends)),
        color=palette.INK,
        linewidth=0.45,
        marker="|" if across else "_",
        markersize=size + _CAP,
        markeredgewidth=0.45,
        zorder=2.8,
        clip_on=False,
        gid="interval",
    )


def estimate(
    axes: Axes, at: float, value: Estimate, look: Look, size: float = SIZE, *, across: bool = False
) -> None:
    interval(axes, at, value, size, across=across)
    x, y = (value.value, at) if across else (at, value.value)
    dots(axes, [x], [y], look, size)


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
    return line_entry(label, **style(look, SIZE))


def colour_entry(colours: Sequence[str], label: str) -> Entry:
    return Entry(SideBySide(Patch(facecolor=colour, linewidth=0) for colour in colours), label)


def cross_entry(label: str = "Cross: Undelivered, Drawn at 1x") -> Entry:
    parts = _cross(Look(palette.MUTED, palette.CONTROL_SHAPE), SIZE * 0.9)
    return Entry(tuple(Line2D([], [], **part) for part in parts), label, "cross")


def line_entry(label: str, gid: str | None = None, **style: Any) -> Entry:
    return Entry(Line2D([], [], **style), label, gid)


def baseline_entries(*scopes: Scope) -> list[Entry]:
    """Name the baseline in the key, with its machines if those are not the kernels'."""
    name = Registry().name("compilers", max(scope.baseline for scope in scopes))
    machines = ", ".join(sorted({one for scope in scopes for one in scope.baseline_machines}))
    elsewhere = f", on Another Machine ({machines})" if machines else ""
    return [Entry("", f"Baseline: {name}{elsewhere}")] if name else []


def interval_entry(method: str, count: str, prefix: str = "") -> Entry:
    bar = Line2D([], [], color=palette.INK, linestyle="none", marker="|", markersize=KEY_PT)
    return Entry(bar, f"{prefix}{CONFIDENCE:.0%} {method} Interval, {count}", "interval")


def interval_entries(
    drawn: Sequence[tuple[Estimate | None, int]], of: str = "", method: str = "BCa Bootstrap"
) -> list[Entry]:
    """Key some estimates, each with its number of kernels. `of` names their quantity."""
    prefix = f"{of}: " if of else ""
    entries = []
    if counts := [count for one, count in drawn if one and one.low is not None]:
        entries.append(interval_entry(method, text.count_of(counts, "Kernel"), prefix))
    if few := [count for one, count in drawn if one and one.low is None]:
        sizes = text.count_of(few, "Kernel").rpartition(" ")[0]
        entries.append(Entry("", f"{prefix}No Interval Below {MIN_VALUES} Kernels ({sizes})"))
    return entries


def coverage(priced: int, served: int, unit: str = "Kernel") -> str:
    return f"Tokens: {priced} of {counted(served, unit)}"


def _cross(look: Look, size: float) -> tuple[dict[str, Any], dict[str, Any]]:
    thin = {"markeredgewidth": min(0.5, size / 7)}
    shape = style(Look(look.colour, look.shape, hollow=True), 0.8 * size) | thin
    arms = {
        "marker": palette.CROSS_SHAPE,
        "markersize": _ARMS * max(shape["markersize"], 0.8 * size),
    }
    return shape, shape | arms
