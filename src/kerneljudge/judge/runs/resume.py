"""Taking up a stored run again: to complete it, or to judge its kernels afresh."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from kerneljudge.core.names import short_name, spellings
from kerneljudge.core.records import Run, Task, TaskRecord
from kerneljudge.core.registry import find_format
from kerneljudge.core.runtime import is_builtin
from kerneljudge.core.settings import (
    Confinement,
    Execution,
    Judging,
    Settings,
    Timing,
    flag_of,
    stored_settings,
)
from kerneljudge.errors import InputError, suggestion
from kerneljudge.store.plans import load_plan
from kerneljudge.store.runs import list_runs, load_run, load_tasks

SUPERSEDES = "supersedes"  # in a run's settings: the run whose code had been edited
# These say where and how patiently to judge, not what, so the rest of a run may have others.
_FREE = ("jobs", "cluster", "timeout", "sandbox", "no_sandbox", "allow_read")


@dataclass(frozen=True, kw_only=True)
class Changes(Execution, Confinement, Timing, Judging):
    """What to do otherwise than the stored run did. `--sandbox=false` turns a switch off.

    Parameters
    ----------
    ops
        Only these of its tasks, separated by commas.
    suite
        Where operators' cases come from.
    """

    ops: tuple[str, ...] = ()
    suite: tuple[str, ...] = Settings.suite


def given_names(flags: Settings | Changes, typed: Collection[str]) -> set[str]:
    """The settings that were chosen: those `typed` as flags, and those not at their default."""
    default = type(flags)()
    return {n for n, value in vars(flags).items() if n in typed or value != getattr(default, n)}


def find_resumable(
    store: Connection, candidate: str | None, settings: Settings, given: set[str]
) -> Run | None:
    """The latest unfinished run that agrees with what was given, or else the latest finished."""
    runs = [run for run in list_runs(store, "run") if _is_of(run, candidate)]
    superseded = {run.settings.get(SUPERSEDES) for run in runs if candidate}
    runs = [run for run in runs if run.id not in superseded]
    agreeing = [run for run in runs if not _conflicts(run, settings, given)]
    unfinished = [run for run in agreeing if not run.finished_at]
    if not agreeing and (other := next((r for r in reversed(runs) if not r.finished_at), None)):
        flags = ", ".join(map(flag_of, _conflicts(other, settings, given)))
        raise InputError(
            f"The unfinished run {other.id} was started with another {flags}. "
            "To complete it, leave that out; to start a new run, leave out --resume."
        )
    return next(reversed(unfinished or agreeing), None)


def resumed_settings(run: Run, settings: Settings, given: set[str]) -> Settings:
    chosen = {name: getattr(settings, name) for name in _FREE if name in given}
    return _changed(replace(stored_settings(run.settings), cluster=None), chosen)


def find_regradable(store: Connection, number: int | None) -> Run:
    """A run of `solve` must be named by its number."""
    studies = (run for run in list_runs(store, "solve") if run.id == number)
    return next(studies, None) or load_run(store, number)


def regraded_settings(run: Run, changes: Changes, given: set[str]) -> Settings:
    chosen = {name: getattr(changes, name) for name in given - {"ops"}}
    fresh = replace(stored_settings(run.settings), seed=None, cluster=None, jobs=None)
    return _changed(fresh, chosen).resolved()


def refuse_ignored(tasks: list[Task], given: set[str]) -> None:
    formats = [find_format(name) for name in {task.format for task in tasks}]
    for name in sorted(given):
        if formats and all(name in one.ignores for one in formats):
            raise InputError(f"{flag_of(name)} means nothing to the tasks of that run.")


def regraded_tasks(store: Connection, run: Run, changes: Changes) -> list[Task]:
    tasks, chosen = load_plan(store, run.id), set()
    for name in Settings(ops=changes.ops).resolved().ops:
        if not (named := {task.key for task in tasks if task.key.name in spellings(name)}):
            hint = suggestion(name, (task.key.name for task in tasks))
            raise InputError(f"Run {run.id} has no task {name}.{hint}")
        chosen |= named
    return [task for task in tasks if task.key in chosen or not chosen]


def changed_verdicts(store: Connection, earlier: int, records: list[TaskRecord]) -> list[str]:
    before = {task.key: task.verdict for task in load_tasks(store, earlier)}
    return [
        f"{task.name} {task.dtype} was {was} in run {earlier}, and is now {task.verdict}."
        for task in records
        if (was := before.get(task.key, task.verdict)) != task.verdict
    ]


def _changed(stored: Settings, chosen: dict[str, Any]) -> Settings:
    """A choice of sandbox replaces the stored one, whichever flag made it."""
    if chosen.get("sandbox") or chosen.get("no_sandbox"):
        stored = replace(stored, sandbox=False, no_sandbox=False)
    return replace(stored, **chosen)


def _is_of(run: Run, candidate: str | None) -> bool:
    theirs = run.settings["candidate"]
    if candidate is None or is_builtin(candidate) or is_builtin(theirs):
        return candidate in (None, theirs)
    return Path(candidate).resolve() == Path(theirs).resolve()


def _conflicts(run: Run, settings: Settings, given: set[str]) -> list[str]:
    """The flags that were given, and that the run had otherwise."""
    theirs, ours = stored_settings(run.settings), settings.resolved()
    # A tag file is stored as the names in it, and names are stored in full.
    names = sorted(given - {*_FREE, "tag_file"})
    return [name for name in names if _brief(name, ours) != _brief(name, theirs)]


def _brief(name: str, settings: Settings) -> object:
    if name == "ops":
        return set(map(short_name, settings.ops))
    if name == "ulp_limit":
        return {short_name(op): limit for op, limit in settings.ulp_limits.items()}
    return getattr(settings, name)
