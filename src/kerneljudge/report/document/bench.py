"""A bench run as one HTML page that loads nothing, or as Markdown for a pull request."""

import math
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from kerneljudge.report import units
from kerneljudge.report.bench import changes
from kerneljudge.report.bench.grid import benchmarks, value_cell
from kerneljudge.report.document.html import content_hash, page_style
from kerneljudge.report.document.markdown import code, header, row
from kerneljudge.store.bench import BenchRun, load_bench_run
from kerneljudge.store.bench_records import Result
from kerneljudge.store.database import open_store
from kerneljudge.store.runs import list_runs

# GitHub takes 65,536 characters in a comment.
_MOST_ROWS, _MOST_NOTES = 100, 15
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
        lines += _table(moved)
    failures = [
        f"{code(result.title)}: {code(result.reason or result.status)}"
        for result in results
        if result.status in ("failed", "timeout")
    ]
    lines += _notes("Failures", failures)
    if rest and ranked:
        lines += _folded(f"{len(rest)} other results" if moved else "All results", _table(rest))
    elif rest:
        lines += _table(rest)
    lines += _notes("Warnings", [code(warning, limit=500) for warning in found.warnings])
    facts = [f"- {name}: {code(text)}" for name, text in changes.facts(found).items()]
    lines += _folded(f"Run {found.run.id}", [*facts, ""])
    return "\n".join(lines)


def html(found: BenchRun) -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    ranked, style = changes.by_severity(found.results), page_style()
    sizes = [abs(math.log1p(result.change.value)) for result in ranked if result.change]
    reach = min(max([math.log(_LEAST_REACH), *sizes]), math.log(_MOST_REACH))

    def place(change: float) -> str:
        share = math.log1p(max(change, -0.999)) / reach
        return f"{50 + 46 * max(-1, min(1, share)):.1f}%"

    template = files(__package__).joinpath("bench.html.j2").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        found=found,
        style=style,
        policy=f"default-src 'none'; style-src {content_hash(style)}",
        changes=changes,
        ranked=ranked,
        groups=benchmarks(found.results),
        value_text=_value_text,
        speedup_text=_speedup_text,
        place=place,
        ends=(f"{math.expm1(-reach):+.0%}", f"{math.expm1(reach):+.0%}"),
    )


def _value_text(result: Result) -> str:
    return value_cell(result).plain


def _speedup_text(result: Result) -> str:
    return f"{units.speedup(result.speedup)} {result.speedup.verdict}" if result.speedup else ""


def _table(results: Sequence[Result]) -> list[str]:
    rows = [_cells(result) for result in results[:_MOST_ROWS]]
    titles = [title for title in rows[0] if any(cells[title] for cells in rows)]
    if {result.quantity for result in results} == {"wall_time"}:
        titles.remove("quantity")
    lines = [*header(titles), *(row(cells[title] for title in titles) for cells in rows), ""]
    return lines + _more(len(results) - _MOST_ROWS)


def _cells(result: Result) -> dict[str, str]:
    def amount(text: str) -> str:  # a tracked value's unit is the user's text
        return code(text) if text and result.quantity == "tracked" else text

    change = result.change
    verdict = "" if change is None else change.verdict
    return {
        "benchmark": code(result.title),
        "quantity": result.quantity.replace("_", " "),
        "before": amount(changes.before_text(result)),
        "value": amount(_value_text(result)),
        "change [95%]": changes.change_text(change) if change else "",
        "verdict": f"**{verdict}**" if verdict == "regressed" else verdict,
        "speedup [95%]": _speedup_text(result),
        "over": code(result.versus) if result.speedup and result.versus else "",
    }


def _notes(title: str, notes: Sequence[str]) -> list[str]:
    if not notes:
        return []
    listed = [f"- {note}" for note in notes[:_MOST_NOTES]]
    return [f"**{title}**", "", *listed, "", *_more(len(notes) - _MOST_NOTES)]


def _more(count: int) -> list[str]:
    return [f"And {count:,} more, which the HTML page shows.", ""] if count > 0 else []


def _folded(summary: str, lines: list[str]) -> list[str]:
    return [f"<details><summary>{summary}</summary>", "", *lines, "</details>", ""]
