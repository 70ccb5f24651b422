"""Which tensor a plain address belongs to. Host code passes only addresses to its kernels."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from kerneljudge.numerics.tensors import tensors

# In an address that is surely the device's. Host code that follows it crashes, as with a GPU.
DEVICE_MARK = 0x4000 << 48

_ON_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_data_ptr = torch._C.TensorBase.data_ptr
_known: dict[int, tuple[weakref.ref[Tensor], int]] = {}  # by address, with the storage's end
_held: list[Tensor] = []


def address_of(tensor: Tensor) -> int:
    """Its `data_ptr()`, by which `tensor_at` will find it."""
    with torch._C.DisableTorchFunction():
        address, storage = _data_ptr(tensor), tensor.untyped_storage()
    _known[address] = weakref.ref(tensor), storage.data_ptr() + storage.nbytes()
    _held.append(tensor)
    return address


def unmarked(pointer: int) -> int:
    return pointer - DEVICE_MARK if pointer >> 48 == DEVICE_MARK >> 48 else pointer


def tensor_at(address: int) -> Tensor | None:
    """The one that starts nearest below it, of those whose storage holds it."""
    holders = [key for key, (_, end) in _known.items() if key <= address < end]
    alive = (_known[key][0]() for key in sorted(holders, reverse=True))
    return next((tensor for tensor in alive if tensor is not None), None)


@contextmanager
def holding_tensors() -> Iterator[None]:
    """A temporary outlives its pointer's use, as PyTorch's allocator keeps its memory on a GPU."""
    before = len(_held)
    try:
        yield
    finally:
        del _held[before:]
        for address in [key for key, (reference, _) in _known.items() if reference() is None]:
            del _known[address]


class NotingTensors(TorchDispatchMode):
    """For an extension with PyTorch's real headers, which takes addresses unseen."""

    failure: Exception | None = None  # of an operator

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        try:
            if func.namespace != "aten" and func.has_kernel_for_dispatch_key("CPU"):
                note(args, kwargs)
                with self:  # a mode is off while it handles a call, and this one makes tensors
                    return func.redispatch(_ON_CPU, *args, **kwargs)
            result = func(*args, **kwargs)
        except Exception as error:
            self.failure = error
            raise
        note(args, kwargs, result)
        return result


def note(*values: Any) -> None:
    for tensor in tensors(values):
        if torch._C._has_storage(tensor):
            address_of(tensor)
