"""Observations out of a store: what `run`, `solve`, `scale` and `bench` left there."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import pandas as pd
from msgspec.structs import replace

from kerneljudge.core.records import Run, TaskRecord, Verdict
from kerneljudge.errors import InputError
from kerneljudge.store.bench import load_bench_run
from kerneljudge.store.database import open_store
from kerneljudge.store.observations import (
    REFERENCE_SETUP,
    Answer,
    Canon,
    Episode,
    Observation,
    Scaling,
    Status,
    graded,
    load_observations,
)
from kerneljudge.store.runs import list_runs, load_run, load_tasks
from kerneljudge.study.importers.bench import bench_columns
from kerneljudge.study.scores import tasks_in_scope
from kerneljudge.study.table import from_records

# Runs that differ in one of these measured different things, and so are different setups.
_DISTINGUISHING = ("candidate", "device", "baseline", "precision")


def read_store(path: Path, experiment: str = "") -> pd.DataFrame:
    """Read everything in a store. `experiment` names the setups of plain runs."""
    with open_store(path) as store:
        judged = list_runs(store, "run")
        plain = [run for run in judged if run.settings.get("regrade_of") is None]
        by_run = _plain_answers(store, plain, experiment) | _episodes(store)
        for run in judged:
            if run.settings.get("regrade_of") is not None:
                # A regrade of a regrade reaches the same rows.
                by_run[run.id] = by_run.get(run.settings["regrade_of"], [])
                by_run[run.id] = list(_regraded(by_run[run.id], run, load_tasks(store, run.id)))
        rows = _newest([row for run in sorted(by_run) for row in by_run[run]])
        return from_records(path, [*rows, *_curves(store), *_benchmarks(store, experiment)])


def read_sweeps(path: Path, chosen: Sequence[str] = ()) -> pd.DataFrame:
    """Plain and `bench` runs as sweeps of canon columns: those `chosen` as `[NAME=]ID`, or all."""
    with open_store(path) as store:
        every = [run for run in list_runs(store, "run") if run.settings.get("regrade_of") is None]
        names = _setup_names(every)
        sweeps = [_chosen(store, word, names) for word in dict.fromkeys(chosen)]
        rows = [] if chosen else list(_benchmarks(store, ""))
        for name, run in sweeps or [(names[run.id], run) for run in every]:
            rows += _sweep_rows(store, run, name)
    return from_records(path, rows)


def _sweep_rows(store: Connection, run: Run, name: str) -> Iterator[Canon]:
    if run.kind == "bench":
        yield from bench_columns(load_bench_run(store, run.id), name, _sweep(run), _machine(run))
        return
    for answer in _answers(store, run, name):
        yield Canon(
            setup=name,
            kernel=answer.kernel,
            dtype=answer.dtype,
            slot=_sweep(run) + answer.slot,
            machine=answer.machine,
            status=answer.status,
            candidate_ms=answer.candidate_ms,
        )


def _chosen(store: Connection, word: str, names: dict[int, str]) -> tuple[str, Run]:
    name, _, number = word.rpartition("=")
    if not (number.isdecimal() and len(number) < 18):
        raise InputError(f"--canon-run {word}: expected a run's id, as in 3 or inductor=3.")
    for run in list_runs(store, "bench"):
        if run.id == int(number):
            return name or f"bench-{run.id}", run
    run = load_run(store, int(number))
    return name or names.get(run.id) or _candidate(run), run


def _benchmarks(store: Connection, experiment: str) -> Iterator[Canon]:
    """A column for each run, in slot 0: another store's run of that id is no second sweep of it."""
    for run in list_runs(store, "bench"):
        name = f"{experiment}-bench-{run.id}" if experiment else f"bench-{run.id}"
        yield from bench_columns(load_bench_run(store, run.id), name, 0, _machine(run))


def _plain_answers(
    store: Connection, runs: list[Run], experiment: str
) -> dict[int, list[Observation]]:
    """Make answers of runs. The same source again is a newer grade; another is a new attempt."""
    names = _setup_names(runs)
    attempts: dict[tuple[object, ...], dict[str, int]] = {}
    by_run: dict[int, list[Observation]] = {}
    for run in runs:
        name = names[run.id]
        setup = f"{experiment}-{name}" if experiment else name
        by_run[run.id] = []
        for answer in _answers(store, run, setup):
            seen = attempts.setdefault(_episode(answer), {})
            attempt = seen.setdefault(answer.source, len(seen) + 1)
            by_run[run.id].append(replace(answer, experiment=experiment, attempt=attempt))
    return by_run


def _answers(store: Connection, run: Run, setup: str) -> Iterator[Answer]:
    tasks = load_tasks(store, run.id)
    recorded = {task.key for task in tasks}
    machine = _machine(run, tasks)
    for task in tasks_in_scope(tasks, [*run.scope, *recorded]):
        owed = Answer(
            setup=setup,
            kernel=task.name,
            dtype=task.dtype,
            slot=task.sample,
            machine=machine,
            status=Status.OWED,
            source=task.source or "",
        )
        reached = task.key in recorded or run.finished_at
        yield _graded(owed, task, run) if reached and not task.judge_failed else owed


