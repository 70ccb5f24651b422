"""Catching builds of CUDA C++ as they start. It imports nothing heavy until one does.

`hooks.py` decides which builds are emulated. The others go on untouched.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial, wraps
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from kerneljudge.runtimes.patching import once_imported, patched

_BUILDS_CUDA = re.compile(r"(^|[\s;&|])(\S*/)?nvcc\s| -lcudart")
_for_good = ExitStack()


def find_nvcc() -> str | None:
    """On the PATH, or else in NVIDIA's wheels."""
    return shutil.which("nvcc") or max(files_of("nvidia", "cu*/bin/nvcc"), default=None)


def files_of(package: str, pattern: str) -> list[str]:
    spec = find_spec(package)
    folders = spec.submodule_search_locations if spec else None
    return [str(file) for folder in folders or () for file in Path(folder).glob(pattern)]


def intercept_early_builds() -> None:
    """Catch, for the life of the process, those that a module makes as it is imported.

    With a GPU none of them is emulated, and without nvcc no command builds one.
    """
    if not _has_gpu():
        _for_good.enter_context(_intercepted_extensions())
        if find_nvcc():
            _for_good.enter_context(_intercepted_commands())


def _has_gpu() -> bool:
    """Asking PyTorch would import it, and start the driver."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    driven = Path("/dev/nvidiactl").exists() and not hidden
    return driven and bool(files_of("torch", "lib/libtorch_cuda.so"))


@contextmanager
def intercepted_builds() -> Iterator[None]:
    with _intercepted_extensions(), _intercepted_commands():
        yield


def _intercepted_extensions() -> AbstractContextManager[None]:
    wrap = partial(_wrapped, name="_jit_compile", wrapper=_build_extension)
    return once_imported("torch.utils.cpp_extension", wrap)


@contextmanager
def _intercepted_commands() -> Iterator[None]:
    with _wrapped(subprocess.Popen, "__init__", _start_process), _wrapped(os, "system", _run_line):
        yield


@contextmanager
def _wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Only once, however these nest: a command must not be rewritten twice."""
    original = getattr(owner, name)
    if hasattr(original, "intercepts_builds"):
        yield
        return

    @wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    vars(wrapped)["intercepts_builds"] = True
    with patched(owner, **{name: wrapped}):
        yield


def _build_extension(*args: Any, **kwargs: Any) -> Any:
    return _hooks().build_extension(*args, **kwargs)


def _start_process(start: Any, self: Any, args: Any, *rest: Any, **kwargs: Any) -> None:
    if not getattr(self, "is_own_tool", False):
        args = _rewritten(args, kwargs.get("cwd"))
    start(self, args, *rest, **kwargs)


def _run_line(system: Callable[[Any], int], command: Any) -> int:
    return system(_rewritten(command, None))


def _rewritten(command: Any, folder: Any) -> Any:
    words = command if isinstance(command, list | tuple) else [command]
    if not _BUILDS_CUDA.search(" ".join(map(str, words))):
        return command
    return _hooks().rewrite_command(command, folder)


def _hooks() -> ModuleType:
    return import_module("kerneljudge.runtimes.cuda.hooks")
