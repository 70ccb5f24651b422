"""Writing and reading runs, their tasks and their kernels' source."""

from collections.abc import Sequence
from datetime import UTC, datetime
from sqlite3 import Connection
from typing import Any

import msgspec

from kerneljudge.core.records import Provenance, Run, Source, TaskKey, TaskRecord
from kerneljudge.errors import InputError


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def to_json(value: object) -> str:
    """Strict JSON for a record; paths become text."""
    return msgspec.json.encode(value, enc_hook=str).decode()


def start_run(
    store: Connection,
    kind: str,
    settings: object,
    provenance: Provenance,
    scope: Sequence[TaskKey] = (),
) -> int:
    with store:
        return insert_run(store, kind, settings, provenance, scope)


def insert_run(
    store: Connection, kind: str, settings: object, provenance: Provenance, scope: Sequence[TaskKey]
) -> int:
    """As `start_run`, inside the caller's transaction."""
    (run,) = store.execute(
        "INSERT INTO runs (kind, started_at, settings, provenance, scope) "
        "VALUES (?, ?, ?, ?, ?) RETURNING id",
        (kind, now(), to_json(settings), to_json(provenance), to_json(scope)),
    ).fetchone()
    return int(run)


def finish_run(store: Connection, run: int) -> None:
    with store:
        store.execute("UPDATE runs SET finished_at = ? WHERE id = ?", (now(), run))


def insert_source(store: Connection, source: Source) -> str:
    """Add a source inside the caller's transaction, and return its digest."""
    digest = source.digest
    store.execute("INSERT OR IGNORE INTO sources VALUES (?, ?)", (digest, to_json(source)))
    return digest


def save_task(store: Connection, run: int, task: TaskRecord) -> None:
    with store:
        store.execute(
            "INSERT OR REPLACE INTO tasks VALUES (?, ?, ?, ?, ?, ?)",
            (run, *task.key, task.verdict, to_json(task)),
        )


def list_runs(store: Connection, kind: str) -> list[Run]:
    """The runs of one command, oldest first."""
    rows = store.execute("SELECT * FROM runs WHERE kind = ? ORDER BY id", (kind,))
    return [_run(*row) for row in rows]


def load_run(store: Connection, run: int | None = None, kind: str = "run") -> Run:
    """The run with this id, or else the latest of its kind."""
    if run is not None and run.bit_length() > 63:  # past SQLite's integers
        raise InputError(f"The store holds no run {run} of `kerneljudge {kind}`.")
    row = store.execute(
        "SELECT * FROM runs WHERE kind = :kind AND (:run IS NULL OR id = :run) "
        "ORDER BY id DESC LIMIT 1",
        {"kind": kind, "run": run},
    ).fetchone()
    if row is None:
        which = "no result" if run is None else f"no run {run}"
        raise InputError(f"The store holds {which} of `kerneljudge {kind}`.")
    return _run(*row)


def load_tasks(store: Connection, run: int) -> list[TaskRecord]:
    rows = store.execute(
        "SELECT record FROM tasks WHERE run = ? ORDER BY name, dtype, sample", (run,)
    )
    return [msgspec.json.decode(record, type=TaskRecord) for (record,) in rows]


def load_source(store: Connection, digest: str) -> Source:
    (text,) = store.execute("SELECT source FROM sources WHERE digest = ?", (digest,)).fetchone()
    return msgspec.json.decode(text, type=Source)


def _run(
    id_: int, kind: str, start: str, end: str | None, settings: str, provenance: str, scope: str
) -> Run:
    return Run(
        id_,
        kind,
        start,
        end,
        msgspec.json.decode(settings, type=dict[str, Any]),
        msgspec.json.decode(provenance, type=Provenance),
        msgspec.json.decode(scope, type=list[TaskKey]),
    )
