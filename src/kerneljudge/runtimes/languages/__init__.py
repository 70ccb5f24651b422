"""Numba, CuPy and TileLang. Their own compilers make PTX, which the executor runs.

Each module has a function `emulated`, which takes over its package for one call. What it leaves
alone fails inside the package for want of a device, and the kernel is then `untested`.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from types import ModuleType

from kerneljudge.runtimes.patching import once_imported
from kerneljudge.runtimes.runs import current_target

# The package that each module here takes over.
EMULATED = {
    f"{__name__}.cupy": "cupy",
    f"{__name__}.numba": "numba.cuda",
    f"{__name__}.tilelang": "tilelang",
}


@contextmanager
def other_languages() -> Iterator[None]:
    with ExitStack() as stack:
        for module, package in EMULATED.items():
            stack.enter_context(once_imported(package, partial(_taken_over, module)))
        yield


def _taken_over(module: str, package: ModuleType) -> ExitStack:
    patches = ExitStack()
    with suppress(ImportError, AttributeError):  # a release with other internals
        if not current_target().is_amd:
            patches.enter_context(import_module(module).emulated())
    return patches
