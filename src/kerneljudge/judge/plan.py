"""From a candidate and settings to the list of tasks."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from kerneljudge.candidates.builtins import provides
from kerneljudge.candidates.folders import read_kernels
from kerneljudge.core.records import Kernel, Task, TaskKey
from kerneljudge.core.settings import BUILTINS, Settings
from kerneljudge.errors import InputError, suggestion
from kerneljudge.formats.aten.opinfo import samples
from kerneljudge.formats.aten.traces import Trace, read_traces
from kerneljudge.formats.kernelbench.memory import jobs_that_fit, parse_size
from kerneljudge.formats.kernelbench.scope import problem_tasks
from kerneljudge.formats.models.plan import model_tasks
from kerneljudge.numerics.calls import find_operator
from kerneljudge.study.tags import read_tag
from kerneljudge.torchapi import operator_names


@dataclass(frozen=True)
class Plan:
    candidate: str
    settings: Settings
    tasks: list[Task]
    warnings: list[str] = field(default_factory=list)


def make_plan(candidate: str, settings: Settings) -> Plan:
    settings = settings.resolved()
    _check_flags_apply(settings)
    check_device(settings.device)
    if candidate not in BUILTINS and not Path(candidate).exists():
        hint = suggestion(candidate, BUILTINS)
        kind = "file or folder" if settings.problems else "folder"
        raise InputError(f"{candidate}: no such {kind}, nor one of {', '.join(BUILTINS)}.{hint}")
    if settings.problems is not None:
        tasks, warnings = problem_tasks(candidate, settings)
        return Plan(candidate, _within_memory(settings, tasks), tasks, warnings)
    if candidate not in BUILTINS and Path(candidate).is_file():
        raise InputError(f"{candidate}: a solution file needs --problems, to name its problem.")
    settings = _with_full_names(settings)
    trace = read_traces(list(settings.trace)) if settings.trace else None
    models_alone = settings.suite == ("models",) and trace is None
    tasks = [] if models_alone else _operator_tasks(candidate, settings, trace)
    if "models" in settings.suite:
        tasks += model_tasks(candidate, settings)
    return Plan(candidate, settings, tasks, trace.warnings if trace else [])


def _within_memory(settings: Settings, tasks: list[Task]) -> Settings:
    """Problems that would not fit side by side, one a core, are judged one at a time."""
    fitting = jobs_that_fit((task.setup for task in tasks if task.setup), settings)
    crowded = settings.jobs is None and fitting < min(os.cpu_count() or 1, len(tasks), 8)
    return replace(settings, jobs=1) if crowded else settings


def _check_flags_apply(settings: Settings) -> None:
    """A flag that would be ignored is refused."""
    if settings.max_memory is not None:
        parse_size(settings.max_memory)
    if settings.problems is not None:
        given = {"--trace": settings.trace, "--suite": settings.suite != Settings.suite}
        given["--ulp-limit"] = settings.ulp_limit
        why = "is for operators, and does not go with --problems"
    else:
        given = {"--set": settings.set, "--shrink": settings.shrink}
        if "models" not in settings.suite:  # which always goes backward too
            given |= {"--backward": settings.backward, "--max-memory": bool(settings.max_memory)}
        why = "needs --problems"
    if flag := next((flag for flag, value in given.items() if value), None):
        raise InputError(f"{flag} {why}.")


def check_device(name: str) -> None:
    kind, colon, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or (colon and not index.isdigit())):
        raise InputError(f"--device takes cpu, cuda or cuda:N, not '{name}'.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"--device {name}: PyTorch sees {torch.cuda.device_count()} CUDA devices.")


def _with_full_names(settings: Settings) -> Settings:
    scope = read_tag(settings.tag_file, operator_names()) if settings.tag_file else settings.ops
    limits = settings.ulp_limits.items()
    return replace(
        settings,
        ops=tuple(dict.fromkeys(str(find_operator(name)) for name in scope)),
        tag_file=None,
        ulp_limit=tuple(f"{find_operator(name)}={limit:g}" for name, limit in limits),
    )


def _operator_tasks(candidate: str, settings: Settings, trace: Trace | None) -> list[Task]:
    supplied = None if candidate in BUILTINS else read_kernels(Path(candidate), settings.attempt)
    tasks = []
    for dtype in settings.dtype:
        kernels = supplied or _builtin_kernels(candidate, settings, dtype, trace)
        for name in settings.ops or kernels:
            lines = tuple(trace.lines.get(name, ())) if trace else None
            tasks.append(Task(TaskKey(name, dtype), kernels.get(name), trace=lines))
    return tasks


def _builtin_kernels(
    builtin: str, settings: Settings, dtype: str, trace: Trace | None
) -> dict[str, Kernel]:
    names = settings.ops or (
        sorted(trace.lines) if trace else samples(dtype, settings.device).operators()
    )
    return {name: Kernel(builtin) for name in names if provides(builtin, find_operator(name))}
