"""Tasks that run whole models on a set of operator kernels."""

from dataclasses import replace
from pathlib import Path

from kerneljudge.core.problem import Plan
from kerneljudge.core.records import Kernel, Source, Task, TaskKey
from kerneljudge.core.runtime import find_runtime, is_builtin
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.aten.folders import find_implementations, read_kernels
from kerneljudge.formats.aten.format import operator_plan
from kerneljudge.formats.kernelbench.format import (
    KernelBenchFormat,
    Kernels,
    problem_tasks,
    problems_in_scope,
)
from kerneljudge.formats.kernelbench.plan import plan_setup, planned_task
from kerneljudge.formats.models.builtin import model_sources
from kerneljudge.formats.models.problem import BackendProblem


class ModelsFormat(KernelBenchFormat):
    """Models in KernelBench's format, run on a backend: the built-in ones, or --problems."""

    name = "models"

    def recognises(self, candidate: str, settings: Settings) -> bool:
        if settings.problems is None:
            return "models" in settings.suite
        path = Path(candidate)
        return candidate == "decomp" or (path.is_dir() and bool(find_implementations(path)))

    def plan(self, candidate: str, settings: Settings) -> Plan:
        if settings.problems is None:
            plan = operator_plan(candidate, settings)
            return replace(plan, tasks=plan.tasks + _builtin_tasks(candidate, plan.settings))
        problems, chosen = problems_in_scope(settings)
        kernel, operators = backend(candidate, replace(settings, ops=()))
        kernels: Kernels = {name: {0: kernel} for name in chosen or problems}
        return Plan(candidate, settings, problem_tasks(problems, kernels, settings, operators))

    def open(self, task: Task, settings: Settings) -> BackendProblem:
        return BackendProblem(task, settings)


def _builtin_tasks(candidate: str, settings: Settings) -> list[Task]:
    kernel, operators = backend(candidate, settings)
    backward = not is_builtin(candidate) or find_runtime(candidate).differentiates
    settings = replace(settings, backward=backward)
    tasks = []
    for dtype in settings.dtype:
        for name, source in model_sources().items():
            setup = plan_setup(source, dtype, settings, {}, operators)
            tasks.append(planned_task(TaskKey(name, dtype), kernel, source, setup))
    return tasks


def backend(candidate: str, settings: Settings) -> tuple[Kernel, tuple[str, ...] | None]:
    """All of a folder's kernels as one, and their operators. For a built-in, () is all of them."""
    if is_builtin(candidate):  # a compiler takes the model whole, and has no operators
        return Kernel(candidate), settings.ops if candidate in ("aten", "decomp") else None
    supplied = read_kernels(Path(candidate), settings.attempt)
    kernels = {n: kernel for n, kernel in supplied.items() if n in (settings.ops or supplied)}
    if not kernels:
        raise InputError(f"{candidate}: holds no kernel for the operators in scope.")
    sources = [kernel.source for kernel in kernels.values() if kernel.source]
    files = {name: text for source in sources for name, text in source.files.items()}
    binaries = {name: data for source in sources for name, data in source.binaries.items()}
    faults = (f"{name}: {kernel.fault}" for name, kernel in kernels.items() if kernel.fault)
    return Kernel(source=Source("", files, binaries), fault=next(faults, None)), tuple(kernels)
