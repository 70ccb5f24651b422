"""Tasks for `--suite models`."""

from dataclasses import replace
from pathlib import Path

from kerneljudge.candidates.folders import read_kernels
from kerneljudge.core.records import Kernel, Source, Task, TaskKey
from kerneljudge.core.settings import BUILTINS, Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.kernelbench.plan import plan_setup
from kerneljudge.formats.models.builtin import model_sources


def model_tasks(candidate: str, settings: Settings) -> list[Task]:
    kernel, operators = backend(candidate, settings)
    settings = replace(settings, backward=True)
    return [
        Task(
            TaskKey(name, dtype),
            kernel,
            source,
            setup=plan_setup(source, dtype, settings, operators),
        )
        for dtype in settings.dtype
        for name, source in model_sources().items()
    ]


def backend(candidate: str, settings: Settings) -> tuple[Kernel, tuple[str, ...] | None]:
    """All of a folder's kernels as one, and their operators. For a built-in, () is all of them."""
    if candidate in BUILTINS:
        return Kernel(candidate), None if candidate == "compile" else settings.ops
    supplied = read_kernels(Path(candidate), settings.attempt)
    kernels = {n: kernel for n, kernel in supplied.items() if n in (settings.ops or supplied)}
    if not kernels:
        raise InputError(f"{candidate}: holds no kernel for the operators in scope.")
    sources = [kernel.source for kernel in kernels.values() if kernel.source]
    files = {name: text for source in sources for name, text in source.files.items()}
    binaries = {name: data for source in sources for name, data in source.binaries.items()}
    faults = (f"{name}: {kernel.fault}" for name, kernel in kernels.items() if kernel.fault)
    return Kernel(source=Source("", files, binaries), fault=next(faults, None)), tuple(kernels)
