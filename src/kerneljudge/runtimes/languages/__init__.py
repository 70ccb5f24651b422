"""Numba, CuPy and TileLang. Their own compilers make PTX, which the executor runs.

Each module has a function `emulated`, which takes over its package for one call. What it leaves
alone fails inside the package for want of a device, and the kernel is then `untested`.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from types import ModuleType

from kerneljudge.runtimes.patching import once_imported
from kerneljudge.runtimes.runs import current_target

EMULATED = ("cupy", "numba.cuda", "tilelang")


@contextmanager
def other_languages() -> Iterator[None]:
    with ExitStack() as stack:
        for name in EMULATED:
            stack.enter_context(once_imported(name, _taken_over))
        yield


@contextmanager
def _taken_over(package: ModuleType) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(ImportError, AttributeError):  # a release with other internals
            if not current_target().is_amd:
                module = import_module(f"{__name__}.{package.__name__.partition('.')[0]}")
                stack.enter_context(module.emulated())
        yield
