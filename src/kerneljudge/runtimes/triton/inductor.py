"""The launches of code that Inductor generated, which compiles and tunes by its own means."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

from kerneljudge.runtimes.patching import once_imported, patched
from kerneljudge.runtimes.runs import current_run


@contextmanager
def inductors_launches() -> Iterator[None]:
    """They become plain launches, with each of Inductor's configurations in turn."""
    with (
        once_imported("torch._inductor.async_compile", _uncompiled),
        once_imported("torch._inductor.runtime.triton_helpers", _without_driver),
        once_imported("torch._inductor.runtime.triton_heuristics", _untuned),
    ):
        yield


def _uncompiled(module: ModuleType) -> AbstractContextManager[None]:
    def load(compiler: Any, name: str, source: str, device_str: str = "cuda") -> Any:
        return getattr(import_module("torch._inductor.codecache").PyCodeCache.load(source), name)

    return patched(module.AsyncCompile, triton=load)


def _without_driver(module: ModuleType) -> AbstractContextManager[None]:
    return patched(module, set_driver_to_gpu=lambda: None)


def _untuned(module: ModuleType) -> AbstractContextManager[None]:
    original = module.CachingAutotuner.run

    def launch(tuner: Any, *args: Any, stream: Any, **kwargs: Any) -> Any:
        if (run := current_run.get()) is None:
            return original(tuner, *args, stream=stream, **kwargs)
        run.configurations = max(run.configurations, len(tuner.configs))
        config = tuner.configs[run.configuration % len(tuner.configs)]
        run.chosen[tuner.fn.__name__] = str(config)
        args, grid = tuner._interpret_args_grid(args, config)
        return tuner.fn[grid](*args, **kwargs, **config.all_kwargs())

    return patched(module.CachingAutotuner, run=launch)
