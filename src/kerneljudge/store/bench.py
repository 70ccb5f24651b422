"""Writing and reading benchmark results, their warnings and named baselines."""

from collections.abc import Iterable
from dataclasses import dataclass
from sqlite3 import Connection

import msgspec

from kerneljudge.core.records import Run
from kerneljudge.errors import InputError, suggestion
from kerneljudge.store.bench_records import Result
from kerneljudge.store.runs import load_run, to_json

ResultKey = tuple[str, str, str]


@dataclass(frozen=True)
class BenchRun:
    run: Run
    results: list[Result]
    warnings: list[str]


def result_key(result: Result) -> ResultKey:
    return result.name, to_json(sorted(result.labels.items())), result.quantity


def save_results(store: Connection, run: int, results: Iterable[Result]) -> None:
    with store:
        store.executemany(
            "INSERT INTO bench_results VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            [(run, *result_key(result), result.status, to_json(result)) for result in results],
        )


def save_warnings(store: Connection, run: int, warnings: Iterable[str]) -> None:
    with store:
        store.executemany(
            "INSERT INTO bench_warnings VALUES (NULL, ?, ?)", [(run, text) for text in warnings]
        )


def load_bench_run(store: Connection, run: int | None = None) -> BenchRun:
    """The benchmark run with this id, or else the latest."""
    found = load_run(store, run, "bench")
    results = store.execute(
        "SELECT record FROM bench_results WHERE run = ? ORDER BY name, id", (found.id,)
    )
    warnings = store.execute(
        "SELECT message FROM bench_warnings WHERE run = ? ORDER BY id", (found.id,)
    )
    return BenchRun(
        found, [_result(record) for (record,) in results], [text for (text,) in warnings]
    )


def save_baseline(store: Connection, baseline: str, run: int) -> None:
    """Make a run's measured cells the baseline's. One that failed keeps its earlier result."""
    with store:
        store.execute(
            "INSERT OR REPLACE INTO bench_baselines SELECT ?, name, cell, quantity, id "
            "FROM bench_results WHERE run = ? AND status = 'ok'",
            (baseline, run),
        )


def load_baseline(store: Connection, baseline: str) -> dict[ResultKey, tuple[Run, Result]]:
    rows = store.execute(
        "SELECT run, record FROM bench_baselines JOIN bench_results ON result = id "
        "WHERE baseline = ?",
        (baseline,),
    ).fetchall()
    if not rows:
        known = [name for (name,) in store.execute("SELECT DISTINCT baseline FROM bench_baselines")]
        hint = suggestion(baseline, known) or f" Make it with --save-baseline {baseline}."
        raise InputError(f"The store holds no baseline '{baseline}'.{hint}")
    runs = {run: load_run(store, run, "bench") for run in {run for run, _ in rows}}
    saved = [(runs[run], _result(record)) for run, record in rows]
    return {result_key(result): (run, result) for run, result in saved}


def _result(record: str) -> Result:
    return msgspec.json.decode(record, type=Result)
