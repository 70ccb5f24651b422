"""Where emulated code builds CUDA C++."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

from kerneljudge.runtimes.patching import once_imported, patched
from kerneljudge.runtimes.runs import NeedsGpu, Run, current_run


def cuda_builds() -> AbstractContextManager[None]:
    return once_imported("torch.utils.cpp_extension", _without_nvcc)


def _without_nvcc(extension: ModuleType) -> AbstractContextManager[None]:
    """A file that builds CUDA C++ still loads, for it may hold the reference too."""
    build = extension._jit_compile

    def build_unless_cuda(name: str, sources: Any, *args: Any, **kwargs: Any) -> Any:
        files = [sources] if isinstance(sources, str) else sources
        run = current_run.get()
        if run is None or not any(str(file).endswith((".cu", ".cuh")) for file in files):
            return build(name, sources, *args, **kwargs)
        run.used_cuda, run.unbuilt = True, name
        return _Unbuilt(name)

    return patched(extension, _jit_compile=build_unless_cuda)


def unbuilt(name: str) -> NeedsGpu:
    return NeedsGpu(f"it needs a GPU: {name} is CUDA C++, which cannot be emulated")


class _Unbuilt(ModuleType):
    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)

        def function(*args: Any, **kwargs: Any) -> None:
            (current_run.get() or Run()).stop(unbuilt(self.__name__))

        return function
