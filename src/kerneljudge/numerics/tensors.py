"""The tensors among nested arguments, and copies of them that keep layout and shared memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.arrays import copy_array, is_array
from kerneljudge.numerics.nested import leaves, map_leaves
from kerneljudge.torchapi import storage_id, with_lazy_bits

_PIECE_ELEMENTS = 1 << 24
_WORD, _FEW_BYTES = 8, 4096


def tensors(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def map_tensors(change: Callable[[Tensor], Any], value: Any) -> Any:
    return map_leaves(lambda leaf: change(leaf) if isinstance(leaf, Tensor) else leaf, value)


def is_inexact(value: Any) -> bool:
    """Whether it is a floating or complex tensor."""
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def is_finite(tensor: Tensor) -> bool:
    """Whether it holds no NaN or infinity."""
    if not is_inexact(tensor):
        return True
    values = without_float8(tensor)
    # The sum is the quick test, and needs no memory.
    return bool(values.sum().isfinite() or values.isfinite().all())


def raw_bytes(tensor: Tensor) -> Tensor:
    """The whole of the memory behind a tensor."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def pieces(tensor: Tensor) -> tuple[Tensor, ...]:
    """Its elements in order, a part at a time, so that work on a huge one needs little memory."""
    return tuple(tensor.reshape(-1).split(_PIECE_ELEMENTS))


def same_bytes(first: Tensor, second: Tensor) -> bool:
    """Of two memories, which may be on different devices."""
    if len(first) != len(second):
        return False
    if first.device == second.device:
        return _same_words(first, second)
    pairs = zip(pieces(first), pieces(second), strict=True)
    return all(_same_words(a, b.to(a.device)) for a, b in pairs)


def _same_words(first: Tensor, second: Tensor) -> bool:
    """`torch.equal` takes as long over a byte as over a word of eight."""
    misalignments = (t.storage_offset() % _WORD or t.data_ptr() % _WORD for t in (first, second))
    if len(first) < _FEW_BYTES or any(misalignments):
        return torch.equal(first, second)
    end = len(first) // _WORD * _WORD
    words = (memory[:end].view(torch.int64) for memory in (first, second))
    return torch.equal(*words) and torch.equal(first[end:], second[end:])


def view_like(memory: Tensor, tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor laid out in `memory` as `tensor` is in its own."""
    view = torch.empty(0, dtype=dtype or tensor.dtype, device=memory.device)
    view.set_(memory.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
    return with_lazy_bits(view, tensor.is_conj(), tensor.is_neg())


def deep_copy(value: Any, device: str | torch.device | None = None) -> Any:
    """Copy every tensor and array, keeping strides, offsets and which of them share memory."""
    memories: dict[int, Tensor] = {}
    array_memories: dict[int, Any] = {}

    def copy(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return copy_array(leaf, array_memories) if is_array(leaf) else leaf
        key = storage_id(leaf)
        if key not in memories:
            memories[key] = raw_bytes(leaf).to(device or leaf.device, copy=True)
        return view_like(memories[key], leaf)

    return map_leaves(copy, value)


def same_values(first: Tensor, second: Tensor) -> Tensor:
    """Per element: equal, or both NaN."""
    first, second = without_float8(first), without_float8(second)
    return (first == second) | (first.isnan() & second.isnan())


def is_unchanged(before: Tensor, after: Tensor) -> bool:
    if before.shape != after.shape or before.dtype != after.dtype:
        return False
    is_equal = before.itemsize > 1 and torch.equal(before, after)  # the quick test
    return is_equal or bool(same_values(before, after).all())


def without_float8(tensor: Tensor) -> Tensor:
    """In single precision if it is float8 or complex32, which have few operators."""
    if tensor.dtype == torch.complex32:
        return tensor.to(torch.complex64)
    return tensor.float() if tensor.is_floating_point() and tensor.itemsize == 1 else tensor


def as_real(tensor: Tensor) -> Tensor:
    """On the CPU, in a type that has all of PyTorch's operators."""
    tensor = tensor.detach().cpu()
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return tensor if tensor.dtype == torch.float64 else tensor.float()
