"""Finding an experiment in the store, so that it is continued only on the terms it began with."""

import fcntl
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import msgspec

from kerneljudge.api.judge.assignment import Assignment
from kerneljudge.core.records import Provenance, Run
from kerneljudge.errors import InputError
from kerneljudge.solve.options import Design
from kerneljudge.solve.study import Study
from kerneljudge.store.runs import insert_run, list_runs, to_json

_UNNAMED = "solve"
# These widen a study. Everything else in its design changes what an episode means.
_SCOPE = ("ops", "problems", "tag", "model", "language", "packet", "temperature", "slots")


@dataclass(frozen=True)
class Experiment:
    name: str
    run: int


def open_experiment(
    store: Connection, study: Study, assignments: list[Assignment], provenance: Provenance
) -> Experiment:
    """One without a name continues the first unnamed one on the same terms, or takes a number."""
    terms = _terms(study, assignments, provenance)
    scope = [assignment.task.key for assignment in assignments]
    with store:
        store.execute("BEGIN IMMEDIATE")
        runs = {run.settings.get("experiment"): run for run in list_runs(store, "solve")}
        name = _choose_name(study.design.experiment, runs, terms)
        own = {"candidate": name, "experiment": name, "terms": terms}
        settings = {**asdict(study.settings), "seed": None, **own}
        if name not in runs:
            return Experiment(name, insert_run(store, "solve", settings, provenance, scope))
        run = runs[name]
        settings["terms"] = run.settings["terms"] | terms
        store.execute(
            "UPDATE runs SET settings = ?, scope = ?, finished_at = NULL WHERE id = ?",
            (to_json(settings), to_json(list(dict.fromkeys([*run.scope, *scope]))), run.id),
        )
        return Experiment(name, run.id)


@contextmanager
def sole_player(store: Path, experiment: Experiment) -> Iterator[None]:
    """Lock the experiment, since two commands at once would both pay for what is owed."""
    real = store.resolve()
    with real.with_name(f".{real.name}.solve-{experiment.run}.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another command is running '{experiment.name}'.") from None
        yield


def _choose_name(given: str | None, runs: dict[Any, Run], terms: dict[str, Any]) -> str:
    if given is None:
        names = (f"{_UNNAMED}{number if number > 1 else ''}" for number in itertools.count(1))
        return next(name for name in names if not _changes(runs.get(name), terms))
    if changes := _changes(runs.get(given.strip()), terms):
        raise InputError(
            f"The experiment '{given}' began on other terms: {'; '.join(changes[:5])}. "
            "Restore them, or name a new experiment."
        )
    return given.strip()


def _changes(run: Run | None, terms: dict[str, Any]) -> list[str]:
    # One begun before a setting existed had its default.
    before = _design_terms(Design()) | run.settings["terms"] if run else {}
    return [
        f"{name} was {before[name]} and is now {value}"
        for name, value in terms.items()
        if before.get(name, value) != value
    ]


def _design_terms(design: Design) -> dict[str, Any]:
    given = msgspec.json.decode(to_json(design), type=dict[str, Any])
    return {k.replace("_", "-"): v for k, v in given.items() if k not in (*_SCOPE, "experiment")}


def _terms(study: Study, assignments: list[Assignment], provenance: Provenance) -> dict[str, Any]:
    terms = _design_terms(study.design)
    terms |= {"dtype": study.settings.dtype[0], "device": study.settings.device.partition(":")[0]}
    terms["the machine"] = [provenance.machine.get(part) for part in ("cpu", "device")]
    for model in study.models:
        terms[f"the model {model.name}"] = [model.id, model.request]
        if study.design.experiment is None:  # nothing else says that it is the same model
            terms[f"the endpoint of {model.name}"] = model.base_url
    for setup in study.setups:
        if setup.packet.name:
            terms[f"the digest of the packet {setup.packet.name}"] = setup.packet.digest
    for assignment in assignments:
        if (task := assignment.task).problem:
            terms[f"the digest of what {task.key.name} imports"] = assignment.depends_on
            terms[f"the digest of {task.key.name}"] = task.problem.digest[:12]
    return msgspec.json.decode(to_json(terms), type=dict[str, Any])  # as it will be read back
