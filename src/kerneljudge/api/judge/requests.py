"""What a pooled judge does for `Judge` and `solve`, beside grading. This needs PyTorch."""

import warnings
from dataclasses import replace
from pathlib import Path

from kerneljudge.api.judge.assignment import Assigned, Assignment
from kerneljudge.core.devices import device_facts
from kerneljudge.core.records import Provenance, Task
from kerneljudge.core.registry import open_problem
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.judge.plan import make_plan
from kerneljudge.process.reads import dependencies, held_stamps, recording, stamps
from kerneljudge.store.provenance import gather


def assign(settings: Settings) -> Assigned:
    with recording() as reads:
        try:
            assignments, refusal = _assignments(settings), None
        except InputError as error:
            assignments, refusal = [], error
    return Assigned(assignments, refusal, stamps(reads.with_folders()), held_stamps(reads))


def _assignments(settings: Settings) -> list[Assignment]:
    plan = make_plan("aten", settings)
    # A problem that comes in several types is set in the one that was asked for.
    typed = {task.key.name for task in plan.tasks if task.key.dtype in settings.dtype}
    tasks = [t for t in plan.tasks if t.key.dtype in settings.dtype or t.key.name not in typed]
    with warnings.catch_warnings(action="ignore"):  # PyTorch's, about the odd cases
        return [_assignment(replace(task, kernel=None), plan.settings) for task in tasks]


def provenance(settings: Settings) -> Provenance:
    return gather(Path(), **device_facts(settings.device))


def _assignment(task: Task, settings: Settings) -> Assignment:
    try:
        # From a fixed seed, so that every slot of a study gets the same request.
        problem = open_problem(task, replace(settings, seed=0))
    except InputError as error:
        raise InputError(f"{task.key.name}: {error}") from None
    return Assignment(
        task,
        problem.statement(),
        problem.contract.defines,
        problem.folder_name,
        depends_on=dependencies([task]),
        device=settings.device,
        target=settings.target,
    )
