"""Writing and reading benchmark results, their warnings and named baselines."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from sqlite3 import Connection

import msgspec

from kerneljudge.core.records import GitState, Run
from kerneljudge.errors import InputError, suggestion
from kerneljudge.privacy import MASK, looks_secret, masked
from kerneljudge.store.bench_records import Result
from kerneljudge.store.runs import insert_run, load_run, to_json

ResultKey = tuple[str, str, str]
_SHORTEST_SECRET = 6  # TOKENIZERS_PARALLELISM=false must not hide every "false"


@dataclass(frozen=True)
class BenchRun:
    run: Run
    results: list[Result]
    warnings: list[str]


def result_key(result: Result) -> ResultKey:
    return result.name, to_json(sorted(result.labels.items())), result.quantity


def source_of(run: Run) -> str:
    """The run's suite, or the file that it was imported from."""
    if "imported" in run.settings:
        return f"{run.settings['imported']} ({run.settings['tool']})"
    return str(run.settings["suite"]["root"])


def commit_of(run: Run, result: Result) -> GitState | None:
    """The checkout's commit, unless the code that was timed came from elsewhere."""
    return None if result.project and not result.project.in_checkout else run.provenance.git


def thread_settings(run: Run) -> dict[str, str]:
    """The thread variables that were set, the pools' sizes and the CPUs."""
    context = run.provenance.machine.get("context", {})
    return {name: value for name, value in context.items() if value != "unset"}


def shown_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Environment variables as they may be stored."""
    return {name: MASK if looks_secret(name) else masked(text) for name, text in variables.items()}


def without_secrets(text: str, variables: Iterable[tuple[str, str]]) -> str:
    """The text, less the values of secret variables, which an error or a warning may quote."""
    secrets = {value for name, value in variables if looks_secret(name)}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, MASK)
    return masked(text)


def insert_results(
    store: Connection, run: int, results: Iterable[Result] = (), warnings: Iterable[str] = ()
) -> None:
    """Add to a run, inside the caller's transaction."""
    store.executemany(
        "INSERT INTO bench_results VALUES (NULL, ?, ?, ?, ?, ?, ?)",
        [(run, *result_key(result), result.status, to_json(result)) for result in results],
    )
    store.executemany(
        "INSERT INTO bench_warnings VALUES (NULL, ?, ?)", [(run, text) for text in warnings]
    )


def insert_whole_run(store: Connection, whole: BenchRun) -> int:
    """Add a run that took place elsewhere, inside the caller's transaction. Returns its number."""
    run = whole.run
    number = insert_run(store, "bench", run.settings, run.provenance, ())
    store.execute(
        "UPDATE runs SET started_at = ?, finished_at = ? WHERE id = ?",
        (run.started_at, run.finished_at, number),
    )
    insert_results(store, number, whole.results, whole.warnings)
    return number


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


def count_results(store: Connection) -> dict[int, int]:
    """How many results each run holds."""
    return dict(store.execute("SELECT run, count(*) FROM bench_results GROUP BY run"))


def list_baselines(store: Connection) -> dict[str, dict[int, int]]:
    """For each baseline, how many of its results come from each run."""
    baselines: dict[str, dict[int, int]] = {}
    for name, run, count in store.execute(
        "SELECT baseline, run, count(*) FROM bench_baselines JOIN bench_results ON result = id "
        "GROUP BY baseline, run ORDER BY baseline, run"
    ):
        baselines.setdefault(name, {})[run] = count
    return baselines


def benchmark_names(store: Connection) -> list[str]:
    return [name for (name,) in store.execute("SELECT DISTINCT name FROM bench_results ORDER BY 1")]


def load_history(store: Connection, name: str) -> list[tuple[int, Result]]:
    """Every result of one benchmark, with its run's number."""
    rows = store.execute("SELECT run, record FROM bench_results WHERE name = ?", (name,))
    return [(run, _result(record)) for run, record in rows]


def _result(record: str) -> Result:
    return msgspec.json.decode(record, type=Result)
