"""The flags that every figure shares, and the files that it is written as."""

import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import KW_ONLY, astuple, dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from matplotlib.figure import Figure

from kerneljudge.errors import InputError, some
from kerneljudge.outputs import check_output, writing
from kerneljudge.report.figures.page import PAGE_HEIGHT, PNG_DPI, POINTS, Width, printed_style
from kerneljudge.report.tables import SUFFIXES, Table, source
from kerneljudge.report.units import significant
from kerneljudge.stats.estimate import Estimate
from kerneljudge.study.cells import Study
from kerneljudge.study.csvfile import write_frame
from kerneljudge.study.scope import Scope, ScopeOptions, one_scope
from kerneljudge.study.sources import load
from kerneljudge.study.tokens import DEFAULT_CARD, find_card


@dataclass(frozen=True)
class FigureOptions:
    observations: tuple[Path, ...] = ()
    """Observations tables, or stores."""
    _: KW_ONLY
    out: Path | None = None
    """The figure. Its PDF, PNG, CSV and command share this stem; the command's name by default."""
    table: Path | None = None
    """The CSV behind the marks, if not beside the figure. A .md or .tex name adds that format."""
    experiment: str | None = None
    """Keep the experiments that start with this."""
    setups: str | None = None
    """Keep the setups that this regular expression matches in full."""
    width: Width = Width.ICLR
    """The printed width: 5.5, 3.33 or 7.0 inches."""


@dataclass(frozen=True, kw_only=True)
class CostOptions(FigureOptions):
    cost_model: str = DEFAULT_CARD
    """The token card: billed, effective, total, api-priced, a registered name or a TOML file."""
    mark_pending: bool = False
    """Draw ? for what has not run."""

    def study(self, paths: Sequence[Path]) -> Study:
        return Study(load(paths), find_card(self.cost_model))


@dataclass(frozen=True, kw_only=True)
class RankingOptions(ScopeOptions, FigureOptions):
    def scope(self, card: str = DEFAULT_CARD) -> Scope:
        return one_scope(Study(load(self.observations), find_card(card)), self)


@dataclass(frozen=True)
class Drawing:
    figure: Figure
    tables: dict[str, pd.DataFrame]  # by the suffix of the file's stem; "" is the main one
    notes: list[str] = field(default_factory=list)
    inputs: Sequence[Path | None] = ()  # files read, beside the observations
    dpi: int = PNG_DPI
    printed: Table | None = None  # the figure's numbers as a paper's table


# What a table says of each kernel, or run.
RESULT = ["status", "speedup", "baseline_ms", "candidate_ms", "tokens", "solved", "n"]
_Options = TypeVar("_Options", bound=FigureOptions)


def write(name: str, options: _Options, draw: Callable[[_Options], Drawing]) -> Path:
    """Draw `kerneljudge plot NAME` and write its files. A refused figure writes none."""
    _paths(name, options)  # a bad name is refused before the work
    with printed_style():
        drawing = draw(options)
        path = save(name, options, drawing)
    notes, inches = list(drawing.notes), drawing.figure.get_figheight()
    if inches * POINTS > PAGE_HEIGHT:
        notes.append(f"The figure is {inches:.1f} in tall, more than a page. Select less.")
    for note in dict.fromkeys(notes):
        print(f"note: {note}", file=sys.stderr)
    return path


def save(name: str, options: FigureOptions, drawing: Drawing) -> Path:
    """Write a drawing's files, all or none. Call it inside `printed_style`."""
    pdf, png, script, table = _paths(name, options)
    tables = {table.with_stem(table.stem + end): rows for end, rows in drawing.tables.items()}
    line = command(name, options)
    texts = {script: line + "\n", **_typeset(drawing, pdf, options.table)}
    inputs = [*options.observations, *drawing.inputs]
    for path in (pdf, png, *texts):
        check_output(path, inputs)
    for path in tables:
        check_output(path, [*inputs, pdf, png, script])
    about = {"Subject": line, "CreationDate": None}  # without a date, equal data is equal bytes
    with ExitStack() as drafts:
        drawing.figure.savefig(drafts.enter_context(writing(pdf)), format="pdf", metadata=about)
        drawing.figure.savefig(drafts.enter_context(writing(png)), format="png", dpi=drawing.dpi)
        for path, words in texts.items():
            drafts.enter_context(writing(path)).write_text(words, encoding="utf-8")
        for path, rows in tables.items():
            write_frame(path, rows)
    return png if options.out == png else pdf


def command(name: str, options: FigureOptions) -> str:
    """The command line that has these options."""
    words = ["kerneljudge", "plot", name, *map(str, options.observations)]
    for flag in fields(options)[1:]:
        value, spelled = getattr(options, flag.name), "--" + flag.name.replace("_", "-")
        if value is True:
            words.append(spelled)
        elif value != flag.default:
            values = value if isinstance(value, tuple | list) else [value]
            for one in map(str, values):
                words += [f"{spelled}={one}"] if one.startswith("-") else [spelled, one]
    return shlex.join(words)


def columns(name: str, estimate: Estimate | None) -> dict[str, object]:
    """An estimate as three cells of a table."""
    values = astuple(estimate) if estimate else (None, None, None)
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))


def unpriced(scope: Scope, card: str) -> list[str]:
    """A note for the setups whose tokens were recorded, but not in the parts that `card` prices."""
    study, series = scope.study, scope.setups
    names = [one.name for one in series if one.name in study.unpriced]
    if not names:
        idle = card != DEFAULT_CARD and not any(study.runs(s)["tokens"].any() for s in series)
        return [f"--cost-model {card} prices nothing: no tokens were recorded."] if idle else []
    return [
        f"--cost-model {card} cannot price some episodes of {some(names)}: a part is blank. "
        "--cost-model total can price a bare tokens_total."
    ]


def _paths(name: str, options: FigureOptions) -> tuple[Path, Path, Path, Path]:
    out = options.out or Path(name)
    if out.suffix.lower() in (".svg", ".eps", ".jpg", ".jpeg", ".csv") or not out.name:
        raise InputError(f"--out {out}: name a .pdf or a .png, or leave the suffix out.")
    if options.table and not options.table.name:
        raise InputError(f"--table {options.table}: name a file.")
    stem = out.stem if out.suffix.lower() in (".pdf", ".png") else out.name
    pdf, png, script, table = (
        out.with_name(stem + end) for end in (".pdf", ".png", ".command.txt", ".csv")
    )
    if options.table and options.table.suffix.lower() not in SUFFIXES:
        table = options.table
    return pdf, png, script, table


def _typeset(drawing: Drawing, pdf: Path, table: Path | None) -> dict[Path, str]:
    """The figure's table as Markdown or LaTeX: where --table says, or else both if it has one."""
    if table and (kind := SUFFIXES.get(table.suffix.lower())):
        return {table: source([drawing.printed or _plain_table(drawing.tables[""])], kind)}
    if drawing.printed is None:
        return {}
    # Not STEM.tex, which may well be the paper or the figure's own environment.
    return {
        pdf.with_name(f"{pdf.stem}-table{suffix}"): source([drawing.printed], SUFFIXES[suffix])
        for suffix in (".md", ".tex")
    }


def _plain_table(frame: pd.DataFrame) -> Table:
    def cell(value: Any) -> str:
        if pd.isna(value) or value == "":
            return "-"
        if isinstance(value, float):
            return f"{value:.0f}" if value.is_integer() else significant(value)
        return str(value)

    used = frame.dropna(axis="columns", how="all")
    return Table(list(used.columns), used.map(cell).to_numpy().tolist())