def _graded(answer: Answer, task: TaskRecord, run: Run) -> Answer:
    answer = graded(answer, task, passed=task.verdict is Verdict.PASS)
    return replace(answer, graded_at=answer.graded_at or run.started_at)


def _regraded(rows: list[Observation], run: Run, tasks: list[TaskRecord]) -> Iterator[Answer]:
    """The earlier answers under their new grades. A fault of the judge replaces nothing."""
    tasks = [task for task in tasks if not task.judge_failed]
    grades = {(task.name, task.dtype, task.source or ""): task for task in tasks}
    own = {(*task.key, task.source or ""): task for task in tasks}
    machine = _machine(run, tasks)
    for row in rows:
        if isinstance(row, Answer):
            task = own.get((row.kernel, row.dtype, row.slot, row.source))
            task = task or grades.get((row.kernel, row.dtype, row.source))
            yield _graded(replace(row, machine=machine), task, run) if task else row


def _newest(rows: list[Observation]) -> list[Observation]:
    kept: dict[tuple[object, ...], Observation] = {}
    for row in rows:
        key = (type(row), *_episode(row), row.attempt if isinstance(row, Answer) else None)
        older = kept.get(key)
        if isinstance(row, Answer) and isinstance(older, Answer):
            if row.status is Status.OWED or (row.graded_at or "") < (older.graded_at or ""):
                continue
            if row.status is older.status is Status.SOLVED and row.candidate_ms is None:
                continue  # passing again with --no-timing does not unmeasure a kernel
        kept[key] = row
    return list(kept.values())


def _episodes(store: Connection) -> dict[int, list[Observation]]:
    """The rows of `solve`. An episode that a later run plays again moves to a free slot."""
    taken: set[tuple[object, ...]] = set()
    by_run = {}
    for run in list_runs(store, "solve"):
        rows = _stored(store, run)
        played = {_episode(row) for row in rows}
        slots = {}
        for key in sorted(played & taken):
            slot = 0
            while (*key[:-1], slot) in taken or (*key[:-1], slot) in played:
                slot += 1
            slots[key] = slot
            played.add((*key[:-1], slot))
        by_run[run.id] = [replace(row, slot=slots.get(_episode(row), row.slot)) for row in rows]
        taken |= played
    return by_run


def _curves(store: Connection) -> list[Observation]:
    """The newest measurement of each point. Every run's reference curve is one more sweep."""
    points: dict[tuple[object, ...], Observation] = {}
    for run in list_runs(store, "scale"):
        for row in _stored(store, run):
            if row.setup == REFERENCE_SETUP:
                row = replace(row, slot=_sweep(run) + row.slot)
            point = (row.scaling_mode, row.scaling_ranks) if isinstance(row, Scaling) else ()
            points[type(row), *_episode(row), *point] = row
    return list(points.values())


def _stored(store: Connection, run: Run) -> list[Observation]:
    rows = load_observations(store, run.id)
    # An episode's tokens belong to its answers' dtype, whether or not the row repeats it.
    dtypes = {_episode(replace(row, dtype="")): row.dtype for row in rows if row.dtype}
    return [
        replace(
            row,
            machine=row.machine or _machine(run),
            dtype=dtypes.get(_episode(row), row.dtype) if isinstance(row, Episode) else row.dtype,
        )
        for row in rows
    ]


def _episode(row: Observation) -> tuple[Any, ...]:
    return row.setup, row.condition, row.kernel, row.dtype, row.slot


def _sweep(run: Run) -> int:
    """The run's start in milliseconds, which unlike its id is distinct across stores."""
    return round(datetime.fromisoformat(run.started_at).timestamp() * 1000)


def _machine(run: Run, tasks: Sequence[TaskRecord] = ()) -> str:
    """The hardware's model and not the host's name: nodes of one cluster are one machine."""
    facts = run.provenance.machine
    device = str(run.settings.get("device") or "cpu").partition(":")[0]
    if device == "cpu":
        return str(facts.get("cpu") or "")
    seen = next((task.gpu[0].name for task in tasks if task.gpu), None)
    # Blank would pair with any machine, and the host's processor with any GPU in such a host.
    return str(facts.get("device") or seen or f"an unrecorded {device} device")


def _candidate(run: Run) -> str:
    return Path(str(run.settings.get("candidate") or "")).name or "candidate"


def _setup_names(runs: list[Run]) -> dict[int, str]:
    """A candidate's name. Later runs that measured something else under it get a number."""
    variants: dict[str, list[object]] = {}
    names = {}
    for run in runs:
        seen = variants.setdefault(_candidate(run), [])
        variant = [run.settings.get(key) for key in _DISTINGUISHING]
        if variant not in seen:
            seen.append(variant)
        number = seen.index(variant) + 1
        names[run.id] = _candidate(run) + (f"-{number}" if number > 1 else "")
    return names
