"""A launch: compiling a kernel, refusing what a GPU would, and running it."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from triton.runtime import _allocation

from kerneljudge.runtimes.memory.buffers import Buffers, tag_of
from kerneljudge.runtimes.ptx.findings import DeviceAssertion
from kerneljudge.runtimes.reach import LARGEST_GRID
from kerneljudge.runtimes.runs import (
    KernelFault,
    NeedsGpu,
    Refusal,
    Run,
    TooLarge,
    Unsupported,
    current_run,
)
from kerneljudge.runtimes.triton.arguments import parameters
from kerneljudge.runtimes.triton.builds import MISFITS, Depth, launchable
from kerneljudge.runtimes.triton.frontend import Variant, interpreter_faults, specialise
from kerneljudge.runtimes.triton.ir import Value, entry
from kerneljudge.runtimes.triton.kernel import Kernel
from kerneljudge.runtimes.triton.lowered import run_lowered
from kerneljudge.runtimes.triton.machine import Machine
from kerneljudge.runtimes.triton.promises import Promises
from kerneljudge.runtimes.triton.reach import see_launch

_DESCRIPTOR_BYTES = 128


class CompiledKernel:
    """What a launch returns, with as much of Triton's own as kernels' wrappers use."""

    n_regs, n_spills, n_max_threads = 64, 0, 1024

    def __init__(self, variant: Variant) -> None:
        self._variant, self.name = variant, variant.name
        self.metadata = SimpleNamespace(name=variant.name, shared=1024)

    def _init_handles(self) -> None:
        pass

    def __getitem__(self, grid: Sequence[int]) -> Callable[..., None]:
        def launch(*args: Any, stream: object = None) -> None:
            arguments = dict(zip(self._variant.signature, args, strict=True))
            run = current_run.get() or Run()
            with run.interpreting(), _stopping(run, self.name):
                _execute(self._variant, grid, arguments, run)

        return launch


def launch(
    function: Any, run: Run, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> CompiledKernel:
    """In place of `JITFunction.run`."""
    grid, warmup = kwargs.pop("grid"), kwargs.pop("warmup")
    for hook in function.pre_run_hooks:
        hook(*args, **kwargs)
    run.launches += 1
    with _stopping(run, function.fn.__name__):
        variant, arguments = specialise(function, run.target, args, kwargs)
        variant.kernel()
        if not warmup:
            _execute(variant, grid(arguments) if callable(grid) else grid, arguments, run)
    return CompiledKernel(variant)


@contextmanager
def _stopping(run: Run, name: str) -> Iterator[None]:
    """A launch's failure stands, though the candidate may catch it and carry on another way."""
    try:
        yield
    except Unsupported as what:
        run.stop(NeedsGpu(f"it needs a GPU: {name} has {what}, which cannot be emulated"))
    except Refusal:
        raise
    except MISFITS as misfit:
        run.misfits[name] = misfit
        raise
    except Exception as reason:  # noqa: BLE001
        run.stop(reason)
    run.misfits.pop(name, None)  # as after a tuner has tried smaller tiles


def _check_build(variant: Variant, run: Run) -> None:
    """Of the other configurations, it is enough to know whether they fit."""
    if not run.builds and not variant.family.misfit:
        return
    depth = Depth.BINARY if run.builds and run.configuration == 0 else Depth.ALLOCATION
    try:
        build = launchable(variant, depth)
    except MISFITS:
        variant.family.misfit = True
        raise
    if depth == Depth.BINARY:
        run.resources.setdefault(variant.name, str(build))


def _execute(variant: Variant, grid: Sequence[int], arguments: dict[str, Any], run: Run) -> None:
    run.ran_triton = True
    _check_build(variant, run)
    x, y, z, *_ = (*map(operator.index, grid), 1, 1)
    kernel, sizes = variant.kernel(), (x, y, z)
    if not run.target.is_amd and any(map(operator.gt, sizes, LARGEST_GRID)):
        raise RuntimeError(f"the grid {sizes} is larger than CUDA's largest, {LARGEST_GRID}")
    if min(sizes) <= 0:
        return
    if kernel and kernel.makes_descriptors:  # Triton raises if the user has set no allocator
        _allocation._allocator.get()(_DESCRIPTOR_BYTES, _DESCRIPTOR_BYTES, 0)
    # Reading a tensor's layout is no operation of the kernel's, for a mode to see.
    with torch._C.DisableTorchFunction(), np.errstate(all="ignore"):
        buffers = Buffers(run.inputs)
        values = parameters(variant, arguments, buffers, run)
        with interpreter_faults(KernelFault, NeedsGpu, DeviceAssertion, *MISFITS):
            try:
                if kernel is None or kernel.needs_assembly:
                    run_lowered(variant, sizes, values, buffers, run)
                else:
                    see_launch(run.reach, variant.jitted, kernel, sizes, arguments)
                    _interpret(variant, kernel, sizes, values, buffers, run)
            except MemoryError:
                raise TooLarge("it needs a GPU: the interpreter ran out of memory") from None


def _interpret(
    variant: Variant,
    kernel: Kernel,
    grid: tuple[int, ...],
    values: list[Value],
    buffers: Buffers,
    run: Run,
) -> None:
    types = entry(kernel.body).types
    values = [value.astype(kind.dtype) for value, kind in zip(values, types, strict=True)]
    pairs = compress(zip(values, types, strict=True), kernel.writes)
    written = [buffers.find(tag_of(int(value[0]))) for value, kind in pairs if kind.pointee]
    for storage in buffers.storages.values():
        storage.writable = any(buffer and buffer.storage is storage for buffer in written)
    promises = Promises(lambda: launchable(variant, Depth.ASSEMBLY).assembly)
    Machine(kernel, grid, buffers, promises, run).launch(values)
    run.updated = {s.start for s in buffers.storages.values() if s.read and s.written}
