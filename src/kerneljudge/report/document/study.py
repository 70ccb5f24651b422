"""What a report says about observations, whatever its format."""

import base64
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from kerneljudge.errors import some
from kerneljudge.report.figures import fast_p, leaderboard
from kerneljudge.report.figures.looks import Looks
from kerneljudge.report.figures.output import FigureOptions, save, unpriced
from kerneljudge.report.figures.page import printed_style
from kerneljudge.report.scores import policy_tables
from kerneljudge.report.standings import (
    Labels,
    fast_p_table,
    leaderboard_table,
    level_tables,
    over_baseline,
)
from kerneljudge.report.tables import Table, TableFormat, markdown_text, source
from kerneljudge.store.observations import Status
from kerneljudge.study.cells import Study
from kerneljudge.study.observed_scores import score_setup
from kerneljudge.study.policies import Policy
from kerneljudge.study.scope import Scope, ScopeOptions, scopes
from kerneljudge.study.scores import DEFAULT_OPTIONS
from kerneljudge.study.sources import load
from kerneljudge.study.standings import Standing, standings
from kerneljudge.study.stored_scores import SourceOptions
from kerneljudge.study.tokens import find_card

MOST_ANSWERS = 20_000  # in the table of kernels; a browser is slow with more


@dataclass(frozen=True)
class Section:
    title: str
    tables: list[Table]
    picture: str = ""  # a data URL


@dataclass(frozen=True)
class KernelRow:
    name: str
    cells: list[dict[Any, Any]]  # a setup each: status, speedup, and `solved` of `n` slots
    answers: list[dict[Any, Any]]

    @property
    def solved_by(self) -> str:
        solved = sum(cell["status"] == Status.SOLVED for cell in self.cells)
        if solved == len(self.cells):
            return "all"
        return "some" if solved else "none"


@dataclass(frozen=True)
class StudyContents:
    title: str
    summary: str
    cautions: list[str]
    sections: list[Section]
    setups: list[str]  # the columns of `kernels`
    kernels: list[KernelRow]


def gather(
    options: SourceOptions, cost_model: str, folder: Path | None, *, pictures: bool
) -> StudyContents:
    """Compute a study's report, and write its figures to `folder`.

    A mix of baselines gives the sections once for each.
    """
    study = Study(load(options.observations), find_card(cost_model))
    found = scopes(study, options)
    setups = list(dict.fromkeys(one for scope in found for one in scope.setups))
    kernels = list(dict.fromkeys(kernel for scope in found for kernel in scope.kernels))
    whole = found[0] if len(found) == 1 else Scope(study, setups, kernels, "")
    labels = Looks(setups, study.series.values(), labelled=True).labels
    cautions = [caution for scope in found for caution in scope.cautions]
    cautions += unpriced(whole, cost_model)
    if len(found) > 1:
        mix = some([scope.baseline for scope in found])
        cautions.insert(0, f"The speedups have a mix of baselines ({mix}), so each is shown apart.")
    sections: list[Section] = []
    for scope in found:
        against = scope.baseline if len(found) > 1 else None
        drawn = {}
        if (pictures or folder) and len(scope.setups) <= leaderboard.MAX_ROWS:
            drawn = dict(_figures(scope, options, cost_model, folder, against))
        sections += _sections(scope, labels, drawn, against)
    ranked = standings(whole)
    sections.append(Section("Setups", [_setup_table(ranked, labels)]))
    too_many = sum(len(one.samples) for one in ranked) > MOST_ANSWERS
    if too_many and pictures:
        cautions.append(
            f"The table of kernels is left out above {MOST_ANSWERS:,} answers. "
            "Narrow the report with --setups or --kernels."
        )
    return StudyContents(
        title=f"kerneljudge: {some([path.name for path in options.observations], 3)}",
        summary=f"Setups: {len(setups)}. Kernels: {len(kernels)}.",
        cautions=list(dict.fromkeys(cautions)),
        sections=sections,
        setups=[labels[one.series] for one in ranked],
        kernels=list(_kernel_rows(kernels, ranked, labels)) if pictures and not too_many else [],
    )


