"""`kerneljudge report`: choosing the page for a stored run, or for observations."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from kerneljudge.bench.report import page as bench_page
from kerneljudge.errors import InputError
from kerneljudge.outputs import check_output, write_text
from kerneljudge.report.document import conformance, html, markdown, study
from kerneljudge.report.document.contents import gather
from kerneljudge.report.scores import scores_table
from kerneljudge.report.tables import SUFFIXES, TableFormat, source
from kerneljudge.report.tasks import task_table
from kerneljudge.study.stored_scores import SourceOptions
from kerneljudge.study.tokens import DEFAULT_CARD


class Format(StrEnum):
    HTML = "html"
    MARKDOWN = "markdown"
    LATEX = "latex"


_SUFFIXES = {".html": "html", ".htm": "html", **SUFFIXES}
_DEFAULT_PAGE = Path("report.html")


@dataclass(frozen=True, kw_only=True)
class Options(SourceOptions):
    """Write a run or observations as one HTML or Markdown page, or as LaTeX tables."""

    run: int | None = None
    """The run's id; the latest if not given."""
    out: Path | None = None
    """The file to write. Otherwise HTML goes to report.html, and the others to standard output."""
    format: Format | None = None
    """By default that of the suffix of --out, or else HTML."""
    cost_model: str = DEFAULT_CARD
    """The token card that prices the observations."""
    figures: Path | None = None
    """A folder for the observations' leaderboard and fast_p curve, as `plot` writes them."""
    conformance: bool = False
    """Write operators against candidates and types, from every run of the store."""
    runs: tuple[str, ...] = ()
    """The runs that --conformance takes, separated by commas."""


def report(*, options: Annotated[Options, Parameter(name="*")] = Options()) -> None:
    """Write a run or observations as one HTML page that works offline, as Markdown or as LaTeX."""
    implied = _SUFFIXES.get(options.out.suffix.lower()) if options.out else None
    if options.format and implied and options.format != implied:
        raise InputError(f"--format {options.format} disagrees with --out {options.out}.")
    options.check_route(
        of_runs=["run", "conformance", "runs"],
        of_observations=["tag_file", "cost_model", "figures"],
    )
    if options.runs and not options.conformance:
        raise InputError("--runs needs --conformance. For one run's page, use --run.")
    kind = Format(options.format or implied or Format.HTML)
    out = options.out or (_DEFAULT_PAGE if kind == Format.HTML else None)
    inputs = [options.store, options.tag_file, *options.observations]
    if out:
        check_output(out, inputs)
    text = _of_observations(options, kind) if options.observations else _of_run(options, kind)
    if out:
        write_text(out, text, inputs)
    print(out or text)


def _of_conformance(options: Options, kind: Format) -> str:
    chosen = options.runs if options.run is None else (*options.runs, str(options.run))
    found = conformance.gather(options.store, chosen)
    if kind == Format.HTML:
        return html.page(html.TEMPLATES / "conformance.html.j2", report=found)
    return source([found.summary, found.table], TableFormat(kind))


def _of_run(options: Options, kind: Format) -> str:
    if options.conformance:
        return _of_conformance(options, kind)
    if found := bench_page.bench_run(options.store, options.run):
        if kind == Format.LATEX:
            return bench_page.latex(found)
        return bench_page.markdown(found) if kind == Format.MARKDOWN else bench_page.html(found)
    contents = gather(options.store, options.run)
    if kind == Format.LATEX:
        tasks = task_table([task for task, _ in contents.tasks], contents.cautions)
        tables = [scores_table(contents.scores, title=contents.title), *contents.audit, tasks]
        return source(tables, TableFormat.LATEX)
    return markdown.render(contents) if kind == Format.MARKDOWN else html.render(contents)


def _of_observations(options: Options, kind: Format) -> str:
    as_page = kind == Format.HTML
    found = study.gather(options, options.cost_model, options.figures, pictures=as_page)
    if as_page:
        return html.page(html.TEMPLATES / "study.html.j2", report=found)
    return study.as_source(found, TableFormat(kind))
