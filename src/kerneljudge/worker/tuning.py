"""On a GPU, Triton compiles and tunes within a kernel's calls. That is not the kernel's time."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from types import ModuleType
from typing import Any

from kerneljudge.runtimes.patching import once_imported, patched

_BRIEF_MILLISECONDS = 1  # Triton's own are 25 to warm up and 100 to measure, a configuration


class Tuning:
    """`report` gets the seconds of each compilation and each trial of a configuration.

    While `brief`, trials are short: a case needs some configuration, and not the best one.
    """

    def __init__(self, report: Callable[[float], None]) -> None:
        self.brief = False
        self._report, self._depth = report, 0

    def install(self) -> ExitStack:
        """Until the result is closed. Triton is patched only if a kernel imports it."""
        patches = ExitStack()
        patches.enter_context(once_imported("triton.runtime.jit", self._on_compiler))
        patches.enter_context(once_imported("triton.runtime.autotuner", self._on_tuner))
        patches.enter_context(once_imported("triton", _refusing_misfits_early))
        return patches

    @contextmanager
    def _on_compiler(self, module: ModuleType) -> Iterator[None]:
        original = module.JITFunction._do_compile

        def compile_reported(*args: Any, **kwargs: Any) -> Any:
            with self._reported():
                return original(*args, **kwargs)

        with patched(module.JITFunction, _do_compile=compile_reported):
            yield

    @contextmanager
    def _on_tuner(self, module: ModuleType) -> Iterator[None]:
        original = module.Autotuner._bench

        def bench_reported(tuner: Any, *args: Any, **kwargs: Any) -> Any:
            with self._reported(), ExitStack() as shortening:
                # A choice that goes to disk would be the timed one too.
                if self.brief and not tuner.cache_results:
                    shortening.enter_context(patched(tuner, do_bench=_brief_benchmarker()))
                return original(tuner, *args, **kwargs)

        with patched(module.Autotuner, _bench=bench_reported):
            yield

    @contextmanager
    def _reported(self) -> Iterator[None]:
        start = time.perf_counter()
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            if not self._depth:  # a trial compiles too
                self._report(time.perf_counter() - start)


def _refusing_misfits_early(triton: ModuleType) -> AbstractContextManager[None]:
    """Triton learns at the launch that a kernel does not fit, and may first compile for minutes."""
    backend = triton.backends.backends["nvidia"].compiler
    original = backend.make_llir

    def make_llir(self: Any, module: Any, metadata: dict[str, Any], *args: Any) -> Any:
        from kerneljudge.runtimes.triton.builds import allocate, check_fit

        build = allocate(module, lambda copy: original(self, copy, dict(metadata), *args))
        device = triton.runtime.driver.active.get_current_device()
        check_fit(build, triton.compiler.compiler.max_shared_mem(device), "this GPU")
        return original(self, module, metadata, *args)

    return patched(backend, make_llir=make_llir)


def _brief_benchmarker() -> Callable[..., Any]:
    from triton.testing import do_bench

    return partial(do_bench, warmup=_BRIEF_MILLISECONDS, rep=_BRIEF_MILLISECONDS)
