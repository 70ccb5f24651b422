"""Nested arguments, and copies of them that keep layout and shared memory."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import torch
from torch import Tensor

from kerneljudge.torchapi import storage_id, with_lazy_bits


def leaves(value: Any) -> list[Any]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, Mapping):
        value = list(value.values())
    elif is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


def tensors(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)([map_leaves(change, item) for item in value])
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*[map_leaves(change, item) for item in value])
    if isinstance(value, dict):
        return {key: map_leaves(change, item) for key, item in value.items()}
    return change(value)


def map_tensors(change: Callable[[Tensor], Any], value: Any) -> Any:
    return map_leaves(lambda leaf: change(leaf) if isinstance(leaf, Tensor) else leaf, value)


def is_inexact(value: Any) -> bool:
    """Whether it is a floating or complex tensor."""
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def raw_bytes(tensor: Tensor) -> Tensor:
    """The whole of the memory behind a tensor."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def view_like(memory: Tensor, tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor laid out in `memory` as `tensor` is in its own."""
    view = torch.empty(0, dtype=dtype or tensor.dtype, device=memory.device)
    view.set_(memory.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
    return with_lazy_bits(view, tensor.is_conj(), tensor.is_neg())


def deep_copy(value: Any, device: str | torch.device | None = None) -> Any:
    """Copy every tensor, keeping strides, offsets and which tensors share memory."""
    memories: dict[int, Tensor] = {}

    def copy(tensor: Tensor) -> Tensor:
        key = storage_id(tensor)
        if key not in memories:
            memories[key] = raw_bytes(tensor).to(device or tensor.device, copy=True)
        return view_like(memories[key], tensor)

    return map_tensors(copy, value)


def same_values(first: Tensor, second: Tensor) -> Tensor:
    """Per element: equal, or both NaN."""
    if first.is_floating_point() and first.itemsize == 1:  # float8 has no comparisons
        first, second = first.float(), second.float()
    return (first == second) | (first.isnan() & second.isnan())
