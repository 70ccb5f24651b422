"""Catching builds of CUDA C++ as they start. It imports nothing heavy until one does.

The hooks stay for the life of the process, since a kernel's module builds as it is imported,
before `check` is called. `hooks.py` decides which builds are emulated.
"""

import os
import re
import subprocess
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cache, wraps
from importlib import import_module
from types import ModuleType
from typing import Any

from kerneljudge.runtimes.patching import once_imported, patched

_BUILDS_CUDA = re.compile(r"(^|[\s;&|])(\S*/)?nvcc\s| -lcudart")
_for_good = ExitStack()


@cache
def intercept_builds() -> None:
    start, system = subprocess.Popen.__init__, os.system

    @wraps(start)
    def start_process(self: Any, args: Any, *rest: Any, **kwargs: Any) -> None:
        if not getattr(self, "is_own_tool", False):
            args = _rewritten(args, kwargs.get("cwd"))
        start(self, args, *rest, **kwargs)

    @wraps(system)
    def run_line(command: Any) -> int:
        return system(_rewritten(command, None))

    _for_good.enter_context(once_imported("torch.utils.cpp_extension", _in_extensions))
    _for_good.enter_context(patched(subprocess.Popen, __init__=start_process))
    _for_good.enter_context(patched(os, system=run_line))


def _hooks() -> ModuleType:
    return import_module("kerneljudge.runtimes.cuda.hooks")


def _in_extensions(module: ModuleType) -> AbstractContextManager[None]:
    original: Callable[..., Any] = module._jit_compile

    @wraps(original)
    def build(*args: Any, **kwargs: Any) -> Any:
        return _hooks().build_extension(original, *args, **kwargs)

    return patched(module, _jit_compile=build)


def _rewritten(command: Any, folder: Any) -> Any:
    words = command if isinstance(command, list | tuple) else [command]
    if not _BUILDS_CUDA.search(" ".join(map(str, words))):
        return command
    return _hooks().rewrite_command(command, folder)
