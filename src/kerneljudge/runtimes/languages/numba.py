"""Numba compiles as usual. Its device arrays are those of its own simulator, in NumPy's memory."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import core, cuda
from numba.cuda import dispatcher, simulator, types
from numba.cuda.core import errors
from numba.cuda.cudadrv import devices, driver
from torch import Tensor

from kerneljudge.runtimes.arrays import as_tensor
from kerneljudge.runtimes.cuda.kernels import Binary, Entry, LaunchRefused, launch_entry
from kerneljudge.runtimes.cuda.pointers import address_of, tensor_at
from kerneljudge.runtimes.patching import patched
from kerneljudge.runtimes.runs import NeedsGpu, Run, current_run, current_target

_SIMULATED = (
    *("to_device", "device_array", "device_array_like", "pinned_array", "synchronize"),
    *("stream", "default_stream", "select_device"),
)
_DeviceArray = simulator.devicearray.FakeCUDAArray
_Dispatcher, _Kernel = dispatcher.CUDADispatcher, dispatcher._Kernel
_compile, _typeof = _Kernel.__init__, _Dispatcher.typeof_pyval
_binary = lru_cache(maxsize=64)(Binary)


@contextmanager
def emulated() -> Iterator[None]:
    device = SimpleNamespace(compute_capability=current_target().capability)
    stand_ins = {name: getattr(simulator, name) for name in _SIMULATED}
    with (
        patched(
            cuda, **stand_ins, is_available=lambda: True, external_stream=lambda _: cuda.stream()
        ),
        patched(cuda, as_cuda_array=_device_array, is_cuda_array=_is_on_device),
        patched(devices, get_context=lambda: SimpleNamespace(device=device)),
        patched(driver, _to_core_stream=lambda stream: None),
        patched(dispatcher, get_current_device=lambda: device),
        patched(
            dispatcher.ForAll, _compute_thread_per_block=lambda f, _: f.thread_per_block or 256
        ),
        patched(_Dispatcher, typeof_pyval=lambda own, value: _typeof(own, _device_array(value))),
        patched(_Kernel, __init__=_compile_with_lines, bind=lambda kernel: None, launch=_launch),
    ):
        yield


def _is_on_device(value: Any) -> bool:
    return isinstance(value, Tensor | _DeviceArray)


def _device_array(value: Any, sync: bool = True) -> Any:
    if not isinstance(value, Tensor):
        return value
    address_of(value)
    return _DeviceArray(value.numpy())


def _compile_with_lines(kernel: Any, *args: Any, **options: Any) -> None:
    try:
        _compile(kernel, *args, **options)
        if not (kernel.debug or kernel.library._linking_files):  # the linker fails on lines
            _compile(kernel, *args, **options | {"lineinfo": True})
    except (errors.TypingError, core.errors.TypingError) as error:  # no device would mend that
        (current_run.get() or Run()).stop(error)


def _launch(kernel: Any, args: Any, grid: Any, block: Any, stream: Any, shared: int) -> None:
    run, library = current_run.get() or Run(), kernel.library
    if kernel.debug or kernel.cooperative:
        run.stop(NeedsGpu("it needs a GPU: Numba's debug mode or grid groups cannot be emulated"))
    with run.interpreting():
        if not hasattr(library, "linked_ptx"):  # half-precision arithmetic is linked in, for one
            linked = library._linking_files and library._lto
            library.linked_ptx = library.get_lto_ptx() if linked else library.get_asm_str()
    code = kernel.py_func.__code__
    named = zip(code.co_varnames, kernel.argument_types, args, strict=False)
    pairs = [(name, part) for name, kind, arg in named for part in _parameters(kernel, kind, arg)]
    entry = Entry(_binary(library.linked_ptx.encode()), kernel.entry_name)
    try:
        launch_entry(entry, grid, block, shared, [p for _, p in pairs], [n for n, _ in pairs])
    except LaunchRefused:
        run.stop(RuntimeError(f"a GPU would refuse to launch {code.co_name}: it has no threads"))


def _parameters(kernel: Any, kind: Any, value: Any) -> Iterator[bytes]:
    """Those into which Numba flattens one argument."""
    parts: list[Any] = []
    if isinstance(kind, types.BaseTuple):
        for inner, item in zip(kind, value, strict=True):
            yield from _parameters(kernel, inner, item)
    elif isinstance(kind, types.Array):
        value = _device_array(getattr(value, "value", value))  # as within `cuda.In`
        array = value._ary if isinstance(value, _DeviceArray) else value
        parts = [0, 0, array.size, array.itemsize, _address(array), *array.shape, *array.strides]
    else:
        kernel._prepare_args(kind, value, 0, [], parts)
    for part in parts:
        yield bytes(ctypes.c_int64(int(part)) if isinstance(part, int | np.generic) else part)


def _address(array: Any) -> int:
    """The executor will take it for a place in the whole of which the array is a view."""
    whole, address = array, int(array.ctypes.data)
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not isinstance(whole.base, Tensor):
        address_of(as_tensor(whole))
    elif tensor_at(address) is None:
        address_of(whole.base)
    if array.size and tensor_at(address) is None:
        raise NotImplementedError("an array whose memory no tensor can share")
    return address
