"""From `--comparison 'key=value;...'` to the contents of one efficacy panel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path

from kerneljudge.errors import InputError, suggestion
from kerneljudge.report.figures.looks import model_of
from kerneljudge.study.cautions import cautions
from kerneljudge.study.cells import PENDING, Series, Study, over
from kerneljudge.study.efficacy import Effect, Level, SpeedupOver, comparator, effects
from kerneljudge.study.pairs import Pair, combined, read_pairs, treatment_pairs
from kerneljudge.study.selection import Selection, listed

MAX_PLACEHOLDERS = 20


@dataclass(frozen=True)
class PanelKeys:
    """The keys of one --comparison."""

    treatment: str = ""
    pairs: str = ""
    title: str = ""
    intervention: str = ""
    observations: str = ""
    control_label: str = ""
    placeholders: str = ""
    pending: str = ""
    difference: str = ""
    comparators: str = ""
    comparator_set: str = ""

    @classmethod
    def parse(cls, text: str) -> "PanelKeys":
        known = {one.name.replace("_", "-"): one.name for one in fields(cls)}
        given: dict[str, str] = {}
        for part in filter(str.strip, text.split(";")):
            key, equals, value = map(str.strip, part.partition("="))
            key = key.casefold().replace("_", "-")
            if key not in known:
                hint = suggestion(key, known) or f" The keys are {', '.join(known)}."
                raise InputError(f"--comparison: no key is named '{key}'.{hint}")
            if known[key] in given:
                raise InputError(f"--comparison: {key} is given twice.")
            given[known[key]] = "all" if key == "difference" and not equals else value
            if not given[known[key]]:
                raise InputError(f"--comparison: {key} has no value.")
        if ("treatment" in given) == ("pairs" in given):
            raise InputError(f"--comparison '{text}': give either treatment= or pairs=.")
        if "comparator_set" in given and "comparators" not in given:
            raise InputError("--comparison: comparator-set needs comparators=.")
        return cls(**given)

    @property
    def tables(self) -> list[Path]:
        return [Path(name) for name in listed(self.observations)]

    @property
    def files(self) -> list[Path]:
        return self.tables + [Path(name) for name in (self.pairs, self.comparators) if name]


@dataclass(frozen=True)
class Column:
    """A model's pair, a compiler, a model drawn as pending, or with none of these, reserved."""

    model: str = ""
    effect: Effect | None = None
    compiler: Level | None = None
    difference: bool = False

    @property
    def levels(self) -> list[Level]:
        if self.effect:
            return [self.effect.control, self.effect.treated]
        return [self.compiler] if self.compiler else []


@dataclass(frozen=True)
class Group:
    language: str = ""
    detail: str = ""  # what else sets it apart, or a placeholder's label
    columns: list[Column] = field(default_factory=list)


@dataclass(frozen=True)
class Panel:
    comparison: PanelKeys
    treatment: str
    groups: list[Group]
    baseline: str
    notes: list[str]
    study: Study
    baseline_machines: list[str]

    @property
    def columns(self) -> list[Column]:
        return [column for group in self.groups for column in group.columns]


@dataclass(frozen=True)
class Shared:
    """What the panels of one figure share."""

    load: Callable[[tuple[Path, ...]], Study]
    observations: tuple[Path, ...]
    selection: Selection
    tag: Path | None
    speedup_over: SpeedupOver
    mark_pending: bool


def build_panel(comparison: PanelKeys, shared: Shared) -> Panel:
    study = shared.load(tuple(comparison.tables) or shared.observations)
    setups = shared.selection.of(study.series.values())
    pairs = _pairs(comparison, study, setups, shared.mark_pending)
    paired = list(dict.fromkeys(one for pair in pairs for one in pair))
    kernels = study.kernels(shared.tag, paired)
    found = effects(study, pairs, kernels, shared.speedup_over)
    waiting = listed(comparison.pending)
    if shared.mark_pending:
        waiting += map(model_of, paired if comparison.pairs else setups)
    languages = {one.language for one in setups if shared.mark_pending and not comparison.pairs}
    groups = _groups(found, waiting, languages, _differences(comparison.difference, found))
    if comparison.comparators:
        source = shared.load((Path(comparison.comparators),))
        levels = [
            comparator(study, (source, column), paired, kernels, shared.speedup_over)
            for column in _compilers(source, comparison)
        ]
        groups.append(Group("", "Compilers", [Column(compiler=level) for level in levels]))
    groups += [Group("", label, [Column()]) for label in _placeholders(comparison.placeholders)]
    treatment = comparison.intervention or comparison.treatment or _treatment(pairs)
    notes = [note for one in paired if (note := _gaps(study, one, kernels))]
    return Panel(
        comparison=comparison,
        treatment=treatment,
        groups=groups,
        baseline=study.baseline(paired),
        notes=notes + cautions(study, paired, kernels),
        study=study,
        baseline_machines=study.baseline_machines(paired),
    )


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
    added = {
        combined("+".join(sorted(_parts(treated) - _parts(control)))) for control, treated in pairs
    }
    return (added.pop() if len(added) == 1 else "") or "treated"


def _parts(series: Series) -> set[str]:
    return set(combined(f"{series.packet}+{series.harness}").split("+"))


def _groups(
    found: list[Effect], waiting: list[str], languages: set[str], arrows: list[Effect]
) -> list[Group]:
    details = _details(found)
    places: dict[tuple[str, str], dict[str, Column]] = {}
    for effect, detail in zip(found, details, strict=True):
        model, arrow = model_of(effect.treated.series), any(effect is one for one in arrows)
        column = Column(model, effect, difference=arrow)
        places.setdefault((effect.treated.series.language, detail), {})[model] = column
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
    named = [source.find(name) for name in listed(comparison.comparator_set)]
    if setups := [one.name for one in named if not one.canon]:
        raise InputError(f"comparator-set: {setups[0]} is a setup, not a canon column.")
    if columns := named or [one for one in source.series.values() if one.canon]:
        return columns
    raise InputError(f"{comparison.comparators}: holds no canon column.")


def _placeholders(text: str) -> list[str]:
    """Labels, or a number of columns without one."""
    count = int(text) if text.isdecimal() else len(listed(text))
    if count > MAX_PLACEHOLDERS:
        raise InputError(f"A panel holds {MAX_PLACEHOLDERS} placeholders, not {count}.")
    return [""] * count if text.isdecimal() else listed(text)


def _gaps(study: Study, series: Series, kernels: list[str]) -> str:
    status = over(study.cells(series), kernels)["status"]
    pending, owed = int((status == PENDING).sum()), int(status.isin(["owed", "untested"]).sum())
    if not pending + owed:
        return ""
    return (
        f"{series.name}: of {len(kernels)} kernels, {pending} have no result and {owed} are owed "
        "or untested. They count neither as solved nor as failed."
    )
