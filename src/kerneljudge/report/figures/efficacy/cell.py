"""What one column of an efficacy panel shows, and drawing it."""

from dataclasses import dataclass
from typing import Final

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from kerneljudge.report.figures import marks, palette, text
from kerneljudge.report.figures.efficacy.options import Mark, Options
from kerneljudge.report.figures.efficacy.panels import Column
from kerneljudge.report.figures.looks import Look
from kerneljudge.report.figures.page import LABEL_PT, SMALLEST_PT
from kerneljudge.stats.estimate import Estimate
from kerneljudge.study.efficacy import Effect, Measure

SIGNIFICANT = {Measure.SPEEDUP: "*", Measure.TOKENS: "+"}
STAR_ROOM = 6.0  # points kept free at the top of a row
_OFFSET: Final = "offset points"


@dataclass(frozen=True)
class Cell:
    """One row of one panel. Columns are one unit of x apart, and `pitch` points."""

    axes: Axes
    row: Measure
    options: Options
    connector: bool
    pitch: float

    def draw(self, x: float, column: Column, looks: list[Look]) -> None:
        """Draw a column. `looks` are those of its levels, or of its pending model."""
        if column.model and not column.effect:
            low, high = self.axes.get_ylim()
            middle = 1.0 if self.axes.get_yscale() == "log" else (low + high) / 2
            marks.pending(self.axes, x, middle, looks[0].colour, LABEL_PT)
        if not column.levels:
            return
        estimates = [one.estimate for one in column.values(self.row, self.options.relative)]
        apart = min(0.25 if column.difference else 0.2, 7 / self.pitch)
        xs = [x - apart, x + apart] if len(estimates) == 2 else [x]
        drawn = list(zip(column.levels.values(), looks, strict=True))[-len(xs) :]
        for place, value, (level, look) in zip(xs, estimates, drawn, strict=True):
            if value:
                self._mark(place, value, look, 2 * apart if len(xs) == 2 else 2.6 * apart)
            elif self.row is Measure.SPEEDUP and not level.solved:
                marks.crosses(self.axes, [place], look, self.size)
        if column.effect:
            self._between(xs, estimates, column, column.effect)

    @property
    def size(self) -> float:
        return min(marks.SIZE, self.pitch * (0.7 if self.options.relative else 0.38))

    def _mark(self, x: float, value: Estimate, look: Look, wide: float) -> None:
        if self.options.mark == Mark.BAR:
            base = 1.0 if self.axes.get_yscale() == "log" else 0.0
            fill = palette.HOLLOW if look.hollow else palette.lighter(look.colour, 0.55)
            bar = Rectangle((x - 0.44 * wide, base), 0.88 * wide, value.value - base, gid="bar")
            bar.set(facecolor=fill, edgecolor=look.colour, linewidth=0.5, zorder=1.5)
            self.axes.add_artist(bar)
        shrunk = 0.75 if self.options.mark == Mark.BAR else 1
        marks.estimate(self.axes, x, value, look, shrunk * self.size)

    def _between(
        self, xs: list[float], estimates: list[Estimate | None], column: Column, effect: Effect
    ) -> None:
        axes, middle, change = self.axes, sum(xs) / len(xs), effect.changes[self.row]
        if change.significant:
            top = axes.get_xaxis_transform()
            sign = axes.annotate(SIGNIFICANT[self.row], (middle, 1), (0, -STAR_ROOM), top, _OFFSET)
            sign.set(ha="center", size=LABEL_PT, gid="significant")
        known = [one for one in estimates if one]
        if len(known) < 2:
            return
        ys = [one.value for one in known]
        if self.connector:
            axes.plot(xs, ys, color=palette.RULE, linewidth=0.6, zorder=1.8, gid="connector")
        if column.difference and self.row is Measure.SPEEDUP and change.estimate:
            marks.arrow(axes, middle, (ys[0], ys[1]), palette.INK, "difference")
            factor = text.ratio_text(change.estimate.value)
            highest = max(one.high or one.value for one in known)
            turn = 0 if text.width(factor, SMALLEST_PT) + 1 < self.pitch else 90
            label = axes.annotate(factor, (middle, highest), (0, 3), textcoords=_OFFSET)
            label.set(size=SMALLEST_PT, ha="center", va="bottom", rotation=turn, gid="factor")
