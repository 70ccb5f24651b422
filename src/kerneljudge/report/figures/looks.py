"""How each series of one figure is drawn and labelled: colour by model, shape by treatment."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TypeVar

from kerneljudge.report.figures import palette
from kerneljudge.report.figures.registry import Registry, title_case
from kerneljudge.study.cells import Series
from kerneljudge.study.pairs import combined

_DARKEST = 0.6
_T = TypeVar("_T")


@dataclass(frozen=True)
class Look:
    colour: str
    shape: palette.Shape
    hollow: bool = False


def control_look(colour: str) -> Look:
    return Look(palette.lighter(colour), palette.CONTROL_SHAPE, hollow=True)


def model_of(series: Series) -> str:
    """The name that gives a series its colour: its model's, or else its own."""
    return series.model or series.setup


def model_colours(registry: Registry, models: set[str], every: Iterable[Series]) -> dict[str, str]:
    """Those of the whole table, so that its figures agree, unless two drawn would look alike."""
    known = models | {model_of(one) for one in every if not one.canon}
    if known != models and len(known) <= len(palette.MODEL_COLOURS):
        colours = Registry().colours("models", known)
        pairs = combinations((colours[model] for model in models), 2)
        if all(palette.distance(*pair) > palette.ALIKE for pair in pairs):
            return {model: colours[model] for model in models}
    return registry.colours("models", models)


def distinct(labels: dict[_T, str], fuller: Callable[[_T], str]) -> dict[_T, str]:
    """The labels, with a `fuller` one in place of each that is shared."""
    uses = Counter(labels.values())
    return {key: label if uses[label] == 1 else fuller(key) for key, label in labels.items()}


class Looks:
    """For the series `drawn`, out of `every` series of the table.

    Where each series is `labelled` beside its marks, more names than styles all get one style.
    """

    def __init__(
        self, drawn: Sequence[Series], every: Iterable[Series], *, labelled: bool = False
    ) -> None:
        self.registry = registry = Registry()
        self._setups = [one for one in drawn if not one.canon]
        every = [one for one in every if not one.canon]
        # A harness that every setup ran in is no treatment.
        self._harnesses_differ = len({one.harness for one in every}) > 1
        models = set(map(model_of, self._setups))
        compilers = {one.name for one in drawn if one.canon}
        treatments = set(filter(None, map(self._treatment, self._setups)))
        if labelled and len(models) > len(palette.MODEL_COLOURS):
            self._models = dict.fromkeys(models, palette.MODEL_COLOURS[0])
        else:
            self._models = model_colours(registry, models, every)
        if labelled and len(compilers) > len(palette.COMPILER_COLOURS):
            self._compilers = dict.fromkeys(compilers, palette.COMPILER_COLOURS[0])
        else:
            self._compilers = registry.colours("compilers", compilers)
        if labelled and len(treatments) > len(palette.TREATMENT_SHAPES):
            self._shapes = dict.fromkeys(treatments, palette.TREATMENT_SHAPES[0])
        else:
            self._shapes = registry.shapes(treatments)
        labels = {one: self._label(one) for one in drawn}
        labels = distinct(labels, lambda one: title_case(one.name))
        self.labels = distinct(labels, lambda one: one.name)

    def of(self, series: Series) -> Look:
        if series.canon:
            return Look(self._compilers[series.name], palette.COMPILER_SHAPE)
        colour, treatment = self._models[model_of(series)], self._treatment(series)
        if treatment:
            look = Look(colour, self._shapes[treatment])
        elif self._shapes:
            look = control_look(colour)
        else:  # nothing is treated, so nothing is a control
            look = Look(colour, palette.CONTROL_SHAPE)
        # Setups that differ in neither model nor treatment differ in shade.
        alike = sorted(
            (one.condition != "default", one.name)
            for one in self._setups
            if (model_of(one), self._treatment(one)) == (model_of(series), treatment)
        )
        place = [name for _, name in alike].index(series.name)
        shade = palette.darker(look.colour, _DARKEST * place / max(len(alike) - 0.7, 1))
        return Look(shade, look.shape, look.hollow)

    def _treatment(self, series: Series) -> str:
        return combined(f"{series.packet}+{series.harness if self._harnesses_differ else ''}")

    def _label(self, series: Series) -> str:
        name = self.registry.name
        if series.canon:
            return name("compilers", series.name)
        parts = [name("models", model_of(series))]
        if self._varies("language"):
            parts.append(name("languages", series.language))
        parts.append(name("treatments", self._treatment(series)))
        timed_apart = any(one.condition not in ("default", one.packet) for one in self._setups)
        if timed_apart and self._varies("condition") and series.condition != series.packet:
            parts.append(title_case(series.condition))
        if self._varies("experiment"):
            parts.append(title_case(series.experiment))
        return ", ".join(filter(None, parts))

    def _varies(self, field: str) -> bool:
        return len({getattr(one, field) for one in self._setups}) > 1
