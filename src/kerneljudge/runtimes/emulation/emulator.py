"""Calling a function, under emulation if it was written for a GPU."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.tensors import tensors
from kerneljudge.runtimes.emulation.cuda import cuda_means_cpu, unbuilt
from kerneljudge.runtimes.emulation.detection import (
    is_gpu_source,
    may_want_cuda,
    missing_gpu,
    reaches_triton,
)
from kerneljudge.runtimes.runs import WORK_LIMIT, NeedsGpu, Run, current_run
from kerneljudge.runtimes.triton.hooks import interpreted_launches


class Emulator:
    """Runs the calls of one candidate, or of one reference.

    Code that leads to Triton, or whose `source` is for a GPU, runs where CUDA means the CPU. Any
    other runs as it is, and only if it fails for want of CUDA is it run again that way.
    """

    def __init__(self, source: str = "", work_limit: int = WORK_LIMIT) -> None:
        self.work_limit = work_limit
        self.configuration = 0
        self.last = Run()
        self.emulated = False  # some call took the CPU for a GPU, so its time means nothing
        self.interpreted = False  # some call launched a Triton kernel
        self._for_gpu = is_gpu_source(source)
        self._unbuilt: str | None = None

    def wrap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function that may also raise `NeedsGpu`, `TooLarge` or `KernelFault`."""
        self._for_gpu = self._for_gpu or reaches_triton(function)

        def emulated(*args: Any, **kwargs: Any) -> Any:
            return self._call(function, args, kwargs)

        return emulated

    def configurations(self) -> Iterator[int]:
        """Selects each autotune configuration in turn. Make the same call once for each."""
        count, self.configuration = 1, 0
        try:
            while self.configuration < count:
                yield self.configuration
                count = max(count, self.last.configurations)
                self.configuration += 1
        finally:
            self.configuration = 0

    def _call(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        inputs = tensors((args, kwargs))
        if any(tensor.is_cuda for tensor in inputs):
            self.last = Run()
            return function(*args, **kwargs)
        if not self._for_gpu:
            rng, versions = torch.get_rng_state(), _versions(inputs)
            try:
                with self._running(inputs):
                    return function(*args, **kwargs)
            except Exception as error:
                untouched = _versions(inputs) == versions and not self.last.launches
                if not (untouched and may_want_cuda(error)):
                    raise
            torch.set_rng_state(rng)
            return self._retry(function, args, kwargs)
        with self._running(inputs):
            return function(*args, **kwargs)

    def _retry(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        self._for_gpu, emulated = True, self.emulated
        try:
            return self._call(function, args, kwargs)
        except Exception:
            if not self.last.launches and not self.last.stopped:  # CUDA was not what it lacked
                self._for_gpu, self.emulated = False, emulated
            raise

    @contextmanager
    def _running(self, inputs: list[Tensor]) -> Iterator[None]:
        run = self.last = Run(self.configuration, self.work_limit, inputs)
        try:
            with ExitStack() as stack:
                if self._for_gpu:
                    stack.enter_context(cuda_means_cpu(run))
                elif triton := sys.modules.get("triton"):
                    stack.callback(current_run.reset, current_run.set(run))
                    stack.enter_context(interpreted_launches(triton))
                yield
        except Exception as error:
            run.stopped = run.stopped or self._needs_gpu(error)
            if run.stopped is None or run.stopped is error:
                raise
        finally:
            self._unbuilt = self._unbuilt or run.unbuilt
            self.interpreted = self.interpreted or run.launches > 0
            self.emulated = self.emulated or self.interpreted or run.used_cuda
        if run.stopped:
            raise run.stopped

    def _needs_gpu(self, error: Exception) -> NeedsGpu | None:
        if extension := self._unbuilt or self.last.unbuilt:
            return unbuilt(extension)  # such as an operator that it would have registered
        lacking = missing_gpu(error)
        if lacking and (self._for_gpu or isinstance(error, ModuleNotFoundError)):
            return NeedsGpu(f"it needs a GPU: {lacking}")
        return None


def _versions(inputs: list[Tensor]) -> list[int]:
    return [tensor._version for tensor in inputs if not tensor.is_inference()]
