"""A bench run as an HTML page, as Markdown for a pull request, or as a LaTeX table."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from kerneljudge.bench.report import changes
from kerneljudge.bench.report.grid import benchmarks, value_cell
from kerneljudge.report import units
from kerneljudge.report.document.html import page, placer
from kerneljudge.report.document.markdown import code
from kerneljudge.report.tables import Cell, Code, Table, TableFormat, source
from kerneljudge.store.bench import BenchRun, load_bench_run
from kerneljudge.store.bench_records import Result
from kerneljudge.store.database import open_store
from kerneljudge.store.runs import list_runs

# GitHub takes 65,536 characters in a comment.
_MOST_ROWS, _MOST_NOTES, _LONGEST_TITLE = 100, 15, 300
_LEAST_REACH, _MOST_REACH = 1.1, 4.0  # of the axis of changes, as a factor each way


def bench_run(store: Path, run: int | None) -> BenchRun | None:
    """That run if it is one of `bench`. Without a number, the latest, if no kernel was judged."""
    with open_store(store) as connection:
        numbers = [each.id for each in list_runs(connection, "bench")]
        only_kind = run is None and numbers and not list_runs(connection, "run")
        return load_bench_run(connection, run) if only_kind or run in numbers else None


def markdown(found: BenchRun) -> str:
    """What changed is in sight, and the rest is folded away."""
    results, baseline = found.results, changes.compared_with(found.results)
    against = f" against {code(baseline)}" if baseline else ""
    lines = [f"## Benchmarks{against}: {changes.headline(results)}", ""]
    ranked = changes.by_severity(results)
    moved = [r for r in ranked if r.change and r.change.verdict in ("regressed", "improved")]
    rest = ranked[len(moved) :] + [result for result in results if not result.change]
    if moved:
        lines += _short_table(moved)
    failures = [
        f"{code(result.title)}: {code(result.reason or result.status)}"
        for result in results
        if result.status in ("failed", "timeout") or result.has_vanished
    ]
    lines += _notes("Failures", failures)
    if rest and ranked:
        lines += _folded(
            f"{len(rest)} other results" if moved else "All results", _short_table(rest)
        )
    elif rest:
        lines += _short_table(rest)
    lines += _notes("Warnings", [code(warning, limit=500) for warning in found.warnings])
    facts = [f"- {name}: {code(text)}" for name, text in changes.facts(found).items()]
    lines += _folded(f"Run {found.run.id}", [*facts, ""])
    return "\n".join(lines)


def latex(found: BenchRun) -> str:
    return source([_table(found.results, found.warnings)], TableFormat.LATEX)


def html(found: BenchRun) -> str:
    ranked, baseline = changes.by_severity(found.results), changes.compared_with(found.results)
    ratios = [1 + result.change.value for result in ranked if result.change]
    reach = min(max([_LEAST_REACH, *ratios, *(1 / one for one in ratios if one)]), _MOST_REACH)
    against = f", against {baseline}" if baseline else ""
    return page(
        Path(__file__).with_name("bench.html.j2"),
        scripted=False,
        report={"title": f"Benchmarks, run {found.run.id}{against}"},
        found=found,
        changes=changes,
        ranked=ranked,
        groups=[(cells, _own_table(cells)) for cells in benchmarks(found.results)],
        value_cell=value_cell,
        place=placer(reach),
        ends=(f"{1 / reach - 1:+.0%}", f"{reach - 1:+.0%}"),
    )


def _own_table(cells: Sequence[Result]) -> Table:
    """One benchmark's cells, with a column for each parameter."""
    first, versus = cells[0], next((cell.versus for cell in cells if cell.speedup), None)
    origin = f" ({first.reported.statistic}, from {first.reported.tool})" if first.reported else ""
    rows: Iterator[dict[str, Cell]] = (
        {
            **cell.labels,
            first.quantity.replace("_", " ") + origin: value_cell(cell),
            f"speedup over {versus} [95%]": units.speedup_verdict(cell.speedup),
        }
        for cell in cells
    )
    return Table.of(rows, first.name)


def _table(results: Sequence[Result], notes: Sequence[str] = ()) -> Table:
    only_times = all(result.quantity == "wall_time" for result in results)
    rows: Iterator[dict[str, Cell]] = (
        {
            "benchmark": Code(result.title[:_LONGEST_TITLE]),
            "quantity": "" if only_times else result.quantity.replace("_", " "),
            "before": changes.before_text(result),
            "value": value_cell(result),
            "change [95%]": changes.change_text(result.change) if result.change else "",
            "verdict": changes.verdict_cell(result.change) if result.change else "",
            "speedup [95%]": units.speedup_verdict(result.speedup),
            "over": Code(result.versus) if result.speedup else "",
        }
        for result in results
    )
    return Table.of(rows, notes=notes)


def _short_table(results: Sequence[Result]) -> list[str]:
    return [_table(results[:_MOST_ROWS]).markdown(), "", *_more(len(results) - _MOST_ROWS)]


def _notes(title: str, notes: Sequence[str]) -> list[str]:
    if not notes:
        return []
    listed = [f"- {note}" for note in notes[:_MOST_NOTES]]
    return [f"**{title}**", "", *listed, "", *_more(len(notes) - _MOST_NOTES)]


def _more(count: int) -> list[str]:
    return [f"And {count:,} more, which the HTML page shows.", ""] if count > 0 else []


def _folded(summary: str, lines: list[str]) -> list[str]:
    return [f"<details><summary>{summary}</summary>", "", *lines, "</details>", ""]
