"""The memory that a launch may touch, and which tensor each pointer belongs to.

A pointer is a real address with the number of its buffer in the top 16 bits. So an access is
checked against the tensor that it was derived from, even where it lands inside another.
"""

import gc
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
from torch import Tensor

from kerneljudge.runtimes.memory.races import Array, History
from kerneljudge.runtimes.runs import Unsupported

_TAG_SHIFT = 48
_MARGIN = 1 << 46  # a pointer may lie this far below address 0, and keep its buffer


class Storage:
    def __init__(self, tensor: Tensor) -> None:
        self._owner = tensor.untyped_storage()
        self.start, self.size = self._owner.data_ptr(), self._owner.nbytes()
        self.read = self.written = False
        self.writable = True  # False if the kernel cannot write it, so that no read of it races
        self._views: dict[np.dtype[Any], Array] = {}
        self._histories: dict[int, History] = {}

    def view(self, dtype: np.dtype[Any]) -> Array:
        if dtype not in self._views:
            interface = {
                "version": 3,
                "data": (self.start, False),
                "shape": (self.size // dtype.itemsize,),
                "typestr": f"<u{dtype.itemsize}",
            }
            memory = np.asarray(SimpleNamespace(__array_interface__=interface))
            self._views[dtype] = memory.view(dtype)
        return self._views[dtype]

    def history(self, itemsize: int) -> History:
        if itemsize not in self._histories:
            self._histories[itemsize] = History(self.size // itemsize)
        return self._histories[itemsize]


@dataclass
class Buffer:
    name: str
    tensor: Tensor
    storage: Storage
    extents: list[Tensor]  # the tensors whose memory it may touch
    low: int = field(init=False)
    high: int = field(init=False)
    has_gaps: bool = field(init=False)

    def __post_init__(self) -> None:
        spans = [_span(tensor) for tensor in self.extents if tensor.numel()]
        self.low = min((low for low, _ in spans), default=0)
        self.high = max((high for _, high in spans), default=0)
        self.high = min(self.high, self.storage.start + self.storage.size)
        size = self.high - self.low
        self.has_gaps = not any(t.nbytes == size and _is_dense(t) for t in self.extents)

    def element(self, address: int) -> str:
        return f"offset {(address - self.tensor.data_ptr()) // self.tensor.itemsize} of {self.name}"

    def describe(self, address: int) -> str:
        """The element at that address, and the tensor's layout."""
        tensor = self.tensor
        strides = "" if tensor.is_contiguous() else f" and strides {list(tensor.stride())}"
        return f"{self.element(address)}, which has shape {list(tensor.shape)}{strides}"

    def in_gaps(self, addresses: Array) -> Array:
        """Which lie between the elements of a strided tensor."""
        gaps: Array = ~np.any([_holds(tensor, addresses) for tensor in self.extents], axis=0)
        return gaps


class Buffers:
    """Those of one launch."""

    def __init__(self, inputs: list[Tensor]) -> None:
        self._inputs = [tensor for tensor in inputs if _has_memory(tensor)]
        self._buffers: list[Buffer] = []
        self.storages: dict[int, Storage] = {}

    def add(self, name: str, tensor: Tensor) -> int:
        """A pointer to the tensor's first element.

        A view may stand for a place in a larger tensor, as `x[1:]` does. Its bounds are then that
        tensor's: the input that it is part of, or else its base.
        """
        if not _has_memory(tensor):
            raise ValueError(f"Pointer argument {name} is not in the memory of a device")
        storage = Storage(tensor)
        storage = self.storages.setdefault(storage.start, storage)
        given = [t for t in self._inputs if t.untyped_storage().data_ptr() == storage.start]
        given = [t for t in given if _span(t)[0] <= tensor.data_ptr() < _span(t)[1]] or given
        whole = tensor if tensor._base is None else tensor._base
        self._buffers.append(Buffer(name, tensor, storage, [tensor, *(given or [whole])]))
        return tensor.data_ptr() + (len(self._buffers) << _TAG_SHIFT)

    def find(self, tag: int) -> Buffer | None:
        if tag == 0:
            raise Unsupported("a pointer made from an integer that is no tensor's address")
        return self._buffers[tag - 1] if 0 < tag <= len(self._buffers) else None

    def to_pointers(self, addresses: Array) -> Array:
        """For integers that a kernel casts to pointers, as from a table of `data_ptr()`."""
        pointers, live = addresses.copy(), None
        pending = addresses > 0
        while pending.any():
            address = int(addresses[pending][0])
            if not any(buffer.low <= address < buffer.high for buffer in self._buffers):
                live = live or [t for t in gc.get_objects() if _is_tensor(t) and _has_memory(t)]
                holders = [t for t in live if _span(t)[0] <= address < _span(t)[1]]
                if holders:
                    self.add("a tensor given by address", max(holders, key=Tensor.numel))
            for tag, buffer in enumerate(self._buffers, 1):
                inside = pending & (buffer.low <= addresses) & (addresses < buffer.high)
                pointers[inside] += tag << _TAG_SHIFT
                pending &= ~inside
            pending &= addresses != address
        return pointers


def tag_of(pointers: Any) -> Any:
    return (pointers + _MARGIN) >> _TAG_SHIFT


def address_of(pointers: Any, tag: Any) -> Any:
    return pointers - (tag << _TAG_SHIFT)


def _span(tensor: Tensor) -> tuple[int, int]:
    if not tensor.numel():
        return 0, 0
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize


def _holds(tensor: Tensor, addresses: Array) -> Array:
    """Which lie in an element of it. Axes that overlap count as covering all that they span."""
    low, high = _span(tensor)
    offsets, span = addresses - low, high - low
    held: Array = (offsets >= 0) & (offsets < span)
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True), reverse=True):
        if size > 1:
            span -= (size - 1) * stride * tensor.itemsize  # now that of the inner axes
            if span > stride * tensor.itemsize:
                break
            offsets = offsets % (stride * tensor.itemsize)
            held &= offsets < span
    return held


def _is_dense(tensor: Tensor) -> bool:
    expected = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride != expected:
            return False
        expected *= size
    return True


def _is_tensor(value: object) -> bool:
    return issubclass(type(value), Tensor)  # isinstance would wake lazy proxies


def _has_memory(tensor: Tensor) -> bool:
    try:
        return tensor.is_cpu and tensor.untyped_storage().data_ptr() >= 0
    except RuntimeError:  # sparse, fake or a wrapper
        return False
