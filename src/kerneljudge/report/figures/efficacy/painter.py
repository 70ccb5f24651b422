"""Laying out the panels of `plot efficacy`, and their key."""

from collections.abc import Callable, Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from kerneljudge.errors import InputError
from kerneljudge.report.figures import marks, palette, scales, text
from kerneljudge.report.figures.canvas import EDGE, Canvas, Span
from kerneljudge.report.figures.efficacy.cell import SIGNIFICANT, STAR_ROOM, Cell
from kerneljudge.report.figures.efficacy.options import Options
from kerneljudge.report.figures.efficacy.panels import Column, Group, Panel
from kerneljudge.report.figures.looks import Look, control_look, distinct, model_colours, model_of
from kerneljudge.report.figures.page import LABEL_PT, SMALLEST_PT, TICK_PT
from kerneljudge.report.figures.registry import Registry, title_case
from kerneljudge.stats.significance import FALSE_DISCOVERY_RATE
from kerneljudge.study.efficacy import Level, Measure, SpeedupOver, Value
from kerneljudge.study.pairs import combined

_GAP = 7.0  # between panels and between rows, in points
_GROUP_GAP = 0.5  # in columns
_NARROWEST = 5.7  # a column holds two marks, or a line of upright text
_HEIGHTS = {Measure.SPEEDUP: 70.0, Measure.SOLVED: 40.0, Measure.TOKENS: 52.0}
_UPRIGHT_ROOM = 72.0
_PRINTED: dict[Measure, Callable[[float], str]] = {
    Measure.SPEEDUP: text.ratio_text,
    Measure.SOLVED: "{:.0%}".format,
    Measure.TOKENS: text.tokens_text,
}


