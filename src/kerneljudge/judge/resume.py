"""Taking up a stored run again: to complete it, or to judge its kernels afresh."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from sqlite3 import Connection

from kerneljudge.core.records import Run, Task, TaskRecord
from kerneljudge.core.settings import BUILTINS, Settings, stored_settings
from kerneljudge.errors import InputError, suggestion
from kerneljudge.store.plans import load_plan
from kerneljudge.store.runs import list_runs, load_run, load_tasks

# These say where and how patiently to judge, not what, so the rest of a run may have others.
_FREE = ("jobs", "cluster", "timeout", "sandbox")
_DEFAULT = Settings()


@dataclass(frozen=True)
class Changes:
    """What to do otherwise than the stored run did.

    Parameters
    ----------
    ops
        Only these of its tasks, separated by commas.
    suite
        Where operators' cases come from.
    device
        cpu, cuda or cuda:N.
    seed
        Default: a fresh one. The stored run's seed gives its cases again.
    no_timing
        Judge correctness alone.
    timeout
        Seconds that a task's kernel may take in all.
    jobs
        Tasks judged at once.
    allow_delegation
        Let a kernel call the operator that it implements.
    sandbox
        Run kernels under bubblewrap.
    cluster
        Judge on the workers of this dask.distributed scheduler.
    """

    ops: tuple[str, ...] = ()
    suite: tuple[str, ...] = ()
    device: str | None = None
    seed: int | None = None
    no_timing: bool = False
    timeout: float | None = None
    jobs: int | None = None
    allow_delegation: bool = False
    sandbox: bool = False
    cluster: str | None = None


def find_resumable(store: Connection, candidate: str | None, given: Settings) -> Run | None:
    """The latest unfinished run that agrees with what was given, or else the latest finished."""
    runs = [run for run in list_runs(store, "run") if _is_of(run, candidate)]
    agreeing = [run for run in runs if not _conflicts(run, given)]
    unfinished = [run for run in agreeing if not run.finished_at]
    if not agreeing and (other := next((r for r in reversed(runs) if not r.finished_at), None)):
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in _conflicts(other, given))
        raise InputError(
            f"The unfinished run {other.id} was started with another {flags}. "
            "To complete it, leave that out; to start a new run, leave out --resume."
        )
    return next(reversed(unfinished or agreeing), None)


def resumed_settings(run: Run, given: Settings) -> Settings:
    chosen = {name: getattr(given, name) for name in _FREE if _is_given(given, name)}
    return replace(replace(stored_settings(run.settings), cluster=None), **chosen)


def find_regradable(store: Connection, number: int | None) -> Run:
    """A run of `solve` must be named by its number."""
    studies = (run for run in list_runs(store, "solve") if run.id == number)
    return next(studies, None) or load_run(store, number)


def regraded_settings(run: Run, changes: Changes) -> Settings:
    chosen = {
        name: value for name, value in vars(changes).items() if value != getattr(Changes, name)
    }
    chosen.pop("ops", None)
    fresh = replace(stored_settings(run.settings), seed=None, cluster=None, jobs=None)
    return replace(fresh, **chosen).resolved()


def regraded_tasks(store: Connection, run: Run, changes: Changes) -> list[Task]:
    tasks, chosen = load_plan(store, run.id), set()
    for name in Settings(ops=changes.ops).resolved().ops:
        if not (named := {task.key for task in tasks if task.key.name in _spellings(name)}):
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


def _is_of(run: Run, candidate: str | None) -> bool:
    theirs = run.settings["candidate"]
    if candidate is None or candidate in BUILTINS or theirs in BUILTINS:
        return candidate in (None, theirs)
    return Path(candidate).resolve() == Path(theirs).resolve()


def _is_given(settings: Settings, name: str) -> bool:
    return bool(getattr(settings, name) != getattr(_DEFAULT, name))


def _conflicts(run: Run, given: Settings) -> list[str]:
    """The flags that were given, and that the run had otherwise."""
    theirs, ours = stored_settings(run.settings), given.resolved()
    # A tag file is stored as the names in it, and names are stored in full.
    names = [f.name for f in fields(Settings) if f.name not in (*_FREE, "tag_file")]
    return [
        name
        for name in names
        if _is_given(given, name) and _brief(name, ours) != _brief(name, theirs)
    ]


def _brief(name: str, settings: Settings) -> object:
    if name == "ops":
        return set(map(_short, settings.ops))
    if name == "ulp_limit":
        return {_short(op): limit for op, limit in settings.ulp_limits.items()}
    return getattr(settings, name)


def _short(name: str) -> str:
    return name.removeprefix("aten.").removeprefix("aten::").removesuffix(".default")


def _spellings(name: str) -> tuple[str, ...]:
    return name, f"aten.{_short(name)}", f"aten.{_short(name)}.default"
