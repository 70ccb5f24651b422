"""From a candidate and settings to the list of tasks."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from kerneljudge.candidates.builtins import provides
from kerneljudge.candidates.folders import read_kernels
from kerneljudge.errors import InputError, suggestion
from kerneljudge.judge.settings import BUILTINS, Settings
from kerneljudge.numerics.calls import find_operator
from kerneljudge.store.records import Kernel, Task, TaskKey
from kerneljudge.study.tags import read_tag
from kerneljudge.suites.opinfo import samples
from kerneljudge.suites.traces import Trace, read_traces
from kerneljudge.torchapi import operator_names


@dataclass(frozen=True)
class Plan:
    candidate: str
    settings: Settings
    tasks: list[Task]
    warnings: list[str] = field(default_factory=list)


def make_plan(candidate: str, settings: Settings) -> Plan:
    settings = _with_full_names(settings.resolved())
    check_device(settings.device)
    if candidate not in BUILTINS and not Path(candidate).exists():
        hint = suggestion(candidate, BUILTINS)
        raise InputError(f"{candidate}: no such folder, nor one of {', '.join(BUILTINS)}.{hint}")
    trace = read_traces(list(settings.trace)) if settings.trace else None
    tasks = _operator_tasks(candidate, settings, trace)
    return Plan(candidate, settings, tasks, trace.warnings if trace else [])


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
