"""Loading a task's kernel and its baseline."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kerneljudge.candidates.builtins import builtin_kernel
from kerneljudge.candidates.sources import import_file, write_source
from kerneljudge.judge.settings import Settings
from kerneljudge.numerics.calls import find_operator
from kerneljudge.store.records import Kernel, Task

Function = Callable[..., Any]


@dataclass(frozen=True)
class Target:
    candidate: Function
    baseline: Callable[[], Function]  # made only when timing starts


def load_target(task: Task, settings: Settings, folder: Path) -> Target:
    assert task.kernel is not None
    if settings.device == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"
    op, builtin = find_operator(task.key.name), task.kernel.builtin
    candidate = builtin_kernel(builtin, op) if builtin else load_defined(task.kernel, folder)
    return Target(candidate, lambda: builtin_kernel(settings.baseline, op))


def load_defined(kernel: Kernel, folder: Path) -> Function:
    """Run the kernel's entry file, and take from it the name that it must define."""
    assert kernel.source is not None and kernel.defines is not None
    entry = write_source(kernel.source, folder)
    defined = getattr(import_file(entry, folder), kernel.defines, None)
    if not callable(defined):
        raise ImportError(f"{entry.name} does not define {kernel.defines}")
    return defined  # type: ignore[no-any-return]
