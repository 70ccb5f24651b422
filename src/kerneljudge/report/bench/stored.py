"""The store's runs and baselines, and a benchmark's history, in the terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from kerneljudge.bench.history import Listing
from kerneljudge.core.records import Run
from kerneljudge.report.bench.grid import plain, value_cell
from kerneljudge.store.bench import commit_of
from kerneljudge.store.bench_records import Result

History = Sequence[tuple[Run, Result]]


def print_listing(out: Console, listing: Listing) -> None:
    if not listing.runs:
        out.print("The store holds no run of `kerneljudge bench`.")
        return
    rows = (
        (
            str(run.run),
            _minute(run.started_at),
            short_commit(run.commit, run.dirty),
            f"{run.results}" if run.finished else f"{run.results}, unfinished",
            run.against or "",
            run.source,
        )
        for run in listing.runs
    )
    _print_table(out, ("run", "started (UTC)", "commit", "results", "against", "source"), rows)
    if listing.baselines:
        saved = (
            (name, str(sum(runs.values())), ", ".join(map(str, runs)))
            for name, runs in listing.baselines.items()
        )
        _print_table(out, ("baseline", "results", "from runs"), saved)


def print_history(out: Console, history: History) -> None:
    for (title, quantity), points in by_cell(history).items():
        out.print(plain(f"{title}: {quantity.replace('_', ' ')}", "bold"), soft_wrap=True)
        rows = (
            (
                str(run.id),
                _minute(run.started_at),
                commit_text(run, result),
                run.provenance.machine["name"],
                value_cell(result).plain,
            )
            for run, result in points
        )
        _print_table(out, ("run", "started (UTC)", "commit", "machine", "value"), rows)


def by_cell(history: History) -> dict[tuple[str, str], list[tuple[Run, Result]]]:
    cells: dict[tuple[str, str], list[tuple[Run, Result]]] = {}
    for run, result in history:
        cells.setdefault((result.title, result.quantity), []).append((run, result))
    return cells


def commit_text(run: Run, result: Result) -> str:
    git = commit_of(run, result)
    return short_commit(git.commit, git.dirty) if git else ""


def short_commit(commit: str | None, dirty: bool | None) -> str:
    """A + marks uncommitted changes."""
    return commit[:7] + ("+" if dirty else "") if commit else ""


def _minute(timestamp: str) -> str:
    return timestamp[:16].replace("T", " ")


def _print_table(out: Console, titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for title in titles:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    out.print(table)
    out.print()
