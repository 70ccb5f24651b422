"""Loading a task's kernel and its baseline."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kerneljudge.candidates.builtins import builtin_kernel
from kerneljudge.candidates.sources import import_file, write_source
from kerneljudge.core.records import Kernel, Task
from kerneljudge.core.settings import Settings
from kerneljudge.formats.kernelbench.loading import task_problem
from kerneljudge.formats.kernelbench.solution import (
    builtin_runner,
    solution_runner,
    with_problem_sizes,
)
from kerneljudge.formats.models.backend import BuiltinKernels, OnKernels, backend_kernels
from kerneljudge.numerics.calls import find_operator

Function = Callable[..., Any]


@dataclass(frozen=True)
class Target:
    candidate: Function
    baseline: Callable[[], Function]  # made only when timing starts


def load_target(task: Task, settings: Settings, folder: Path) -> Target:
    assert task.kernel is not None
    if settings.device == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"
    if task.setup is not None:
        return _model_target(task, settings, folder)
    op, builtin = find_operator(task.key.name), task.kernel.builtin
    candidate = builtin_kernel(builtin, op) if builtin else load_defined(task.kernel, folder)
    return Target(candidate, lambda: builtin_kernel(settings.baseline, op))


def _model_target(task: Task, settings: Settings, folder: Path) -> Target:
    assert task.kernel is not None and task.setup is not None
    (problem, make), kernel = task_problem(task, settings), task.kernel
    operators = task.setup.operators

    def baseline() -> Function:
        runner = builtin_runner(settings.baseline, make)
        if operators is None or settings.baseline == "compile":
            return runner
        # Routed as the candidate is, so that both sides pay for it.
        return OnKernels(runner, BuiltinKernels("aten", operators))

    if operators is not None:
        kernels = backend_kernels(kernel, operators, settings.attempt, folder)
        return Target(OnKernels(builtin_runner("aten", make), kernels), baseline)
    if kernel.builtin:
        return Target(builtin_runner(kernel.builtin, make), baseline)
    solution = load_defined(with_problem_sizes(kernel, problem), folder)
    return Target(solution_runner(solution, problem, make), baseline)


def load_defined(kernel: Kernel, folder: Path) -> Function:
    """Run the kernel's entry file, and take from it the name that it must define."""
    assert kernel.source is not None and kernel.defines is not None
    entry = write_source(kernel.source, folder)
    defined = getattr(import_file(entry, folder), kernel.defines, None)
    if not callable(defined):
        raise ImportError(f"{entry.name} does not define {kernel.defines}")
    return defined  # type: ignore[no-any-return]
