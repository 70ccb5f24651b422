"""Laying out the panels of `plot efficacy`, and their key."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from kerneljudge.errors import InputError
from kerneljudge.report.figures import marks, palette, scales, text
from kerneljudge.report.figures.canvas import EDGE, Canvas
from kerneljudge.report.figures.comparisons import Column, Group, Panel
from kerneljudge.report.figures.efficacy_marks import SIGNIFICANT, STAR_ROOM, Cell, Design, Row
from kerneljudge.report.figures.looks import Look, control_look, model_colours, model_of
from kerneljudge.report.figures.page import LABEL_PT, SMALLEST_PT, TICK_PT
from kerneljudge.report.figures.registry import Registry, title_case
from kerneljudge.stats.significance import FALSE_DISCOVERY_RATE
from kerneljudge.study.efficacy import Level, SpeedupOver
from kerneljudge.study.pairs import combined

_GAP = 7.0  # between panels and between rows, in points
_GROUP_GAP = 0.5  # in columns
_NARROWEST = 5.7  # a column holds two marks, or a line of upright text
_HEIGHTS = {Row.SPEEDUP: 70.0, Row.SOLVED: 40.0, Row.TOKENS: 52.0}
_UPRIGHT_ROOM = 72.0


class Painter:
    def __init__(
        self, panels: list[Panel], registry: Registry, design: Design, inches: float, solved: bool
    ) -> None:
        self.panels, self.registry, self.design = panels, registry, design
        self.canvas = Canvas(inches)
        self.columns = [column for panel in panels for column in panel.columns]
        self.levels = [level for column in self.columns for level in column.levels]
        models = {model_of(level.series) for level in self.levels if not level.series.canon}
        every = [one for panel in panels for one in panel.study.series.values()]
        self.models = model_colours(
            registry, models | {c.model for c in self.columns} - {""}, every
        )
        compilers = (level.series.name for level in self.levels if level.series.canon)
        self.compilers = registry.colours("compilers", compilers)
        self.shapes = registry.shapes(combined(panel.treatment) for panel in panels)
        rows = [Row.SPEEDUP]
        if solved:
            rows.append(Row.SOLVED)
        if self._known(Row.TOKENS):
            rows.append(Row.TOKENS)
        self.scales = {row: self._scale(row) for row in rows}
        self.left = scales.margin(self.scales.values())
        room = self.canvas.width - self.left - EDGE - _GAP * (len(panels) - 1)
        self.pitch = room / sum(map(_span, panels))
        if self.pitch < _NARROWEST:
            raise InputError(
                f"{len(self.columns)} columns in {len(panels)} panels do not fit {inches:g} in. "
                "Widen the figure, or draw fewer panels or setups."
            )

    def paint(self) -> Figure:
        self._titles()
        for row, scale in self.scales.items():
            self.canvas.y += 2 if row is Row.SPEEDUP else _GAP
            if self.design.relative:
                self._band(row)
            drawn = [self._cell(panel, left, row) for panel, left in self._placed()]
            self.canvas.side_label(scale.label, self.canvas.y, self.canvas.y + scale.height)
            self.canvas.y += scale.height
        self._name_groups(drawn)
        return self.canvas.finish(list(self._key()))

    def _known(self, row: Row) -> list[float]:
        return scales.ends(one for c in self.columns for one in self.design.estimates(row, c))

    def _scale(self, row: Row) -> scales.Scale:
        values, height, relative = self._known(row), _HEIGHTS[row], self.design.relative
        if row is Row.SOLVED:
            if relative:
                return scales.share_change_scale("Solved\n(Points)", values, height)
            return scales.share_scale("Solved", values, height)
        if row is Row.TOKENS:
            if relative:
                return scales.ratio_scale("Tokens over\nControl's", values, height, STAR_ROOM)
            return scales.token_scale("Mean Tokens", values, height, STAR_ROOM)
        factors = 16 if any(column.difference for column in self.columns) else 0
        label = "Speedup over\nControl" if relative else "Speedup"
        return scales.ratio_scale(label, values, height + factors, STAR_ROOM + factors)

    def _placed(self) -> Iterator[tuple[Panel, float]]:
        left = self.left
        for panel in self.panels:
            yield panel, left
            left += _span(panel) * self.pitch + _GAP

    def _titles(self) -> None:
        titles = {}
        for panel, left in self._placed():
            wide = _span(panel) * self.pitch
            title = panel.comparison.title or self.registry.name("treatments", panel.treatment)
            titles[left + wide / 2] = text.wrapped(title, LABEL_PT, wide + 2)
        self.canvas.y += max(text.height(title, LABEL_PT) for title in titles.values())
        for middle, title in titles.items():
            self.canvas.label(middle, self.canvas.y, title, size=LABEL_PT, ha="center", va="bottom")

    def _axes(self, panel: Panel, left: float, height: float, gid: str) -> Axes:
        axes = self.canvas.axes(left, _span(panel) * self.pitch, height, gid)
        axes.set_xlim(0, _span(panel))
        return axes

    def _cell(self, panel: Panel, left: float, row: Row) -> Axes:
        axes = self._axes(panel, left, self.scales[row].height, row)
        self.scales[row].apply(axes, labelled=left == self.left)
        for start, _ in list(_starts(panel))[1:]:
            axes.axvline(start - _GROUP_GAP / 2, color=palette.RULE, linewidth=0.3, gid="divider")
        cell = Cell(axes, row, self.design, self.pitch)
        for x, column in _places(panel):
            cell.draw(x, column, self._looks(panel, column))
        return axes

    def _band(self, row: Row) -> None:
        """A strip above the row, printing each control's level."""
        levels = {
            id(column): row.printed(value.value)
            for column in self.columns
            if column.effect and (value := row.level(column.effect.control))
        }
        longest = text.widest(levels.values(), SMALLEST_PT)
        upright = longest + 1 > self.pitch
        height = 3 + (longest if upright else SMALLEST_PT)
        for panel, left in self._placed():
            axes = self._axes(panel, left, height, "band")
            axes.set(yticks=[], facecolor=palette.WASH)
            axes.spines[:].set_visible(False)
            for x, column in _places(panel):
                place = {"ha": "center", "va": "center", "rotation": 90 if upright else 0}
                axes.text(x, 0.5, levels.get(id(column), ""), size=SMALLEST_PT, **place)  # type: ignore[arg-type]
        self.canvas.y += height + 2

    def _looks(self, panel: Panel, column: Column) -> list[Look]:
        if column.compiler:
            return [Look(self.compilers[column.compiler.series.name], palette.COMPILER_SHAPE)]
        if not column.model:
            return []
        treated = Look(self.models[column.model], self.shapes[combined(panel.treatment)])
        if not column.effect:
            return [treated]
        return [control_look(self.models[model_of(column.effect.control.series)]), treated]

    def _name_groups(self, bottom: list[Axes]) -> None:
        labels = [list(self._labels(panel)) for panel in self.panels]
        upright = any(
            text.widest(name.split(), TICK_PT) > room for own in labels for _, name, room in own
        )
        size = float(np.clip(self.pitch, SMALLEST_PT, TICK_PT)) if upright else TICK_PT
        tallest = 0.0
        for own, axes in zip(labels, bottom, strict=True):
            names = [
                text.shortened(name, size, _UPRIGHT_ROOM)
                if upright
                else text.wrapped(name, size, room)
                for _, name, room in own
            ]
            axes.set_xticks([x for x, _, _ in own], names, rotation=90 if upright else 0)
            axes.tick_params(axis="x", length=0, pad=3, labelsize=size)
            extent = text.width if upright else text.height
            tallest = max([tallest, *(extent(name, size) for name in names)])
        self.canvas.y += tallest + 3

    def _labels(self, panel: Panel) -> Iterator[tuple[float, str, float]]:
        """Place, words and room. A group without a name has its columns named instead."""
        for start, group in _starts(panel):
            if name := self._group_name(group):
                room = (len(group.columns) + _GROUP_GAP) * self.pitch - 2
                yield start + len(group.columns) / 2, name, room
                continue
            for place, column in enumerate(group.columns):
                if column.model:
                    yield start + place + 0.5, self._column_name(column), self.pitch - 2

    def _column_name(self, column: Column) -> str:
        name = self._model_name(column.model)
        control = model_of(column.effect.control.series) if column.effect else column.model
        return name if control == column.model else f"{name} vs {self._model_name(control)}"

    def _group_name(self, group: Group) -> str:
        language = self.registry.name("languages", group.language)
        return " ".join(filter(None, (language, title_case(group.detail))))

    def _key(self) -> Iterator[marks.Entry]:
        name, relative = self.registry.name, self.design.relative
        for model, shades in sorted(self._shades().items()):
            yield marks.colour_entry(shades, self._model_name(model))
        controls = [panel.comparison.control_label or "Control" for panel in self.panels]
        control = " / ".join(dict.fromkeys(controls))
        if relative:
            yield marks.Entry(Patch(facecolor=palette.WASH), f"Band: Level of {control}")
        else:
            yield marks.look_entry(Look(palette.MUTED, palette.CONTROL_SHAPE, hollow=True), control)
        treatments = {combined(panel.treatment): panel.treatment for panel in self.panels}
        for key, treatment in treatments.items():
            yield marks.look_entry(
                Look(palette.MUTED, self.shapes[key]), name("treatments", treatment)
            )
        for compiler, colour in self.compilers.items():
            yield marks.look_entry(
                Look(colour, palette.COMPILER_SHAPE), name("compilers", compiler)
            )
        yield marks.pending_entry()
        baseline = next((panel.baseline for panel in self.panels if panel.baseline), "")
        machines = sorted({one for panel in self.panels for one in panel.baseline_machines})
        yield from marks.baseline_entries(name("compilers", baseline), machines)
        yield marks.cross_entry()
        yield from self._statistics()

    def _shades(self) -> dict[str, list[str]]:
        """By model, the colours that its marks have: its control's first."""
        drawn = {column.model for column in self.columns if column.model}
        effects = [column.effect for column in self.columns if column.effect]
        controls = {model_of(one.control.series) for one in effects if not self.design.relative}
        shades: dict[str, list[str]] = {model: [] for model in drawn | controls}
        for model in controls:
            shades[model].append(control_look(self.models[model]).colour)
        for model in drawn:
            shades[model].append(self.models[model])
        return shades

    def _statistics(self) -> Iterator[marks.Entry]:
        test = f"Sign-Flip Test, BH q \N{LESS-THAN OR EQUAL TO} {FALSE_DISCOVERY_RATE:g}"
        for row, what in ((Row.SPEEDUP, "Speed"), (Row.TOKENS, "Cost")):
            tested = any(c.effect and row.change(c.effect).q is not None for c in self.columns)
            if row in self.scales and tested:
                yield marks.Entry(SIGNIFICANT[row], f"{what} Changed ({test})")
        served = self.design.speedup_over == SpeedupOver.SERVED
        over = "Served, Failures at 1x" if served else "Both Solved"
        yield marks.Entry("", f"Speedup: Geomean over Kernels {over}")
        design = self.design
        for row in (Row.SPEEDUP, Row.TOKENS):
            drawn = [
                pair
                for column in self.columns
                for pair in zip(
                    design.estimates(row, column), design.counts(row, column), strict=True
                )
            ]
            yield from marks.bootstrap_entries(drawn, row.title())
        yield from self._coverage()

    def _coverage(self) -> Iterator[marks.Entry]:
        short: dict[str, dict[str, None]] = {}
        for column in self.columns:
            if not (effect := column.effect):
                continue
            for level in (effect.control, effect.treated):
                priced = effect.cost.n if self.design.relative else level.priced
                facts = []
                if Row.TOKENS in self.scales and priced < level.served:
                    facts.append(marks.coverage(priced, level.served))
                if level.graded < len(level.cells):
                    facts.append(f"Graded: {level.graded} of {len(level.cells)} Kernels")
                for fact in facts:
                    short.setdefault(fact, {})[self._level_name(level)] = None
        for fact, names in short.items():
            everyone = len(names) == len({self._level_name(level) for level in self.levels})
            yield marks.Entry("", fact if everyone else f"{fact} ({'; '.join(names)})")

    def _level_name(self, level: Level) -> str:
        series, name = level.series, self.registry.name
        parts = (name("languages", series.language), name("treatments", series.packet))
        return ", ".join(filter(None, (self._model_name(model_of(series)), *parts)))

    def _model_name(self, model: str) -> str:
        names = [self.registry.name("models", other) for other in self.models]
        own = self.registry.name("models", model)
        return own if names.count(own) == 1 else model


def _span(panel: Panel) -> float:
    return sum(len(group.columns) + _GROUP_GAP for group in panel.groups)


def _starts(panel: Panel) -> Iterator[tuple[float, Group]]:
    start = _GROUP_GAP / 2
    for group in panel.groups:
        yield start, group
        start += len(group.columns) + _GROUP_GAP


def _places(panel: Panel) -> Iterator[tuple[float, Column]]:
    for start, group in _starts(panel):
        for place, column in enumerate(group.columns):
            yield start + place + 0.5, column
