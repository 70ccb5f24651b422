"""A definition's reference and a solution, as functions that take and give the same things."""

import importlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import wraps
from inspect import Parameter, Signature
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from kerneljudge.core.case import Function
from kerneljudge.core.records import Kernel, Source
from kerneljudge.core.sources import add_to_path, load_defined, write_source
from kerneljudge.formats.flashinfer import axes
from kerneljudge.formats.flashinfer.constants import with_lines_changed
from kerneljudge.formats.flashinfer.schema import (
    DTYPES,
    Build,
    CompileOptions,
    Definition,
    Workload,
)
from kerneljudge.formats.function.modules import check_defines, run_module
from kerneljudge.numerics.arguments import positional_names
from kerneljudge.runtimes.emulation import Emulator
from kerneljudge.runtimes.runs import NeedsGpu

ENTRY = "run"
_COMPILED = (".cu", ".cpp", ".cc", ".cxx", ".c")
_PACKAGE = "kerneljudge_solution"
_NO_FLAGS = CompileOptions([], [], [])


def load_reference(definition: Definition, emulator: Emulator) -> tuple[ModuleType, Function]:
    module, _ = emulator.wrap(run_module)(definition.reference, f"{definition.name}.py")
    check_defines(module, [ENTRY])
    return module, returning_outputs(getattr(module, ENTRY), definition)


def returning_outputs(function: Function, definition: Definition) -> Function:
    """One output comes bare and several as a tuple, whichever way the function packs them."""
    names, inputs = list(definition.outputs), list(definition.inputs)
    parameters = positional_names(function)
    # Some references take the very same inputs in another order than their definition lists.
    by_name = parameters != inputs and sorted(parameters) == sorted(inputs)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if by_name:
            result = function(**dict(zip(inputs, arguments, strict=True)))
        else:
            result = function(*arguments)
        if isinstance(result, Mapping) and result.keys() >= set(names):
            result = [result[name] for name in names]
        if isinstance(result, list | tuple):
            return result[0] if len(result) == 1 else tuple(result)
        return result

    if by_name:
        named = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in inputs]
        vars(call)["__signature__"] = Signature(named)
    return call


def with_destinations(
    function: Function, definition: Definition, workloads: Sequence[Workload], zeroed: bool
) -> Function:
    """For a solution that takes its outputs after its inputs, and fills them."""
    allocate = torch.zeros if zeroed else torch.empty
    dtypes = [DTYPES[operand.dtype] for operand in definition.outputs.values()]
    known: dict[Any, list[list[int]]] = {}  # so that a timed call only looks its shapes up

    def call(*arguments: Any) -> Any:
        given = [value for value in arguments if isinstance(value, Tensor)]
        key = tuple(tensor.shape for tensor in given)
        if key not in known:
            known[key] = _output_shapes(definition, workloads, arguments)
        device = given[0].device if given else None
        outputs = [
            allocate(shape, dtype=dtype, device=device)
            for shape, dtype in zip(known[key], dtypes, strict=True)
        ]
        function(*arguments, *outputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    return call


def _output_shapes(
    definition: Definition, workloads: Sequence[Workload], arguments: Sequence[Any]
) -> list[list[int]]:
    """An axis that no input shows comes from the workload that these arguments fit."""
    shown = axes.sizes_of(definition, arguments)
    every = (axes.resolved(definition, workload.axes) for workload in workloads)
    fitting = next((sizes for sizes in every if shown.items() <= sizes.items()), shown)
    sizes = axes.resolved(definition, fitting, complete=False)
    return [axes.shape_of(operand, sizes) for operand in definition.outputs.values()]


def is_compiled(source: Source) -> bool:
    return source.entry.endswith(_COMPILED)


def load_solution(
    kernel: Kernel, build: Build | None, changed_lines: Mapping[str, str], folder: Path
) -> Function:
    assert kernel.source is not None and kernel.defines is not None
    files = {n: with_lines_changed(text, changed_lines) for n, text in kernel.source.files.items()}
    source = replace(kernel.source, files=files)
    if is_compiled(source):
        module = _extension(source, (build and build.compile_options) or _NO_FLAGS, folder)
    elif any(re.search(r"(?m)^\s*from\s+\.", text) for text in files.values()):
        module = _package(source, folder)
    else:
        return load_defined(replace(kernel, source=source), folder)
    function: Function | None = getattr(module, kernel.defines, None)
    if not callable(function):
        raise ImportError(f"{source.entry} does not define {kernel.defines}")
    return function


def _package(source: Source, folder: Path) -> ModuleType:
    write_source(source, folder / _PACKAGE)
    add_to_path(folder, folder / _PACKAGE)
    importlib.invalidate_caches()
    parts = Path(source.entry).with_suffix("").parts
    return importlib.import_module(".".join((_PACKAGE, *parts)))


def _extension(source: Source, options: CompileOptions, folder: Path) -> ModuleType:
    """Built as SOL-ExecBench builds it, and among the kernel's builds, so only once."""
    from torch.utils import cpp_extension

    folder = Path(os.environ.get("TORCH_EXTENSIONS_DIR", folder), source.digest[:16])
    if not (folder / "build.ninja").exists():  # ninja would take new copies for changes
        write_source(source, folder)
    cutlass = Path(os.environ.get("CUTLASS_DIR", "/usr/local/cutlass"))
    headers = folder, cutlass / "include", cutlass / "tools/util/include"
    for_gpu = any(name.endswith(".cu") for name in source.files)
    linking = [flag for flag in options.ld_flags if for_gpu or flag != "-lcuda"]
    try:
        module: ModuleType = cpp_extension.load(
            _PACKAGE,
            [str(folder / name) for name in source.files if name.endswith(_COMPILED)],
            extra_cflags=options.cflags,
            extra_cuda_cflags=_with_architecture(options.cuda_cflags) if for_gpu else [],
            # A container often has the driver's library only under its numbered name.
            extra_ldflags=[*linking, f"-L{cpp_extension.CUDA_HOME}/lib64/stubs"],
            extra_include_paths=[str(path) for path in headers],
            build_directory=str(folder),
        )
    except RuntimeError as error:
        if not cutlass.is_dir() and re.search(r"(cutlass|cute)/\S+: No such file", str(error)):
            raise NeedsGpu("it needs CUTLASS. Set CUTLASS_DIR to a checkout of it") from None
        raise
    return module


def _with_architecture(flags: list[str]) -> list[str]:
    """From Hopper on, a GPU's own matrix instructions need the target with an `a`."""
    major, minor = torch.cuda.get_device_capability()
    if major < 9 or any("-gencode" in flag or "-arch" in flag for flag in flags):
        return flags
    return [f"-gencode=arch=compute_{major}{minor}a,code=sm_{major}{minor}a", *flags]
