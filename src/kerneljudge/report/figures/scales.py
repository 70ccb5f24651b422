"""The axes of values. Each knows its ticks before it is drawn, and so the margin that it needs."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import pairwise

from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, MaxNLocator, NullFormatter

from kerneljudge.report.figures import palette, text
from kerneljudge.report.figures.page import LABEL_PT, TICK_PT
from kerneljudge.stats.estimate import Estimate

_FLATTEST = 2.8  # points an octave; flatter, 2x hides under the mark at 1x
_OFF_SCALE = 0.1  # the share of marks that may then lie beyond the axis
_TICK_PITCH = 8.2  # points between labelled ticks, at least
ACROSS_PITCH = 21.0  # the same, where they lie side by side
_CLEARANCE = 3.0  # points between the outermost mark and the edge
_TICK_LENGTH = 5.0


@dataclass(frozen=True)
class Scale:
    label: str
    height: float  # points
    limits: tuple[float, float]
    ticks: dict[float, str]
    minor: list[float]
    base: int | None = None  # of a logarithmic axis
    level: float | None = None  # where nothing changed: 1x, or no difference

    @property
    def tick_room(self) -> float:
        return text.widest(self.ticks.values(), TICK_PT) + _TICK_LENGTH

    @property
    def held(self) -> tuple[float, float]:
        """On a logarithmic axis, the values whose marks stay clear of its ends."""
        low, high = self.limits
        clear = (high / low) ** (0.7 * _CLEARANCE / self.height)
        return low * clear, high / clear

    def apply(self, axes: Axes, *, labelled: bool = True, across: bool = False) -> None:
        """Make it the vertical axis; or `across`, the horizontal one, whose length is `height`."""
        axis = axes.xaxis if across else axes.yaxis
        if self.base:
            (axes.set_xscale if across else axes.set_yscale)("log", base=self.base)
        axis.set_ticks(list(self.ticks), list(self.ticks.values()))
        axis.set_minor_locator(FixedLocator(self.minor))
        axis.set_minor_formatter(NullFormatter())
        (axes.set_xlim if across else axes.set_ylim)(self.limits)
        axis.set_tick_params(label1On=labelled)
        axis.grid(color=palette.WASH, linewidth=0.4)
        if self.level is not None:
            line = axes.axvline if across else axes.axhline
            line(self.level, color=palette.MUTED, linewidth=0.4, zorder=1, gid="level")


def margin(scales: Iterable[Scale]) -> float:
    """The room left of the axes, for the widest label and ticks."""
    listed = list(scales)
    labels = max(text.height(scale.label, LABEL_PT) for scale in listed)
    return 3.5 + labels + max(scale.tick_room for scale in listed)


def ends(estimates: Iterable[Estimate | None]) -> list[float]:
    return [end for one in estimates if one for end in vars(one).values() if end is not None]


def ratio_scale(
    label: str,
    values: Iterable[float],
    height: float,
    headroom: float = 0,
    pitch: float = _TICK_PITCH,
) -> Scale:
    """Log2, always showing 1x and one more tick. `headroom` keeps points free at the top."""
    logs = [0.0, *map(math.log2, values)]
    low, high = min(logs), max(logs)
    step = max(1, math.ceil((high - low) * pitch / (height - headroom - 2 * _CLEARANCE)))
    if max(high, -low) < step:
        low, high = (low, step) if high >= -low else (-step, high)
    low, high = _padded(low, high, height, headroom)
    octaves = range(math.floor(low), math.ceil(high) + 1)
    labelled = [n for n in octaves if n % step == 0 and low <= n <= high]
    # Below 0.125x decimals are long or rounded, and one axis does not mix the two spellings.
    fractions = labelled[0] < -3
    ticks = {2.0**n: _ratio_tick(n, fractions=fractions) for n in labelled}
    if step == 1:
        minor = [part * 2.0**n for n in octaves for part in (1.25, 1.5, 1.75)]
    else:
        minor = [2.0**n for n in octaves if n % step]
    return Scale(label, height, (2**low, 2**high), ticks, minor, base=2, level=1.0)


def bulk(values: list[float], kept: list[float], height: float) -> list[float]:
    """The ratios that an axis should span: all, unless a few would flatten the rest."""
    inner = sorted(values)
    octaves = (height - 2 * _CLEARANCE) / _FLATTEST
    least, most = min([1.0, *kept]), max([1.0, *kept])
    for _ in range(int(_OFF_SCALE * len(values))):
        if max(inner[-1], most) / min(inner[0], least) <= 2**octaves:
            break
        inner.pop(0 if least / inner[0] > inner[-1] / most else -1)
    return inner


def log_scale(
    label: str,
    values: Iterable[float],
    height: float,
    show: Callable[[float], str] = text.token_tick,
    pitch: float = _TICK_PITCH,
) -> Scale:
    """Log10, with two ticks at least. They lie at powers of ten, and given room at 3 times each."""
    logs = [math.log10(value) for value in values]
    low, high = min(logs), max(logs)
    decades = range(math.floor(low) - 1, math.ceil(high) + 2)
    parts = (1, 3) if (high - low + 1) * 2.4 * pitch < height else (1,)
    marks = [math.log10(part) + n for n in decades for part in parts]
    if sum(low <= mark <= high for mark in marks) < 2:
        low, high = max(m for m in marks if m <= low), min(m for m in marks if m > high)
    low, high = _padded(low, high, height, 0)
    step = math.ceil((high - low) * len(parts) * pitch / height)
    shown = [10**mark for mark in marks if low <= mark <= high][::step]
    minor = [part * 10.0**n for n in decades for part in range(1, 10)]
    return Scale(label, height, (10**low, 10**high), {at: show(at) for at in shown}, minor, base=10)


def token_scale(label: str, values: Iterable[float], height: float, headroom: float = 0) -> Scale:
    return _linear(label, [0, *values], height, headroom, text.token_tick)


def share_scale(label: str, values: Iterable[float], height: float) -> Scale:
    """From none to all, or beyond."""
    return _linear(label, [0, 1, *values], height, 0, "{:.0%}".format)


def across_scale(label: str, values: Iterable[float], length: float, *, shares: bool) -> Scale:
    """From zero to the largest share or number of tokens, as a horizontal axis."""
    largest = max([0.01 if shares else 1, *values])
    show = "{:.0%}".format if shares else text.token_tick
    return _linear(label, [0, largest], length, 0, show, ACROSS_PITCH)


def share_change_scale(label: str, values: Iterable[float], height: float) -> Scale:
    """A difference of shares, in percentage points."""
    reach = 0.1 * math.ceil(10 * max([0.1, *map(abs, values)]))
    scale = _linear(label, [-reach, reach], height, 0, lambda v: f"{100 * v:+.0f}" if v else "0")
    return replace(scale, level=0.0)


def _linear(
    label: str,
    values: list[float],
    height: float,
    headroom: float,
    show: Callable[[float], str],
    pitch: float = 1.7 * _TICK_PITCH,
) -> Scale:
    low, high = _padded(min(values), max(values), height, headroom)
    bins = max(2, min(5, int(height / pitch)))
    locator = MaxNLocator(bins, steps=[1, 2, 5, 10])
    marks = [round(float(mark), 9) for mark in locator.tick_values(min(values), max(values))]
    ticks = {mark: show(mark) for mark in marks if low <= mark <= high}
    minor = [a + (b - a) * part / 5 for a, b in pairwise(marks) for part in range(1, 5)]
    return Scale(label, height, (low, high), ticks, minor)


def _padded(low: float, high: float, height: float, headroom: float) -> tuple[float, float]:
    per_point = (high - low) / (height - headroom - 2 * _CLEARANCE)
    return low - _CLEARANCE * per_point, high + (_CLEARANCE + headroom) * per_point


def _ratio_tick(octave: int, *, fractions: bool) -> str:
    if octave < 0 and not fractions:
        return f"{2.0**octave:g}x"
    power = 2 ** abs(octave)
    digits = str(power) if power < 10**6 else f"{power:.0e}".replace("e+0", "e").replace("e+", "e")
    return f"{digits}x" if octave >= 0 else f"1/{digits}x"
