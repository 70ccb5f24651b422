"""From `--comparison 'key=value;...'` to the contents of one efficacy panel."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kerneljudge.errors import InputError
from kerneljudge.report.figures.efficacy.options import Options, PanelKeys
from kerneljudge.report.figures.looks import model_of
from kerneljudge.report.figures.output import unpriced
from kerneljudge.study.cautions import cautions
from kerneljudge.study.cells import Series, Study
from kerneljudge.study.efficacy import (
    Effect,
    Level,
    Measure,
    Value,
    comparator,
    effects,
)
from kerneljudge.study.pairs import Pair, combined, read_pairs, treatment_pairs
from kerneljudge.study.scope import Scope
from kerneljudge.study.selection import Selection, listed

MAX_PLACEHOLDERS = 20


@dataclass(frozen=True)
class Column:
    """A model's pair, a compiler, a model drawn as pending, or with none of these, reserved."""

    model: str = ""
    effect: Effect | None = None
    compiler: Level | None = None
    difference: bool = False

    @property
    def levels(self) -> dict[str, Level]:
        """By their roles."""
        if self.effect:
            return {"control": self.effect.control, "treated": self.effect.treated}
        return {"comparator": self.compiler} if self.compiler else {}

    def values(self, measure: Measure, relative: bool) -> list[Value]:
        """What it marks: the change, or else each level."""
        if relative:
            return [self.effect.changes[measure]] if self.effect else []
        return [level.value(measure) for level in self.levels.values()]


@dataclass(frozen=True)
class Group:
    language: str
    detail: str  # what else sets it apart, or a placeholder's label
    columns: list[Column]


@dataclass(frozen=True)
class Panel:
    comparison: PanelKeys
    treatment: str
    groups: list[Group]
    scope: Scope
    notes: list[str]

    @property
    def columns(self) -> list[Column]:
        return [column for group in self.groups for column in group.columns]


def build_panel(
    comparison: PanelKeys, options: Options, load: Callable[[tuple[Path, ...]], Study]
) -> Panel:
    study = load(tuple(comparison.tables or options.observations))
    setups = Selection(options.experiment, options.setups).of(study.series.values())
    pairs = _pairs(comparison, study, setups, options.mark_pending)
    paired = list(dict.fromkeys(one for pair in pairs for one in pair))
    kernels = study.kernels(options.tag_file, paired)
    found = effects(study, pairs, kernels, options.speedup_over)
    waiting = listed(comparison.pending)
    if options.mark_pending:
        waiting += map(model_of, paired if comparison.pairs else setups)
    languages = {one.language for one in setups if options.mark_pending and not comparison.pairs}
    groups = _groups(found, waiting, languages, _differences(comparison.difference, found))
    if comparison.comparators:
        source = load((Path(comparison.comparators),))
        levels = [
            comparator(study, (source, column), paired, kernels, options.speedup_over)
            for column in _compilers(source, comparison)
        ]
        groups.append(Group("", "Compilers", [Column(compiler=level) for level in levels]))
    groups += [Group("", label, [Column()]) for label in _placeholders(comparison.placeholders)]
    treatment = comparison.intervention or comparison.treatment or _treatment(pairs)
    scope = Scope(study, paired, kernels, study.baseline(paired))
    notes = [*_gaps(found), *cautions(study, paired, kernels), *unpriced(scope, options.cost_model)]
    return Panel(comparison, treatment, groups, scope, notes)


def _pairs(comparison: PanelKeys, study: Study, setups: list[Series], lenient: bool) -> list[Pair]:
    if comparison.treatment:
        pairs = treatment_pairs(setups, comparison.treatment, lenient=lenient)
    else:
        pairs = [p for p in read_pairs(Path(comparison.pairs), study) if set(p) <= set(setups)]
    if not pairs:
        name = comparison.treatment or comparison.pairs
        raise InputError(f"{name}: no pair has both its setups among those selected.")
    return sorted(pairs, key=lambda pair: (pair[1].name, pair[0].name))


def _treatment(pairs: Sequence[Pair]) -> str:
    """What the treated setups have and their controls lack, if it is one thing."""
    added = {combined("+".join(_parts(treated) - _parts(control))) for control, treated in pairs}
    return (added.pop() if len(added) == 1 else "") or "treated"


def _parts(series: Series) -> set[str]:
    return set(combined(f"{series.packet}+{series.harness}").split("+"))


def _groups(
    found: list[Effect], waiting: list[str], languages: set[str], arrows: list[Effect]
) -> list[Group]:
    places: dict[tuple[str, str], dict[str, Column]] = defaultdict(dict)
    for effect, detail in zip(found, _details(found), strict=True):
        series, arrow = effect.treated.series, any(effect is one for one in arrows)
        column = Column(model_of(series), effect, difference=arrow)
        places[series.language, detail][column.model] = column
    places |= {(name, ""): {} for name in languages - {language for language, _ in places}}
    groups = []
    for place, columns in sorted(places.items()):
        known = {model.casefold() for model in columns}
        columns |= {model: Column(model) for model in waiting if model.casefold() not in known}
        groups.append(Group(*place, [columns[model] for model in sorted(columns)]))
    return groups


def _details(found: list[Effect]) -> list[str]:
    """The least that keeps two pairs of one model and language in separate groups."""
    treated = [effect.treated.series for effect in found]
    for details in (
        [""] * len(found),
        [one.condition for one in treated],
        [one.experiment for one in treated],
        [f"vs {effect.control.series.name}" for effect in found],
        [f"{effect.treated.series.name} vs {effect.control.series.name}" for effect in found],
    ):
        places = {(model_of(s), s.language, d) for s, d in zip(treated, details, strict=True)}
        if len(places) == len(found):
            break
    return details


def _differences(text: str, found: list[Effect]) -> list[Effect]:
    chosen = []
    for word in listed(text):
        every = word.casefold() in ("all", "true", "yes", "1")
        matches = [one for one in found if every or word.casefold() in _spellings(one)]
        if not matches:
            raise InputError(
                f"difference={word} names no pair. Give all, a model, a language or MODEL:LANGUAGE."
            )
        chosen += matches
    return chosen


def _spellings(effect: Effect) -> set[str]:
    series = effect.treated.series
    model, language = model_of(series), series.language
    names = (series.name, model, language, f"{model}:{language}", f"{language}:{model}")
    return {name.casefold() for name in names}


def _compilers(source: Study, comparison: PanelKeys) -> list[Series]:
    named = source.canon_columns(listed(comparison.comparator_set))
    if columns := named or [one for one in source.series.values() if one.canon]:
        return columns
    raise InputError(f"{comparison.comparators}: holds no canon column.")


def _placeholders(text: str) -> list[str]:
    """Labels, or a number of columns without one."""
    count = int(text) if text.isdecimal() else len(listed(text))
    if count > MAX_PLACEHOLDERS:
        raise InputError(f"A panel holds {MAX_PLACEHOLDERS} placeholders, not {count}.")
    return [""] * count if text.isdecimal() else listed(text)


def _gaps(found: list[Effect]) -> Iterator[str]:
    for effect in found:
        for one in (effect.control, effect.treated):
            if one.graded < one.kernels:
                yield (
                    f"{one.series.name}: of {one.kernels} kernels, {one.kernels - one.served} have "
                    f"no result and {one.served - one.graded} are owed or untested. They count "
                    "neither as solved nor as failed."
                )
        if not effect.changes[Measure.SPEEDUP].n:
            yield (
                f"{effect.control.series.name} and {effect.treated.series.name} have no timed "
                "kernel that both solved, so no speedup is drawn for them."
            )
