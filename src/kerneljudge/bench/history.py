"""Stored runs: listing them, comparing two, and following a benchmark through all of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from sqlite3 import Connection

from kerneljudge.bench.baselines import Baseline, Saved
from kerneljudge.bench.selection import is_wanted
from kerneljudge.core.records import Run
from kerneljudge.errors import InputError, suggestion
from kerneljudge.stats.change import at_threshold
from kerneljudge.store import bench as stored
from kerneljudge.store.bench_records import Result
from kerneljudge.store.database import open_store
from kerneljudge.store.runs import list_runs

_LONGEST_NUMBER = 18  # digits that SQLite holds


@dataclass(frozen=True)
class RunSummary:
    run: int
    started_at: str
    finished: bool
    source: str  # the suite, or the imported file
    against: str | None
    commit: str | None
    dirty: bool | None
    machine: str
    results: int


@dataclass(frozen=True)
class Listing:
    runs: list[RunSummary]
    baselines: dict[str, dict[int, int]]  # how many of each one's results come from each run


def listing(store: Path) -> Listing:
    with open_store(store) as connection:
        counts = stored.count_results(connection)
        runs = [_summary(run, counts.get(run.id, 0)) for run in list_runs(connection, "bench")]
        return Listing(runs, stored.list_baselines(connection))


def show(store: Path, which: str, threshold: float | None) -> stored.BenchRun:
    """A stored run, with its verdicts at another threshold if one is given."""
    if not _is_run(which):
        raise InputError(f"--show takes a run's number or 'latest', not {which!r}.")
    with open_store(store) as connection:
        found = _load(connection, which)
    results = [
        replace(result, change=at_threshold(result.change, threshold)) if result.change else result
        for result in found.results
    ]
    return replace(found, results=results)


def compare(store: Path, old: str, new: str, threshold: float | None) -> stored.BenchRun:
    """The results of `new`, each with its change from `old`. Each is a run or a baseline."""
    with open_store(store) as connection:
        (before, title), (after, other_title) = _side(connection, old), _side(connection, new)
    latest = max((run for run, _ in after.values()), key=lambda run: run.id)
    baseline = Baseline(title if _is_run(old) else old, before, latest, threshold, title)
    found = baseline.compare_run(stored.BenchRun(latest, [each for _, each in after.values()], []))
    if not any(result.before and result.status == "ok" for result in found.results):
        raise InputError(f"No cell was measured in both {title} and {other_title}.")
    return found


def history(store: Path, patterns: Sequence[str]) -> list[tuple[Run, Result]]:
    """Every stored result of the benchmarks or cells that a pattern finds, oldest first."""
    with open_store(store) as connection:
        runs = {run.id: run for run in list_runs(connection, "bench")}
        names = stored.benchmark_names(connection)
        named = [name for name in names if is_wanted(name, patterns)]
        found = [
            (runs[number], result)
            for name in named or names
            for number, result in stored.load_history(connection, name)
            if named or is_wanted(result.title, patterns)
        ]
    if not found:
        hint = suggestion(patterns[0], names)
        raise InputError(f"No stored benchmark matches {' or '.join(patterns)}.{hint}")
    return sorted(found, key=lambda pair: (pair[0].started_at, pair[0].id))


def _summary(run: Run, results: int) -> RunSummary:
    settings, git = run.settings, run.provenance.git
    return RunSummary(
        run=run.id,
        started_at=run.started_at,
        finished=run.finished_at is not None,
        source=stored.source_of(run),
        against=settings.get("reference", {}).get("label") or settings.get("baseline"),
        commit=git.commit if git else None,
        dirty=git.dirty if git else None,
        machine=run.provenance.machine["name"],
        results=results,
    )


def _is_run(which: str) -> bool:
    return which == "latest" or (which.isdecimal() and len(which) <= _LONGEST_NUMBER)


def _load(store: Connection, which: str) -> stored.BenchRun:
    return stored.load_bench_run(store, None if which == "latest" else int(which))


def _side(store: Connection, which: str) -> tuple[Saved, str]:
    if not _is_run(which):
        return stored.load_baseline(store, which), f"baseline '{which}'"
    found = _load(store, which)
    if not found.results:
        raise InputError(f"Run {found.run.id} holds no results.")
    own = [result for result in found.results if result.status != "missing"]
    return {stored.result_key(result): (found.run, result) for result in own}, f"run {found.run.id}"
