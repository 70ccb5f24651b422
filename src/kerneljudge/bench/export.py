"""Results as flat rows: for --json, JSON Lines, CSV and pandas. See result.schema.json."""

from dataclasses import asdict, dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from kerneljudge.config import DEFAULT_STORE, project_settings
from kerneljudge.core.records import Run
from kerneljudge.errors import InputError
from kerneljudge.outputs import write_text
from kerneljudge.stats.change import Change
from kerneljudge.stats.outliers import Outliers
from kerneljudge.store.bench import BenchRun, commit_of, load_bench_run, thread_settings
from kerneljudge.store.bench_records import (
    Before,
    Profile,
    Project,
    Quantity,
    Reported,
    Result,
    Status,
    Strategy,
)
from kerneljudge.store.database import open_store
from kerneljudge.store.runs import list_runs, to_json
from kerneljudge.study.csvfile import write_csv
from kerneljudge.timing.ratio import Speedup
from kerneljudge.timing.scope import Scope

if TYPE_CHECKING:
    import pandas as pd

SCHEMA = Path(__file__).parent / "result.schema.json"
_SUFFIXES = (".jsonl", ".csv")
_SPREAD = {
    "speedup": Speedup,
    "change": Change,
    "outliers": Outliers,
    "strategy": Strategy,
    "before": Before,
    "project": Project,
    "reported": Reported,
}


def _is(description: str) -> msgspec.Meta:
    return msgspec.Meta(description=description)


@dataclass(frozen=True)
class Row:
    """One quantity of one cell of a benchmark, in one run of `kerneljudge bench`."""

    name: Annotated[str, _is("As asv names the benchmark: module.Class.method.")]
    params: Annotated[dict[str, Any], _is("Each parameter's value, or its label if JSON has none.")]
    quantity: Quantity
    status: Status
    value: Annotated[float | None, _is("The median, in `unit`. Null unless the status is ok.")]
    low: Annotated[float | None, _is("The lower end of its 95% interval. Null without samples.")]
    high: Annotated[float | None, _is("The upper end of that interval.")]
    unit: Annotated[str, _is("seconds, bytes, or a track_ benchmark's own.")]
    reason: Annotated[str | None, _is("Why the cell was skipped, failed or timed out.")]
    versus: Annotated[str | None, _is("NAME=VALUE, or the benchmark, that it is paired with.")]
    speedup: Annotated[Speedup | None, _is("That cell's time over this one's.")]
    baseline: Annotated[str | None, _is("The baseline, commit or run that it is compared with.")]
    change: Annotated[Change | None, _is("Since that baseline, less the machine's drift.")]
    outliers: Annotated[Outliers | None, _is("Samples beyond Tukey's fences. None is dropped.")]
    strategy: Strategy | None
    synchronized: Annotated[list[str], _is("The asynchronous libraries that the clock waited for.")]
    scope: Annotated[Scope | None, _is("From the scope audit, if the cell has rivals.")]
    profile: Annotated[Profile | None, _is("From --profile. Shares run from 0 to 1.")]
    source: Annotated[str | None, _is("SHA-256 of the benchmark's code, set-up and version.")]
    run: Annotated[int, _is("The run's number in its store.")]
    started_at: Annotated[str, _is("When the run started, in ISO 8601.")]
    machine: Annotated[str, _is("The host's name.")]
    commit: Annotated[str | None, _is("Of the checkout, unless other code was imported.")]
    dirty: Annotated[bool | None, _is("Whether that repository had uncommitted changes.")]
    numbers: Annotated[list[int], _is("Calls a sample, for each process.")]
    samples: Annotated[list[list[float]], _is("Each process's samples. Times are of one call.")]
    before: Annotated[Before | None, _is("The other side of `change`.")] = None
    project: Annotated[Project | None, _is("The checkout's package, as it was imported.")] = None
    reported: Annotated[Reported | None, _is("For a result imported from another tool.")] = None
    versions: Annotated[dict[str, str], _is("Of Python and the main libraries.")] = field(
        default_factory=dict
    )
    threads: Annotated[dict[str, str], _is("Thread variables, pool sizes and CPUs.")] = field(
        default_factory=dict
    )


def schema() -> dict[str, Any]:
    """What result.schema.json publishes."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(Row)}


def rows(found: BenchRun) -> list[Row]:
    return [row(result, found.run) for result in found.results]


def check_export(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path}: --export writes {' or '.join(_SUFFIXES)} files.")


def export(found: list[Row], path: Path) -> None:
    check_export(path)
    if path.suffix.lower() == ".jsonl":
        write_text(path, "".join(f"{to_json(each)}\n" for each in found))
        return
    header, table = _table(found)
    write_csv(path, header, ([_csv_cell(cell) for cell in line] for line in table))


def load_benchmarks(
    store: str | PathLike[str] | None = None, *, run: int | None = None
) -> "pd.DataFrame":
    """Every stored benchmark result, or those of one run, with the columns of the CSV export."""
    import pandas as pd

    path = Path(project_settings().get("store", DEFAULT_STORE) if store is None else store)
    with open_store(path) as connection:
        numbers = [each.id for each in list_runs(connection, "bench")] if run is None else [run]
        found = [each for number in numbers for each in rows(load_bench_run(connection, number))]
    header, table = _table(found)
    return pd.DataFrame(table, columns=header)


def row(result: Result, run: Run) -> Row:
    git = commit_of(run, result)
    shared = {f.name for f in fields(Row)} & {f.name for f in fields(Result)}
    return Row(
        **{name: getattr(result, name) for name in shared},
        run=run.id,
        started_at=run.started_at,
        machine=run.provenance.machine["name"],
        commit=git.commit if git else None,
        dirty=git.dirty if git else None,
        numbers=[series.number for series in result.series],
        samples=[series.samples for series in result.series],
        versions=run.provenance.versions,
        threads=thread_settings(run),
    )


def _table(found: list[Row]) -> tuple[list[str], list[list[Any]]]:
    """Flatten the rows. Each key of a small record gets a column, as in `params.size`."""
    keys = {name: [f.name for f in fields(record)] for name, record in _SPREAD.items()}
    for name in ("params", "versions", "threads"):
        keys[name] = list(dict.fromkeys(key for each in found for key in getattr(each, name)))
    columns = [(f.name, key) for f in fields(Row) for key in keys.get(f.name, [None])]
    table = [
        [plain[name] if key is None else (plain[name] or {}).get(key) for name, key in columns]
        for plain in map(asdict, found)
    ]
    return [name if key is None else f"{name}.{key}" for name, key in columns], table


def _csv_cell(value: object) -> object:
    return to_json(value) if isinstance(value, list | tuple | dict) else value