def as_source(contents: StudyContents, kind: TableFormat) -> str:
    """The tables alone, under their headings."""
    parts = [_heading(contents.title, 2, kind)]
    said = [contents.summary, *(f"Caution: {caution}" for caution in contents.cautions)]
    parts.append(source([Table((), (), notes=said)], kind))
    for section in contents.sections:
        parts += [_heading(section.title, 3, kind), source(section.tables, kind)]
    return "\n".join(parts)


def _heading(title: str, depth: int, kind: TableFormat) -> str:
    if kind == TableFormat.LATEX:
        return source([Table((), (), title)], kind)
    return f"{'#' * depth} {markdown_text(title)}\n"


def _sections(
    scope: Scope, labels: Labels, pictures: dict[str, str], against: str | None
) -> Iterator[Section]:
    ranked, ending = standings(scope), f", against {against}" if against else ""
    board = leaderboard_table(scope, ranked, labels, 1.0)
    yield Section(f"Leaderboard{ending}", [board], pictures.get("leaderboard", ""))
    if any(one.timed for one in ranked):
        note = f"The share of all kernels that are correct and faster than p{over_baseline(scope)}."
        table = replace(fast_p_table(ranked, labels), notes=[note])
        yield Section(f"fast_p{ending}", [table], pictures.get("fast-p", ""))
    if levels := level_tables(scope, labels):
        yield Section(f"By level{ending}", levels)
    scores = {
        labels[one.series]: score_setup(scope.study, one.series, scope.kernels, DEFAULT_OPTIONS)[0]
        for one in ranked
    }
    notes = ["Under strict, a kernel that failed or has no result counts as the penalty."]
    if any(one.slots > 1 for one in ranked):
        notes.append("The policies take each slot as a task, where the leaderboard takes a median.")
    tables = [*policy_tables(scores, list(Policy)), Table((), (), notes=notes)]
    yield Section(f"Scores{ending}", tables)


def _figures(
    scope: Scope, chosen: SourceOptions, cost_model: str, folder: Path | None, against: str | None
) -> Iterator[tuple[str, str]]:
    """Draw the figures, write them if asked, and yield each one's name and data URL."""
    shared = {flag.name: getattr(chosen, flag.name) for flag in fields(ScopeOptions)}
    if against:  # so that the figure's command draws the same setups
        shared["baseline"] = against
        shared["setups"] = "|".join(re.escape(one.setup) for one in scope.setups)
    board = leaderboard.Options(chosen.observations, **shared, cost_model=cost_model)
    figures: list[tuple[str, Any, FigureOptions]] = [("leaderboard", leaderboard.draw, board)]
    if scope.study.runs_of(scope.setups, scope.kernels)["speedup"].notna().any():
        figures.append(("fast-p", fast_p.draw, fast_p.Options(chosen.observations, **shared)))
    ending = "-" + re.sub(r"\W+", "-", against) if against else ""
    for name, draw, options in figures:
        svg = io.BytesIO()  # as an image, it can neither run nor load anything
        with printed_style():
            drawing = draw(options, scope)
            if folder:
                save(name, replace(options, out=folder / f"{name}{ending}"), drawing)
            drawing.figure.savefig(svg, format="svg", metadata={"Date": None})
        yield name, f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def _setup_table(ranked: list[Standing], labels: Labels) -> Table:
    def distinct(one: Standing, column: str) -> str:
        return some(sorted(set(one.samples[column].dropna().unique()) - {""}), 3) or "-"

    rows = [
        [labels[one.series], one.series.name, distinct(one, "machine"), distinct(one, "baseline")]
        for one in ranked
    ]
    return Table(("shown as", "setup", "machine", "baseline"), rows)


def _kernel_rows(kernels: list[str], ranked: list[Standing], labels: Labels) -> Iterator[KernelRow]:
    cells = [_known(one.cells).to_dict("index") for one in ranked]
    samples = pd.concat(one.samples.assign(label=labels[one.series]) for one in ranked)
    answers: dict[str, list[dict[Any, Any]]] = {kernel: [] for kernel in kernels}
    for answer in _known(samples[samples["status"] != Status.MISSING]).to_dict("records"):
        answers[answer["kernel"]].append(answer)
    for kernel in kernels:
        yield KernelRow(kernel, [own[kernel] for own in cells], answers[kernel])


def _known(frame: pd.DataFrame) -> pd.DataFrame:
    """With None for NaN, which a template can test."""
    return frame.astype(object).where(frame.notna(), None)
