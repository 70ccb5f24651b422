"""`plot efficacy`: a row of panels, each one treatment against its control."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import pandas as pd

from kerneljudge.errors import InputError
from kerneljudge.report.figures.efficacy.options import Mark, Mode, Options, PanelKeys
from kerneljudge.report.figures.efficacy.painter import Painter
from kerneljudge.report.figures.efficacy.panels import Column, Panel, build_panel
from kerneljudge.report.figures.output import RESULT, Drawing, columns, write
from kerneljudge.study.cells import Study
from kerneljudge.study.efficacy import Level, Measure, SpeedupOver
from kerneljudge.study.pairs import combined
from kerneljudge.study.selection import Selection

__all__ = ["Mark", "Mode", "Options", "SpeedupOver", "draw", "plot"]


def plot(options: Options, *, connector: bool = False) -> Path:
    """`connector` joins each control to its treated mark."""
    return write("efficacy", options, partial(draw, connector=connector))


def draw(options: Options, *, connector: bool = False) -> Drawing:
    load = cache(options.study)
    comparisons = _comparisons(options, load)
    _check_route(options, comparisons, connector)
    panels = [build_panel(comparison, options, load) for comparison in comparisons]
    if len(baselines := sorted({panel.scope.baseline for panel in panels} - {""})) > 1:
        raise InputError(f"The panels have a mix of baselines: {', '.join(baselines)}.")
    painter = Painter(panels, options, connector)
    notes = [note for panel in panels for note in panel.notes] + painter.registry.notes
    inputs = [options.tag_file, *(file for one in comparisons for file in one.files)]
    return Drawing(painter.paint(), _tables(panels), notes, inputs)


def _comparisons(options: Options, load: Callable[[tuple[Path, ...]], Study]) -> list[PanelKeys]:
    label, name = options.control_label or "", options.intervention or ""
    if options.comparison:
        if options.pairs_csv or name or label:
            raise InputError(
                "--pairs-csv, --intervention and --control-label describe a single panel. "
                "Beside --comparison, use its keys pairs, intervention and control-label."
            )
        return [PanelKeys.parse(text) for text in options.comparison]
    if options.pairs_csv:
        return [PanelKeys(pairs=str(options.pairs_csv), intervention=name, control_label=label)]
    every = load(tuple(options.observations)).series.values()
    setups = Selection(options.experiment, options.setups).of(every)
    treatments = [name] if name else sorted({combined(one.packet) for one in setups} - {""})
    if not treatments:
        raise InputError("No setup has a packet. Give --comparison, --intervention or --pairs-csv.")
    return [PanelKeys(treatment=one, control_label=label) for one in treatments]


def _check_route(options: Options, comparisons: list[PanelKeys], connector: bool) -> None:
    """Refuse what the chosen route would ignore."""
    if options.experiment is not None and any(one.pairs for one in comparisons):
        raise InputError("--experiment does not apply to a pairs file, which names its setups.")
    if options.observations and all(one.observations for one in comparisons):
        raise InputError(
            f"Every panel has its own observations, so {options.observations[0]} is unused."
        )
    if options.relative:
        for key in ("difference", "comparators"):
            if any(getattr(one, key) for one in comparisons):
                raise InputError(f"{key}= needs --mode absolute: a change has no level to mark.")
        if connector:
            raise InputError("A connector needs --mode absolute: a change is a single mark.")


def _tables(panels: list[Panel]) -> dict[str, pd.DataFrame]:
    summaries, kernels = [], []
    shown = [*RESULT[:2], "entered", *RESULT[2:]]
    for number, panel in enumerate(panels, 1):
        for column in panel.columns:
            for role, level in column.levels.items():
                named = {"panel": number, "treatment": panel.treatment, "role": role}
                named["setup"] = level.series.name
                summaries.append(named | _summary(level, column))
                cells = level.cells[shown].reset_index(names="kernel")
                kernels += [named | cell for cell in cells.to_dict("records")]
    return {"": pd.DataFrame(summaries), "-kernels": pd.DataFrame(kernels)}


def _summary(level: Level, column: Column) -> dict[str, object]:
    row = {
        "model": level.series.model,
        "language": level.series.language,
        **columns("speedup", level.speedup),
        **level.times,
        "n": level.timed,
        **{name: getattr(level, name) for name in ("solved", "graded", "served")},
        **columns("tokens", level.cost),
        "tokens_n": level.priced,
    }
    if (effect := column.effect) and level is effect.treated:
        row["control"] = effect.control.series.name
        solved = effect.changes[Measure.SOLVED].estimate
        row["solved_change"] = solved and solved.value
        for measure in (Measure.SPEEDUP, Measure.TOKENS):
            name, change = f"{measure}_change", effect.changes[measure]
            row |= columns(name, change.estimate)
            row |= {f"{name}_n": change.n, f"{name}_p": change.p, f"{name}_q": change.q}
            row[f"{name}_significant"] = change.significant
    return row
