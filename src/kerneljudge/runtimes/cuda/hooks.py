"""What becomes of a build of CUDA C++: by `load_inline` or `load`, or by a call of nvcc."""

import ctypes
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from traceback import walk_stack
from types import FrameType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor

from kerneljudge.runtimes.cuda import commands, pointers, runtime
from kerneljudge.runtimes.cuda.extensions import Extension
from kerneljudge.runtimes.cuda.interception import intercepted_builds
from kerneljudge.runtimes.patching import patched
from kerneljudge.runtimes.runs import NeedsGpu, Run, current_run

_LIBRARIES = ("torch", "kerneljudge", "subprocess", "contextlib")
_open = ctypes.CDLL.__init__


@dataclass
class _Loaded:
    """What this process has built, whose tensors no wrapper sees."""

    operators: bool = False  # which are called through `torch.ops`
    library: bool = False  # which is called through ctypes


_loaded = _Loaded()


@contextmanager
def cuda_builds() -> Iterator[None]:
    """Goes round each emulated call, for the sake of any CUDA C++ in it."""
    runtime.state.last_error = 0
    with ExitStack() as stack:
        stack.enter_context(intercepted_builds())
        stack.enter_context(patched(ctypes.CDLL, __init__=_open_library))
        stack.enter_context(pointers.holding_tensors())
        if _loaded.library:
            stack.enter_context(patched(Tensor, data_ptr=pointers.address_of))
        if _loaded.operators:
            stack.enter_context(pointers.NotingTensors())
        yield


def _open_library(library: ctypes.CDLL, name: Any, *args: Any, **kwargs: Any) -> None:
    """One with NVIDIA's own runtime in it would find no driver, and launch nothing in silence."""
    run, file = current_run.get(), Path(os.fsdecode(name or ""))
    if run and file.is_file() and not file.absolute().is_relative_to(sys.prefix):
        contents = file.read_bytes()
        if b".nv_fatbin" in contents and runtime.__name__.encode() not in contents:
            run.stop(NeedsGpu(f"it needs a GPU: {file.name} was built for a real one"))
    _open(library, name, *args, **kwargs)


def unbuilt(reason: str) -> NeedsGpu:
    return NeedsGpu(reason)


def _emulated_run() -> Run | None:
    """A build is emulated inside an emulated call. So is one that could never run otherwise, in
    a file that has imported kerneljudge or that such a file imports."""
    if run := current_run.get():
        return run
    names = (value for frame in _users_frames() for value in list(frame.f_globals.values()))
    wanted = any(map(_is_kerneljudges, names)) and not torch.cuda.is_available()
    return Run() if wanted else None


def _is_kerneljudges(value: object) -> bool:
    if type(value) is FunctionType:
        return str(value.__module__).startswith("kerneljudge.")
    return value is sys.modules["kerneljudge"]


def _users_frames() -> Iterator[FrameType]:
    for frame, _ in walk_stack(sys._getframe()):
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES:
            yield frame


def build_extension(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """In place of `cpp_extension._jit_compile`."""
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    sources = [given["sources"]] if isinstance(given["sources"], str) else given["sources"]
    files = [Path(source).absolute() for source in sources]
    has_cuda = given["with_cuda"] or any(file.suffix in (".cu", ".cuh") for file in files)
    run = _emulated_run() if has_cuda else None
    if run is None:
        return original(*args, **kwargs)
    host, device, link, paths = (
        [str(flag) for flag in given[f"extra_{kind}"] or ()]
        for kind in ("cflags", "cuda_cflags", "ldflags", "include_paths")
    )
    if not any("arch" in flag for flag in device):  # as PyTorch has it
        listed = re.findall(r"(\d+)\.(\d[af]?)", os.environ.get("TORCH_CUDA_ARCH_LIST", ""))
        device += [f"-arch=sm_{major}{minor}" for major, minor in listed]
    extension = Extension(given["name"], files, host, device, link, paths, run.target.name)
    return _load(extension, given["is_python_module"], run)


def _load(extension: Extension, is_python_module: bool, run: Run) -> ModuleType | None:
    run.used_cuda, earlier = True, len(runtime.state.binaries)
    try:
        with run.interpreting():
            module = extension.load(is_python_module)
    except NeedsGpu as reason:  # the file still loads, for it may hold the reference too
        run.unbuilt = str(reason)
        return _Unbuilt(run.unbuilt)
    holder = next((Path(frame.f_code.co_filename) for frame in _users_frames()), None)
    for binary in runtime.state.binaries[earlier:]:
        binary.texts = {path.name: text for path, text in extension.texts.items()}
        binary.holder = holder
    _loaded.operators |= any("TORCH_LIBRARY" in text for text in extension.texts.values())
    if module is not None:
        functions = {n: f for n, f in vars(module).items() if isinstance(f, FunctionType)}
        vars(module).update({name: _raising_findings(f) for name, f in functions.items()})
        vars(module)["__kerneljudge_cuda__"] = True
    return module


def _raising_findings(function: Callable[..., Any]) -> Callable[..., Any]:
    """They cannot pass through the C++ that launched the kernel."""

    @wraps(function)
    def raising(*args: Any, **kwargs: Any) -> Any:
        run = current_run.get() or Run(work_limit=sys.maxsize)
        token = current_run.set(run)
        try:
            return function(*args, **kwargs)
        finally:
            current_run.reset(token)
            if run.stopped:
                raise run.stopped

    vars(raising)["__kerneljudge_cuda__"] = True
    return raising


class _Unbuilt(ModuleType):
    """Its name is the reason."""

    __kerneljudge_cuda__ = True

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)

        def function(*args: Any, **kwargs: Any) -> None:
            (current_run.get() or Run()).stop(unbuilt(self.__name__))

        return function


def rewrite_command(command: Any, folder: str | None) -> Any:
    """For one that runs nvcc or links its runtime, as words or as a shell's line."""
    run, place = _emulated_run(), Path(folder or ".")
    if run is None:
        return command
    run.used_cuda = _loaded.library = True
    try:
        if isinstance(command, list | tuple):
            return commands.for_emulation(list(map(os.fsdecode, command)), place, run.target.name)
        if line := commands.line_for_emulation(os.fsdecode(command), place, run.target.name):
            return line
        raise NeedsGpu("it needs a GPU: it runs nvcc in a shell's script, which cannot be emulated")
    except NeedsGpu as reason:
        run.stop(reason)
