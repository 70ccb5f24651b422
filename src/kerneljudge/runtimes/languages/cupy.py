"""CuPy's raw kernels, on arrays that lie in tensors' memory. Its own arithmetic needs a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import cupy
import numpy as np
import torch
from cupy._core import core
from cupy.cuda import compiler

from kerneljudge.runtimes.arrays import as_tensor
from kerneljudge.runtimes.cuda.kernels import Binary, Entry, launch_entry
from kerneljudge.runtimes.cuda.pointers import address_of
from kerneljudge.runtimes.patching import patched
from kerneljudge.runtimes.runs import KernelFault, Run, current_run

_FILE = "raw_kernel.cu"


@contextmanager
def emulated() -> Iterator[None]:
    with (
        patched(cupy, RawKernel=_RawKernel, RawModule=_RawModule, zeros=_zeros),
        patched(cupy, asarray=_array, from_dlpack=_array, zeros_like=_zeros_like),
        patched(cupy.ndarray, get=_get, __dlpack__=_dlpack, __dlpack_device__=lambda _: (1, 0)),
        patched(cupy.cuda, Device=_Idle, ExternalStream=_Idle),
        patched(torch.Tensor, data_ptr=address_of),
        cupy.cuda.using_allocator(
            lambda size: _memory(torch.full((size,), 255, dtype=torch.uint8))
        ),
    ):
        yield


class _Idle(nullcontext[Any]):
    """A device or a stream. All work is done by the time that its call returns."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(self)

    def synchronize(self) -> None:
        pass


class _RawModule(cupy.RawModule):  # type: ignore[misc]
    def get_function(self, name: str) -> Any:
        if self.code is None:
            return super().get_function(name)
        kernel = _RawKernel(self.code, name, self.options, self.backend)
        kernel.expressions = tuple(self.name_expressions or ())
        return kernel


class _RawKernel(cupy.RawKernel):  # type: ignore[misc]
    expressions: tuple[str, ...] = ()  # instances of templates
    max_dynamic_shared_size_bytes = 0

    def compile(self, log_stream: object = None) -> Entry:
        run = current_run.get() or Run()
        try:
            with run.interpreting():
                binary, names = _compiled(
                    self.code, self.options, self.expressions, run.target.arch
                )
        except compiler.CompileException as error:
            if self.backend != "nvrtc" or "cannot open source file" in str(error):
                raise
            run.stop(error)
        name = names.get(self.name, self.name)
        if name not in binary.program.module.functions:
            run.stop(LookupError(f'the code has no kernel {name}: is it declared extern "C"?'))
        entry = Entry(binary, name)
        entry.allow_shared(self.max_dynamic_shared_size_bytes)
        return entry

    def __call__(self, grid: Any, block: Any, args: Any, shared_mem: int = 0, **_: Any) -> None:
        run, entry = current_run.get() or Run(), self.compile()
        arguments = [_bytes(argument) for argument in args]
        due = [part.size for part in entry.binary.program.module.functions[entry.name].parameters]
        given = [len(argument) for argument in arguments[: len(due)]]
        if len(given) < len(due) or any(np.less(given, due)):
            run.stop(KernelFault(f"{self.name} reads arguments of {due} bytes, and got {given}"))
        grid, block = (tuple(max(1, int(n)) for n in (*sizes, 1, 1)[:3]) for sizes in (grid, block))
        launch_entry(entry, grid, block, shared_mem, arguments[: len(due)])


@lru_cache(maxsize=64)
def _compiled(code: str, options: Any, expressions: Any, arch: Any) -> tuple[Binary, Any]:
    options = core.assemble_cupy_compiler_options(options)
    options = core.add_runtime_include_dirs(core.add_cupy_include_dirs(options))
    options += ("-ftz=true", "-lineinfo", f"-arch=compute_{arch}")  # the first as CuPy has it
    ptx, names = compiler._NVRTCProgram(code, _FILE, name_expressions=expressions).compile(options)
    return Binary(ptx, {_FILE: code}), names or {}


def _bytes(argument: Any) -> bytes:
    """A Python number has 64 bits, whatever the kernel takes it for."""
    if isinstance(argument, cupy.ndarray):
        argument = argument.data
    if isinstance(argument, cupy.cuda.MemoryPointer):
        argument = argument.ptr
    if not isinstance(argument, int | float | complex | np.generic | np.ndarray | None):
        raise NotImplementedError(f"an argument of type {type(argument).__name__}")
    return np.asarray(0 if argument is None else argument).tobytes()


def _memory(tensor: torch.Tensor) -> Any:
    memory = cupy.cuda.UnownedMemory(address_of(tensor), tensor.nbytes, tensor, device_id=0)
    return cupy.cuda.MemoryPointer(memory, 0)


def _array(source: Any, dtype: Any = None, *order: Any, **options: Any) -> Any:
    """On a tensor's own memory, or on a copy of the host's."""
    if order or options:
        raise NotImplementedError("an array made with other options than dtype")
    if isinstance(source, cupy.ndarray):
        return source if dtype in (None, source.dtype) else _array(_on_host(source), dtype)
    run = current_run.get() or Run()
    on_device = isinstance(source, torch.Tensor) and not run.is_on_host(source)
    if not on_device or dtype not in (None, source.numpy().dtype):
        source = as_tensor(np.array(source, dtype))
    values = source.numpy()
    return cupy.ndarray(values.shape, values.dtype, _memory(source), values.strides)


def _zeros(*args: Any, **kwargs: Any) -> Any:
    return _array(np.zeros(*args, **kwargs))


def _zeros_like(array: Any, *args: Any, **kwargs: Any) -> Any:
    return _array(np.zeros_like(_on_host(array), *args, **kwargs))


def _on_host(array: Any) -> Any:
    """A NumPy view, which keeps the array alive."""
    layout = {"shape": array.shape, "strides": array.strides, "typestr": array.dtype.str}
    interface = {"version": 3, "data": (array.data.ptr, False), **layout}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def _get(array: Any, stream: Any = None, order: Any = "C", out: Any = None, **_: Any) -> Any:
    if out is None:
        return _on_host(array).copy(order)
    np.copyto(out, _on_host(array))
    return out


def _dlpack(array: Any, **_: Any) -> Any:
    return _on_host(array).__dlpack__()