class Painter:
    def __init__(self, panels: list[Panel], options: Options, connector: bool) -> None:
        self.panels, self.options, self.connector = panels, options, connector
        self.registry = registry = Registry()
        self.canvas = Canvas(options.inches)
        self.columns = [column for panel in panels for column in panel.columns]
        self.levels = [level for column in self.columns for level in column.levels.values()]
        self.effects = [column.effect for column in self.columns if column.effect]
        models = {model_of(level.series) for level in self.levels if not level.series.canon}
        every = [one for panel in panels for one in panel.scope.study.series.values()]
        models |= {column.model for column in self.columns if column.model}
        self.models = model_colours(registry, models, every)
        self.names = distinct({model: registry.name("models", model) for model in models}, str)
        compilers = (level.series.name for level in self.levels if level.series.canon)
        self.compilers = registry.colours("compilers", compilers)
        self.shapes = registry.shapes(combined(panel.treatment) for panel in panels)
        rows = [Measure.SPEEDUP]
        if not options.no_success_row:
            rows.append(Measure.SOLVED)
        if self._known(Measure.TOKENS):
            rows.append(Measure.TOKENS)
        self.scales = {row: self._scale(row) for row in rows}
        left = scales.margin(self.scales.values())
        room = self.canvas.width - left - EDGE - _GAP * (len(panels) - 1)
        self.pitch = room / sum(map(_span, panels))
        if self.pitch < _NARROWEST:
            raise InputError(
                f"{len(self.columns)} columns in {len(panels)} panels do not fit the width. "
                "Widen the figure, or draw fewer panels or setups."
            )
        self.spans: list[Span] = []
        for panel in panels:
            self.spans.append((left, _span(panel) * self.pitch))
            left += _span(panel) * self.pitch + _GAP

    def paint(self) -> Figure:
        self._titles()
        for row, scale in self.scales.items():
            self.canvas.y += 2 if row is Measure.SPEEDUP else _GAP
            if self.options.relative:
                self._band(row)
            drawn = self.canvas.row(scale, row, *self.spans)
            for panel, axes in zip(self.panels, drawn, strict=True):
                self._cell(axes, panel, row)
        self._name_groups(drawn)
        return self.canvas.finish(list(self._key()))

    def _known(self, row: Measure) -> list[float]:
        return scales.ends(one.estimate for one in self._values(row))

    def _values(self, row: Measure) -> list[Value]:
        return [one for column in self.columns for one in column.values(row, self.options.relative)]

    def _scale(self, row: Measure) -> scales.Scale:
        values, height, relative = self._known(row), _HEIGHTS[row], self.options.relative
        if row is Measure.SOLVED:
            if relative:
                return scales.share_change_scale("Solved\n(Points)", values, height)
            return scales.share_scale("Solved", values, height)
        if row is Measure.TOKENS:
            if relative:
                return scales.ratio_scale("Tokens over\nControl's", values, height, STAR_ROOM)
            return scales.token_scale("Mean Tokens", values, height, STAR_ROOM)
        factors = 16 if any(column.difference for column in self.columns) else 0
        label = "Speedup over\nControl" if relative else "Speedup"
        return scales.ratio_scale(label, values, height + factors, STAR_ROOM + factors)

    def _titles(self) -> None:
        titles = {}
        for panel, (left, wide) in zip(self.panels, self.spans, strict=True):
            title = panel.comparison.title or self.registry.name("treatments", panel.treatment)
            titles[left + wide / 2] = text.wrapped(title, LABEL_PT, wide + 2)
        self.canvas.y += max(text.height(title, LABEL_PT) for title in titles.values())
        for middle, title in titles.items():
            self.canvas.label(middle, self.canvas.y, title, size=LABEL_PT, ha="center", va="bottom")

    def _cell(self, axes: Axes, panel: Panel, row: Measure) -> None:
        axes.set_xlim(0, _span(panel))
        for start, _ in list(_starts(panel))[1:]:
            axes.axvline(start - _GROUP_GAP / 2, color=palette.RULE, linewidth=0.3, gid="divider")
        cell = Cell(axes, row, self.options, self.connector, self.pitch)
        for x, column in _places(panel):
            cell.draw(x, column, self._looks(panel, column))

    def _band(self, row: Measure) -> None:
        """A strip above the row, printing each control's level."""
        levels = {
            id(column): _PRINTED[row](value.value)
            for column in self.columns
            if column.effect and (value := column.effect.control.value(row).estimate)
        }
        longest = text.widest(levels.values(), SMALLEST_PT)
        upright = longest + 1 > self.pitch
        height = 3 + (longest if upright else SMALLEST_PT)
        for panel, span in zip(self.panels, self.spans, strict=True):
            axes = self.canvas.axes(*span, height, "band")
            axes.set(xlim=(0, _span(panel)), yticks=[], facecolor=palette.WASH)
            axes.spines[:].set_visible(False)
            for x, column in _places(panel):
                label = axes.text(x, 0.5, levels.get(id(column), ""), size=SMALLEST_PT)
                label.set(ha="center", va="center", rotation=90 if upright else 0)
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
        name = self.names[column.model]
        control = model_of(column.effect.control.series) if column.effect else column.model
        return name if control == column.model else f"{name} vs {self.names[control]}"

    def _group_name(self, group: Group) -> str:
        language = self.registry.name("languages", group.language)
        return " ".join(filter(None, (language, title_case(group.detail))))

    def _key(self) -> Iterator[marks.Entry]:
        name, relative = self.registry.name, self.options.relative
        treated = {column.model for column in self.columns}
        controlled = {model_of(one.control.series) for one in self.effects if not relative}
        for model, colour in sorted(self.models.items()):
            shades = [control_look(colour).colour] if model in controlled else []
            if model in treated:
                shades.append(colour)
            if shades:
                yield marks.colour_entry(shades, self.names[model])
        controls = [panel.comparison.control_label or "Control" for panel in self.panels]
        control = " / ".join(dict.fromkeys(controls))
        if relative:
            yield marks.Entry(Patch(facecolor=palette.WASH), f"Band: Level of {control}")
        else:
            yield marks.look_entry(Look(palette.MUTED, palette.CONTROL_SHAPE, hollow=True), control)
        treatments = {combined(panel.treatment): panel.treatment for panel in self.panels}
        for key, treatment in treatments.items():
            look = Look(palette.MUTED, self.shapes[key])
            yield marks.look_entry(look, name("treatments", treatment))
        for compiler, colour in self.compilers.items():
            look = Look(colour, palette.COMPILER_SHAPE)
            yield marks.look_entry(look, name("compilers", compiler))
        yield marks.PENDING_ENTRY
        yield from marks.baseline_entries(*(panel.scope for panel in self.panels))
        yield marks.cross_entry()
        yield from self._statistics()

    def _statistics(self) -> Iterator[marks.Entry]:
        test = f"Sign-Flip Test, BH q \N{LESS-THAN OR EQUAL TO} {FALSE_DISCOVERY_RATE:g}"
        for row, what in ((Measure.SPEEDUP, "Speed"), (Measure.TOKENS, "Cost")):
            tested = any(one.changes[row].q is not None for one in self.effects)
            if row in self.scales and tested:
                yield marks.Entry(SIGNIFICANT[row], f"{what} Changed ({test})")
        served = self.options.speedup_over == SpeedupOver.SERVED
        over = "Served, Failures at 1x" if served else "Both Solved"
        yield marks.Entry("", f"Speedup: Geomean over Kernels {over}")
        for row in (Measure.SPEEDUP, Measure.TOKENS):
            drawn = [(one.estimate, one.n) for one in self._values(row)]
            yield from marks.interval_entries(drawn, row.title())
        yield from self._coverage()

    def _coverage(self) -> Iterator[marks.Entry]:
        short: dict[str, dict[str, None]] = {}
        for effect in self.effects:
            for level in (effect.control, effect.treated):
                priced = effect.changes[Measure.TOKENS].n if self.options.relative else level.priced
                facts = []
                if Measure.TOKENS in self.scales and priced < level.served:
                    facts.append(marks.coverage(priced, level.served))
                if level.graded < level.kernels:
                    facts.append(f"Graded: {level.graded} of {level.kernels} Kernels")
                for fact in facts:
                    short.setdefault(fact, {})[self._level_name(level)] = None
        for fact, names in short.items():
            everyone = len(names) == len({self._level_name(level) for level in self.levels})
            yield marks.Entry("", fact if everyone else f"{fact} ({'; '.join(names)})")

    def _level_name(self, level: Level) -> str:
        series, name = level.series, self.registry.name
        parts = (name("languages", series.language), name("treatments", series.packet))
        return ", ".join(filter(None, (self.names.get(model_of(series), ""), *parts)))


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
