"""From a folder of operator kernels, or a built-in candidate, to tasks."""

from dataclasses import asdict, replace
from pathlib import Path

from kerneljudge.core.problem import Format, Plan
from kerneljudge.core.records import Kernel, Task, TaskKey
from kerneljudge.core.runtime import find_runtime, is_builtin
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.aten.folders import left_out, read_kernels
from kerneljudge.formats.aten.opinfo import samples
from kerneljudge.formats.aten.problem import OperatorProblem
from kerneljudge.formats.aten.traces import Trace, read_traces
from kerneljudge.numerics.calls import find_operator
from kerneljudge.study.tags import read_tag
from kerneljudge.torchapi import operator_names


class AtenFormat(Format):
    name = "aten"
    ignores = ("slack",)

    def recognises(self, candidate: str, settings: Settings) -> bool:
        return settings.problems is None

    def plan(self, candidate: str, settings: Settings) -> Plan:
        settings.refuse("backward", why="needs --problems")
        if "models" not in settings.suite:
            settings.refuse("slack", why="is for functions and models; an operator has its rule")
        return operator_plan(candidate, settings)

    def open(self, task: Task, settings: Settings) -> OperatorProblem:
        return OperatorProblem(task, settings)


def operator_plan(candidate: str, settings: Settings) -> Plan:
    settings.refuse("set", "shrink", why="needs --problems")
    if not is_builtin(candidate) and Path(candidate).is_file():
        raise InputError(
            f"{candidate}: a solution file needs --problems, to name its problem, unless it "
            "defines reference and get_inputs() itself."
        )
    settings = _with_full_names(settings)
    trace = read_traces(list(settings.trace)) if settings.trace else None
    if settings.suite == ("models",) and trace is None:
        return Plan(candidate, settings, [])
    supplied = None if is_builtin(candidate) else read_kernels(Path(candidate), settings.attempt)
    tasks = []
    for dtype in settings.dtype:
        kernels = supplied or _builtin_kernels(candidate, settings, dtype, trace)
        for name in settings.ops or kernels:
            tasks.append(_traced(Task(TaskKey(name, dtype), kernels.get(name)), trace))
    warnings = left_out(Path(candidate), settings.attempt) if supplied else []
    return Plan(candidate, settings, tasks, warnings + (trace.warnings if trace else []))


def _with_full_names(settings: Settings) -> Settings:
    scope = read_tag(settings.tag_file, operator_names()) if settings.tag_file else settings.ops
    limits = settings.ulp_limits.items()
    return replace(
        settings,
        ops=tuple(dict.fromkeys(str(find_operator(name)) for name in scope)),
        tag_file=None,
        ulp_limit=tuple(f"{find_operator(name)}={limit:g}" for name, limit in limits),
    )


def _builtin_kernels(
    builtin: str, settings: Settings, dtype: str, trace: Trace | None
) -> dict[str, Kernel]:
    names = settings.ops or (
        sorted(trace.lines) if trace else samples(dtype, settings.device).operators()
    )
    runtime = find_runtime(builtin)
    return {name: Kernel(builtin) for name in names if runtime.provides(find_operator(name))}


def _traced(task: Task, trace: Trace | None) -> Task:
    if trace is None:
        return task
    lines = trace.lines.get(task.key.name, [])
    calls = sum(line.count for line in lines)
    return replace(task, spec={"trace": list(map(asdict, lines))}, calls=calls)
