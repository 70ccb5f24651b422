"""`plot efficacy`: a row of panels, each one treatment against its control."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import pandas as pd

from kerneljudge.errors import InputError
from kerneljudge.report.figures.comparisons import Column, Panel, PanelKeys, Shared, build_panel
from kerneljudge.report.figures.efficacy_marks import Design, Mark, Mode
from kerneljudge.report.figures.efficacy_page import Painter
from kerneljudge.report.figures.output import CostOptions, Drawing, columns, unpriced, write
from kerneljudge.report.figures.page import Width
from kerneljudge.report.figures.registry import Registry
from kerneljudge.study.efficacy import Level, SpeedupOver
from kerneljudge.study.pairs import combined
from kerneljudge.study.selection import Selection

_INCHES = (1.5, 14.0)


@dataclass(frozen=True, kw_only=True)
class Options(CostOptions):
    """Draw what treatments change: speedup, solved rate and token cost, against their controls."""

    comparison: tuple[str, ...] = ()
    """One panel, as 'treatment=PACKET;title=...' or 'pairs=CSV;...'. Repeatable. Without any, a
    panel for each packet."""
    pairs_csv: Path | None = None
    """For one panel: its control and treated setups, as `compare --write-pairs` writes them."""
    intervention: str | None = None
    """For one panel: the packet or harness; beside --pairs-csv, the treatment's name."""
    control_label: str | None = None
    """For one panel: what the key calls the control."""
    tag_file: Path | None = None
    """The kernels, one a line. Otherwise all that were served."""
    mode: Mode = Mode.ABSOLUTE
    """Draw control and treated, or the change between them."""
    mark: Mark = Mark.SCATTER
    """Draw points or bars."""
    speedup_over: SpeedupOver = SpeedupOver.SOLVED
    """Take speedups over the kernels that both solved, or over all, with failures at 1x."""
    row_width: Width | float | None = None
    """The width of the row of panels, in place of --width: one of its choices, or inches."""
    no_success_row: bool = False
    """Leave out the solved rate."""


def plot(options: Options, *, connector: bool = False) -> Path:
    """`connector` joins each control to its treated mark."""
    return write("efficacy", options, partial(draw, connector=connector))


def draw(options: Options, *, connector: bool = False) -> Drawing:
    inches = _inches(options)
    shared = Shared(
        cache(options.study),
        tuple(options.observations),
        Selection(options.experiment, options.setups),
        options.tag_file,
        options.speedup_over,
        options.mark_pending,
    )
    comparisons = _comparisons(options, shared)
    _check_route(options, comparisons, connector)
    panels = [build_panel(comparison, shared) for comparison in comparisons]
    if len(baselines := sorted({panel.baseline for panel in panels} - {""})) > 1:
        raise InputError(f"The panels have a mix of baselines: {', '.join(baselines)}.")
    registry = Registry()
    design = Design(options.mode, options.mark, connector, options.speedup_over)
    figure = Painter(panels, registry, design, inches, not options.no_success_row).paint()
    levels = [
        ({"panel": number, "treatment": panel.treatment, "role": role}, level, column)
        for number, panel in enumerate(panels, 1)
        for column in panel.columns
        for role, level in _roles(column)
    ]
    tables = {
        "": pd.DataFrame(names | _summary(level, column) for names, level, column in levels),
        "-kernels": pd.DataFrame(
            names | row for names, level, _ in levels for row in _cells(level)
        ),
    }
    notes = [note for panel in panels for note in _notes(panel, options.cost_model)]
    inputs = [options.tag_file, *(file for one in comparisons for file in one.files)]
    return Drawing(figure, tables, notes + registry.notes, inputs)


def _inches(options: Options) -> float:
    width = options.row_width
    if width is not None and options.width != Options.width:
        raise InputError("--row-width and --width each set the width. Give one.")
    if width is None or isinstance(width, str):
        return Width(width or options.width).inches
    if not _INCHES[0] <= width <= _INCHES[1]:
        raise InputError(f"--row-width must be from {_INCHES[0]:g} to {_INCHES[1]:g} inches.")
    return width


def _comparisons(options: Options, shared: Shared) -> list[PanelKeys]:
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
    setups = shared.selection.of(shared.load(shared.observations).series.values())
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
    if options.mode == Mode.RELATIVE:
        for key in ("difference", "comparators"):
            if any(getattr(one, key) for one in comparisons):
                raise InputError(f"{key}= needs --mode absolute: a change has no level to mark.")
        if connector:
            raise InputError("A connector needs --mode absolute: a change is a single mark.")


def _roles(column: Column) -> Iterator[tuple[str, Level]]:
    return zip(
        ("control", "treated") if column.effect else ("comparator",), column.levels, strict=False
    )


def _summary(level: Level, column: Column) -> dict[str, object]:
    series = level.series
    row = {
        "setup": series.name,
        "model": series.model,
        "language": series.language,
        **columns("speedup", level.speedup),
        **level.times,
        "n": level.timed,
        **{name: getattr(level, name) for name in ("solved", "graded", "served")},
        **columns("tokens", level.cost),
        "tokens_n": level.priced,
    }
    if (effect := column.effect) and level is effect.treated:
        row["control"] = effect.control.series.name
        row["solved_change"] = effect.solved.estimate.value if effect.solved.estimate else None
        for name, change in (("speedup_change", effect.speed), ("tokens_change", effect.cost)):
            row |= columns(name, change.estimate)
            row |= {f"{name}_n": change.n, f"{name}_p": change.p, f"{name}_q": change.q}
            row[f"{name}_significant"] = change.significant
    return row


def _cells(level: Level) -> Iterator[dict[str, object]]:
    shown = ["status", "speedup", "entered", "baseline_ms", "candidate_ms", "tokens", "solved", "n"]
    for kernel, cells in level.cells[shown].to_dict("index").items():
        yield {
            "setup": level.series.name,
            "kernel": kernel,
            **{name: cells[name] for name in shown},
        }


def _notes(panel: Panel, card: str) -> list[str]:
    found = [column.effect for column in panel.columns if column.effect]
    drawn = [level.series for one in found for level in (one.control, one.treated)]
    unpaired = [
        f"{one.control.series.name} and {one.treated.series.name} have no timed kernel that both "
        "solved, so no speedup is drawn for them."
        for one in found
        if not one.speed.n
    ]
    return [*panel.notes, *unpaired, *unpriced(panel.study, drawn, card)]
