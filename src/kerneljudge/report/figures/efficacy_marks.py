"""What one column of an efficacy panel shows, and drawing it."""

from dataclasses import dataclass
from enum import StrEnum

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from kerneljudge.report.figures import marks, palette, text
from kerneljudge.report.figures.comparisons import Column
from kerneljudge.report.figures.looks import Look
from kerneljudge.report.figures.page import LABEL_PT, SMALLEST_PT
from kerneljudge.stats.estimate import Estimate
from kerneljudge.study.efficacy import Change, Effect, Level, SpeedupOver


class Mode(StrEnum):
    ABSOLUTE = "absolute"
    RELATIVE = "relative"


class Mark(StrEnum):
    SCATTER = "scatter"
    BAR = "bar"


class Row(StrEnum):
    SPEEDUP = "speedup"
    SOLVED = "solved"
    TOKENS = "tokens"

    def level(self, level: Level) -> Estimate | None:
        if self is Row.SOLVED:
            return level.solved_rate
        return level.speedup if self is Row.SPEEDUP else level.cost

    def change(self, effect: Effect) -> Change:
        if self is Row.SOLVED:
            return effect.solved
        return effect.speed if self is Row.SPEEDUP else effect.cost

    def printed(self, value: float) -> str:
        if self is Row.SOLVED:
            return f"{value:.0%}"
        return text.ratio_text(value) if self is Row.SPEEDUP else text.tokens_text(value)


SIGNIFICANT = {Row.SPEEDUP: "*", Row.TOKENS: "+"}
STAR_ROOM = 6.0  # points kept free at the top of a row


@dataclass(frozen=True)
class Design:
    mode: Mode
    mark: Mark
    connector: bool
    speedup_over: SpeedupOver

    @property
    def relative(self) -> bool:
        return self.mode == Mode.RELATIVE

    def estimates(self, row: Row, column: Column) -> list[Estimate | None]:
        if self.relative:
            return [row.change(column.effect).estimate] if column.effect else []
        return [row.level(level) for level in column.levels]

    def counts(self, row: Row, column: Column) -> list[int]:
        """The kernels behind each of `estimates`, for speedup or tokens."""
        if self.relative:
            return [row.change(column.effect).n] if column.effect else []
        return [level.timed if row is Row.SPEEDUP else level.priced for level in column.levels]


@dataclass(frozen=True)
class Cell:
    """One row of one panel. Columns are one unit of x apart, and `pitch` points."""

    axes: Axes
    row: Row
    design: Design
    pitch: float

    def draw(self, x: float, column: Column, looks: list[Look]) -> None:
        """Draw a column. `looks` are those of its levels, or of its pending model."""
        if not column.levels:
            if column.model:
                self._pending(x, looks[0])
            return
        estimates = self.design.estimates(self.row, column)
        apart = min(0.25 if column.difference else 0.2, 7 / self.pitch)
        xs = [x - apart, x + apart] if len(estimates) == 2 else [x]
        drawn = list(zip(column.levels, looks, strict=True))[-len(xs) :]
        for place, value, (level, look) in zip(xs, estimates, drawn, strict=True):
            if value:
                self._mark(place, value, look, 2 * apart if len(xs) == 2 else 2.6 * apart)
            elif self.row is Row.SPEEDUP and not level.solved:
                marks.crosses(self.axes, [place], look, self.size)
        if column.effect:
            self._between(xs, estimates, column, column.effect)

    @property
    def size(self) -> float:
        return min(marks.SIZE, self.pitch * (0.7 if self.design.relative else 0.38))

    def _mark(self, x: float, value: Estimate, look: Look, wide: float) -> None:
        if self.design.mark == Mark.BAR:
            base = 1.0 if self.axes.get_yscale() == "log" else 0.0
            fill = palette.HOLLOW if look.hollow else palette.lighter(look.colour, 0.55)
            bar = Rectangle((x - 0.44 * wide, base), 0.88 * wide, value.value - base, gid="bar")
            bar.set(facecolor=fill, edgecolor=look.colour, linewidth=0.5, zorder=1.5)
            self.axes.add_artist(bar)
        shrunk = 0.75 if self.design.mark == Mark.BAR else 1
        marks.estimate(self.axes, x, value, look, shrunk * self.size)

    def _pending(self, x: float, look: Look) -> None:
        low, high = self.axes.get_ylim()
        middle = 1.0 if self.axes.get_yscale() == "log" else (low + high) / 2
        marks.pending(self.axes, x, middle, look.colour, LABEL_PT)

    def _between(
        self, xs: list[float], estimates: list[Estimate | None], column: Column, effect: Effect
    ) -> None:
        axes, middle, change = self.axes, sum(xs) / len(xs), self.row.change(effect)
        if change.significant:
            top = {"xycoords": axes.get_xaxis_transform(), "textcoords": "offset points"}
            sign, place = SIGNIFICANT[self.row], {"ha": "center", "size": LABEL_PT}
            axes.annotate(sign, (middle, 1), (0, -STAR_ROOM), gid="significant", **top, **place)  # type: ignore[arg-type]
        known = [one for one in estimates if one]
        if len(known) < 2:
            return
        ys = [one.value for one in known]
        if self.design.connector:
            axes.plot(xs, ys, color=palette.RULE, linewidth=0.6, zorder=1.8, gid="connector")
        if column.difference and self.row is Row.SPEEDUP and change.estimate:
            marks.arrow(axes, middle, (ys[0], ys[1]), palette.INK, "difference")
            factor = text.ratio_text(change.estimate.value)
            axes.annotate(
                factor,
                (middle, max(one.high or one.value for one in known)),
                (0, 3),
                textcoords="offset points",
                size=SMALLEST_PT,
                ha="center",
                va="bottom",
                rotation=0 if text.width(factor, SMALLEST_PT) + 1 < self.pitch else 90,
                gid="factor",
            )
