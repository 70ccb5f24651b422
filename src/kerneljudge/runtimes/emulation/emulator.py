"""Calling a function, under emulation if it was written for a GPU."""

import sys
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor

from kerneljudge.core.records import EMULATED, INTERPRETED
from kerneljudge.numerics.tensors import tensors
from kerneljudge.runtimes.cuda.hooks import unbuilt
from kerneljudge.runtimes.emulation.branches import function_asks, refuses_gpu, source_asks
from kerneljudge.runtimes.emulation.cuda import cuda_means_cpu
from kerneljudge.runtimes.emulation.detection import (
    is_gpu_source,
    may_want_cuda,
    missing_gpu,
    other_language,
    raised_in_other_language,
    reaches_gpu_code,
)
from kerneljudge.runtimes.gpu import DEFAULT_TARGET, TARGETS
from kerneljudge.runtimes.reach import Reach
from kerneljudge.runtimes.runs import WORK_LIMIT, NeedsGpu, Run, current_run
from kerneljudge.runtimes.triton.hooks import interpreted_launches


class Emulator:
    """Runs the calls of one candidate, or of one reference.

    Code that leads to Triton, or whose `source` is for a GPU, runs where CUDA means the CPU. Any
    other runs as it is, and only if it fails for want of CUDA is it run again that way. If it asks
    where it runs, its CUDA branch is one more of its `configurations`. On any other `device` than
    the CPU, nothing is emulated.
    """

    def __init__(
        self,
        source: str = "",
        device: str = "cpu",
        work_limit: int = WORK_LIMIT,
        target: str = DEFAULT_TARGET,
    ) -> None:
        self._device, self._target = device, TARGETS[target]
        self.work_limit = work_limit
        self.configuration = 0
        self.builds = True  # the next case's kernels are compiled for the target; at first they are
        self._in_case = False
        self._language = other_language(source)
        self._resources: dict[str, str] = {}
        self.interpreting: Callable[[], AbstractContextManager[None]] = nullcontext
        self.last, self.reach = Run(), Reach()
        self.for_gpu = is_gpu_source(source)
        self.emulated = False  # some call took the CPU for a GPU, so its time means nothing
        self.interpreted = False  # some call launched a Triton kernel
        self._portable = False  # it launches Triton only when told the truth about its tensors
        self._asks = device == "cpu" and source_asks(source)  # it may have a CUDA branch
        self._in_cuda_branch = self._judged_cuda_branch = self._refuses_gpu = False
        self._unbuilt: str | None = None
        self._most_configurations = 1
        self._shared_writes: set[str] = set()

    @property
    def labels(self) -> list[str]:
        if self.interpreted:
            return [INTERPRETED]
        return [EMULATED] if self.emulated else []

    @property
    def notes(self) -> list[str]:
        notes = [
            f"Several programs store to one address at {line}, without an atomic. They all "
            "stored the same value, so their order did not matter."
            for line in sorted(self._shared_writes)
        ]
        if self._most_configurations > 1:
            notes.append(
                f"Judged with each of {self._most_configurations} autotune configurations."
            )
        notes += [
            f"On {self._target.name}, {kernel} takes {resources}."
            for kernel, resources in self._resources.items()
        ]
        if self._judged_cuda_branch and not self.for_gpu:
            notes.append("It asks where it runs, so its CPU and CUDA branches were both judged.")
        return notes

    def wrap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function that may also raise `NeedsGpu`, `TooLarge` or `KernelFault`."""
        if self._device != "cpu":
            return function
        self.for_gpu = self.for_gpu or reaches_gpu_code(function)
        self._asks = self._asks or (not self.for_gpu and function_asks(function))
        plain = False  # it has run as it is, so from now on it pays for nothing

        def emulated(*args: Any, **kwargs: Any) -> Any:
            nonlocal plain
            if self._in_cuda_branch and not self.for_gpu:
                return self._cuda_branch(
                    partial(function, *args, **kwargs), tensors((args, kwargs))
                )
            if not plain or self.for_gpu:
                result = self._call(partial(function, *args, **kwargs), tensors((args, kwargs)))
                plain = not self.for_gpu
                return result
            if self.last.cuda_branch:
                self.last = Run()
            try:
                return function(*args, **kwargs)
            except Exception as error:
                if not may_want_cuda(error):
                    raise
            return self._retry_on_gpu(partial(function, *args, **kwargs), tensors((args, kwargs)))

        # For those who read its signature, or restore its module's buffers.
        vars(emulated).update(
            __wrapped__=function.forward if isinstance(function, torch.nn.Module) else function,
            __self__=getattr(function, "__self__", function),
        )
        return emulated

    @property
    def has_more(self) -> bool:
        """Whether the last call met a configuration that is still to be tried."""
        return self.configuration + 1 < self.last.configurations or self._owes_cuda_branch

    @property
    def _owes_cuda_branch(self) -> bool:
        settled = self.for_gpu or self._refuses_gpu or self._in_cuda_branch
        return self._asks and not settled and not torch.cuda.is_available()

    def configurations(self) -> Generator[int, None, None]:
        """Selects each configuration in turn. Make the same call once for each."""
        self._in_case = True
        try:
            for number in count():
                yield number
                if not self.has_more:
                    return
                if self._owes_cuda_branch:
                    self._in_cuda_branch = True
                else:
                    self.configuration += 1
        finally:
            self.configuration, self._in_cuda_branch, self._in_case = 0, False, False
            self.builds = self.builds and not self.interpreted

    def _cuda_branch(self, call: Callable[[], Any], inputs: list[Tensor]) -> Any:
        """Code that also runs as it is keeps its timing, so this does not count as `emulated`."""
        emulated, versions = self.emulated, _versions(inputs)
        try:
            result = self._run(call, inputs, pretending=True)
        except Exception as error:
            untouched = _versions(inputs) == versions and not self.last.stopped
            if self._judged_cuda_branch or not untouched or not refuses_gpu(error):
                raise
            self._refuses_gpu, self.last = True, Run()
            return call()
        finally:
            self.emulated = emulated or self.interpreted
        self._judged_cuda_branch = self._judged_cuda_branch or self.last.used_cuda
        return result

    def _call(self, call: Callable[[], Any], inputs: list[Tensor]) -> Any:
        if any(tensor.is_cuda for tensor in inputs):
            self.last = Run()
            return call()
        if self.interpreted:
            return self._run(call, inputs, pretending=not self._portable)
        rng, versions, pretending = torch.get_rng_state(), _versions(inputs), self.for_gpu
        try:
            return self._run(call, inputs, pretending)
        except Exception as error:
            if self.last.stopped or self.last.launches or _versions(inputs) != versions:
                raise
            torch.set_rng_state(rng)
            if pretending:
                return self._retry_on_cpu(call, inputs, error)
            if not may_want_cuda(error):
                raise
        return self._retry_on_gpu(call, inputs)

    def _retry_on_gpu(self, call: Callable[[], Any], inputs: list[Tensor]) -> Any:
        self.for_gpu, emulated = True, self.emulated
        try:
            return self._run(call, inputs, pretending=True)
        except Exception:
            if not self.last.launches and not self.last.stopped:  # CUDA was not what it lacked
                self.for_gpu, self.emulated = False, emulated
            raise

    def _retry_on_cpu(self, call: Callable[[], Any], inputs: list[Tensor], error: Exception) -> Any:
        """For Triton code that chose the CPU as it was imported, and holds its tensors to that.

        Without a launch it has only found its fallback, so the first error stands.
        """
        if not self.last.used_cuda or self.last.on_host or "triton" not in sys.modules:
            raise error
        try:
            result = self._run(call, inputs, pretending=False)
        except Exception:
            if not self.last.launches:
                raise error from None
            raise
        finally:
            self._portable = self.last.launches > 0
        if not self._portable:
            raise error
        return result

    def _run(self, call: Callable[[], Any], inputs: list[Tensor], pretending: bool) -> Any:
        run = current_run.get()  # a model's, if this is one of its kernels
        if run is None or not run.judged:
            run = Run(self.configuration, self.work_limit, inputs, judged=True, reach=self.reach)
            run.interpreting, run.cuda_branch = self.interpreting, self._in_cuda_branch
            run.target, run.builds = self._target, self.builds and self._in_case
        self.last = run
        try:
            with ExitStack() as stack:
                stack.callback(current_run.reset, current_run.set(run))
                if pretending:
                    stack.enter_context(cuda_means_cpu(run))
                elif triton := sys.modules.get("triton"):
                    stack.enter_context(interpreted_launches(triton))
                result = call()
            run.stopped = run.stopped or next(iter(run.misfits.values()), None)
            if self._in_case and self._language and not (run.launches or self.interpreted):
                run.stopped = run.stopped or NeedsGpu(
                    f"it needs a GPU: it imports {self._language}, and launched no kernel here"
                )
        except Exception as error:
            run.stopped = run.stopped or self._needs_gpu(error, pretending)
            if run.stopped is None or run.stopped is error:
                raise
        finally:
            self._remember(run)
        if run.stopped:
            raise run.stopped
        return result

    def _remember(self, run: Run) -> None:
        self._unbuilt = self._unbuilt or run.unbuilt
        self._resources = run.resources | self._resources
        self._shared_writes |= run.shared_writes
        self._most_configurations = max(self._most_configurations, run.configuration + 1)
        self.interpreted = self.interpreted or run.launches > 0
        self.for_gpu = self.for_gpu or self.interpreted
        self.emulated = self.emulated or self.interpreted or run.used_cuda

    def _needs_gpu(self, error: Exception, pretending: bool) -> NeedsGpu | None:
        if extension := self._unbuilt or self.last.unbuilt:
            return unbuilt(extension)  # such as an operator that it would have registered
        if isinstance(error, ImportError) and str(error.name).partition(".")[0] == self._language:
            return NeedsGpu(f"it needs {self._language}, which could not be imported")
        if pretending and (language := raised_in_other_language(error)):
            why = str(error).strip().partition("\n")[0][:200]
            return NeedsGpu(f"it needs a GPU: this use of {language} cannot be emulated ({why})")
        lacking = missing_gpu(error)
        if lacking and (
            self.for_gpu or self._in_cuda_branch or isinstance(error, ModuleNotFoundError)
        ):
            return NeedsGpu(f"it needs a GPU: {lacking}")
        return None


def _versions(inputs: list[Tensor]) -> list[int]:
    return [tensor._version for tensor in inputs if not tensor.is_inference()]
