"""The store's runs and baselines, and a benchmark's history, as tables."""

from collections import defaultdict
from collections.abc import Sequence

from kerneljudge.bench.history import Listing
from kerneljudge.bench.report.grid import value_cell
from kerneljudge.core.records import Run
from kerneljudge.report.tables import Cell, Table
from kerneljudge.store.bench import commit_of
from kerneljudge.store.bench_records import Result

History = Sequence[tuple[Run, Result]]


def listing_tables(listing: Listing) -> list[Table]:
    runs = (
        {
            "run": str(run.run),
            "started (UTC)": _minute(run.started_at),
            "commit": _short_commit(run.commit, run.dirty),
            "results": f"{run.results}" if run.finished else f"{run.results}, unfinished",
            "against": run.against or "",
            "source": run.source,
        }
        for run in listing.runs
    )
    saved = [
        (name, str(sum(counts.values())), ", ".join(map(str, counts)))
        for name, counts in listing.baselines.items()
    ]
    notes = [] if listing.runs else ["The store holds no run of `kerneljudge bench`."]
    return [Table.of(runs, notes=notes), Table(("baseline", "results", "from runs"), saved)]


def history_tables(history: History) -> list[Table]:
    """A table for each cell and quantity."""
    rows: dict[str, list[dict[str, Cell]]] = defaultdict(list)
    for run, result in history:
        rows[f"{result.title}: {result.quantity.replace('_', ' ')}"].append(
            {
                "run": str(run.id),
                "started (UTC)": _minute(run.started_at),
                "commit": commit_text(run, result),
                "machine": run.provenance.machine["name"],
                "value": value_cell(result),
            }
        )
    return [Table.of(own, title) for title, own in rows.items()]


def commit_text(run: Run, result: Result) -> str:
    git = commit_of(run, result)
    return _short_commit(git.commit, git.dirty) if git else ""


def _short_commit(commit: str | None, dirty: bool | None) -> str:
    """A + marks uncommitted changes."""
    return commit[:7] + ("+" if dirty else "") if commit else ""


def _minute(timestamp: str) -> str:
    return timestamp[:16].replace("T", " ")
