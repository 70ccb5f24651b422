"""A launch: from a kernel's Python arguments to a run of its IR."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from triton.runtime import _allocation

from kerneljudge.runtimes.memory.buffers import Buffers
from kerneljudge.runtimes.runs import (
    KernelFault,
    NeedsGpu,
    Refusal,
    Run,
    TooLarge,
    Unsupported,
    current_run,
)
from kerneljudge.runtimes.triton.builds import MISFITS, launchable
from kerneljudge.runtimes.triton.frontend import Variant, interpreter_faults, specialise
from kerneljudge.runtimes.triton.ir import Value, entry
from kerneljudge.runtimes.triton.machine import DeviceAssertion, Machine
from kerneljudge.runtimes.triton.promises import Promises

_LARGEST_GRID = (2**31 - 1, 65535, 65535)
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
    assembled = run.builds and run.configuration == 0
    try:
        build = launchable(variant, assembled)
    except MISFITS:
        variant.family.misfit = True
        raise
    if assembled:
        run.resources.setdefault(variant.name, str(build))


def _execute(variant: Variant, grid: Sequence[int], arguments: dict[str, Any], run: Run) -> None:
    _check_build(variant, run)
    kernel, sizes = variant.kernel(), (*map(operator.index, grid), 1, 1)[:3]
    if not run.target.is_amd and any(map(operator.gt, sizes, _LARGEST_GRID)):
        raise RuntimeError(f"the grid {sizes} is larger than CUDA's largest, {_LARGEST_GRID}")
    if min(sizes) <= 0:
        return
    if kernel.makes_descriptors:  # Triton raises if the user has set no allocator for them
        _allocation._allocator.get()(_DESCRIPTOR_BYTES, _DESCRIPTOR_BYTES, 0)
    promises = Promises(lambda: launchable(variant, assembled=True).assembly)
    # Reading a tensor's layout is no operation of the kernel's, for a mode to see.
    with torch._C.DisableTorchFunction(), np.errstate(all="ignore"):
        buffers = Buffers(run.inputs)
        values = _parameters(variant, arguments, buffers, run)
        with interpreter_faults(KernelFault, NeedsGpu, DeviceAssertion, *MISFITS):
            try:
                Machine(kernel, sizes, buffers, promises, run).launch(values)
            except MemoryError:
                raise TooLarge("it needs a GPU: the interpreter ran out of memory") from None
    run.updated = {s.start for s in buffers.storages.values() if s.read and s.written}


def _parameters(
    variant: Variant, arguments: dict[str, Any], buffers: Buffers, run: Run
) -> list[Value]:
    types = entry(variant.kernel().body).types
    flat: list[Any] = []

    def pointer(name: str, value: Any) -> int:
        tensor = _tensor(value)
        if run.is_on_host(tensor) and tensor.numel():
            raise ValueError(
                f"the argument {name} of {variant.name} was left on the CPU, where a GPU cannot "
                "reach it: make it with `device=`"
            )
        return buffers.add(name, tensor)

    def add(name: str, kind: Any, value: Any) -> None:
        if isinstance(kind, tuple):
            for index, (inner, item) in enumerate(zip(kind, value, strict=True)):
                add(f"{name}[{index}]", inner, item)
        elif kind.startswith("*"):
            flat.append(pointer(name, value))
        elif kind.startswith("tensordesc"):
            layout = [*value.shape, *value.strides]
            flat.extend([pointer(name, value.base), *layout])
            for flag in (value.padding == "nan", getattr(value, "round_f32_to_tf32", False)):
                if types[len(flat)].dtype == np.bool_:  # older versions have fewer
                    flat.append(flag)
            flat.extend(layout)
        elif kind != "constexpr":
            flat.append(value)

    for name, kind in variant.signature.items():
        add(name, kind, arguments[name])
    with interpreter_faults():
        # So a Python float is rounded to float32, unless its parameter is annotated otherwise.
        return [np.array([item]).astype(kind.dtype) for item, kind in zip(flat, types, strict=True)]


def _tensor(pointer: Any) -> Tensor:
    tensor = pointer if isinstance(pointer, Tensor) else getattr(pointer, "base", None)
    if not isinstance(tensor, Tensor):
        raise Unsupported(f"a pointer argument of type {type(pointer).__name__}")
    return tensor
