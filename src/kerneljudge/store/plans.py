"""A run's plan, stored before any of it is judged: enough to resume, regrade or replay it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from sqlite3 import Connection

import msgspec

from kerneljudge.core.records import Provenance, Source, Task
from kerneljudge.store.runs import insert_run, insert_source, load_source, to_json


def start_plan(
    store: Connection, settings: object, provenance: Provenance, tasks: Sequence[Task]
) -> int:
    """One transaction, so that no kill leaves a run without its plan."""
    with store:
        run = insert_run(store, "run", settings, provenance, [task.key for task in tasks])
        for task in tasks:
            sources = (task.kernel.source if task.kernel else None, task.problem)
            digests = [source and insert_source(store, source) for source in sources]
            row = (run, to_json(_with_sources(task, None, None)), *digests)
            store.execute("INSERT INTO plans VALUES (?, ?, ?, ?)", row)
    return run


def load_plan(store: Connection, run: int) -> list[Task]:
    @cache
    def source(digest: str | None) -> Source | None:
        return load_source(store, digest) if digest else None

    query = "SELECT task, source, problem FROM plans WHERE run = ? ORDER BY rowid"
    return [
        _with_sources(msgspec.json.decode(task, type=Task), source(own), source(problem))
        for task, own, problem in store.execute(query, (run,)).fetchall()
    ]


def _with_sources(task: Task, source: Source | None, problem: Source | None) -> Task:
    kernel = replace(task.kernel, source=source) if task.kernel else None
    return replace(task, kernel=kernel, problem=problem)
