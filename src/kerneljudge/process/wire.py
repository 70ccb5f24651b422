"""Nested values as plain data, for workers and caches. Decoding a worker's runs no code.

Tensors travel as their whole memory plus a layout, so strides and sharing survive the trip.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from enum import Enum
from pkgutil import resolve_name
from types import BuiltinFunctionType, FunctionType, SimpleNamespace
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor

from kerneljudge.numerics.tensors import raw_bytes
from kerneljudge.torchapi import storage_id, with_lazy_bits

MAX_DEPTH = 32
_SCALARS = frozenset((type(None), bool, int, float, str))
_SEQUENCES = (list, tuple)
_CONSTANTS = {
    str(value): value
    for value in vars(torch).values()
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format)
}


class NotPlain(ValueError):
    """A value that cannot be sent, or data that does not describe a value."""


class Packed(msgspec.Struct, array_like=True):
    tree: Any
    sizes: list[int]  # of the memories, in bytes, that travel with it


class _Layout(msgspec.Struct, array_like=True):
    memory: int
    dtype: str
    offset: int
    shape: list[int]
    stride: list[int]
    conjugate: bool
    negative: bool
    on_cpu: bool


def pack(value: Any, known: Sequence[Tensor] = ()) -> tuple[Packed, list[Tensor]]:
    """The description, and the memories (as bytes) that go with it.

    The receiver already has the `known` memories, so these are only referred to.
    """
    numbers = {storage_id(memory): number for number, memory in enumerate(known)}
    memories: list[Tensor] = []

    def layout(tensor: Tensor) -> _Layout:
        if type(tensor) not in (Tensor, torch.nn.Parameter):
            raise NotPlain(f"a {type(tensor).__name__} is not a plain tensor")
        if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested:
            raise NotPlain("only dense tensors with values can be judged")
        if tensor.numel() and not tensor.untyped_storage().data_ptr():
            raise NotPlain("a tensor has no memory")
        if storage_id(tensor) not in numbers:
            numbers[storage_id(tensor)] = len(known) + len(memories)
            memories.append(raw_bytes(tensor))
        return _Layout(
            numbers[storage_id(tensor)],
            str(tensor.dtype),
            int(tensor.storage_offset()),
            list(tensor.shape),
            list(tensor.stride()),
            tensor.is_conj(),
            tensor.is_neg(),
            tensor.is_cpu,
        )

    def encode(item: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise NotPlain(f"values are nested more than {MAX_DEPTH} deep")
        if type(item) in _SCALARS:
            return item
        if isinstance(item, Tensor):
            return {"tensor": msgspec.to_builtins(layout(item))}
        if type(item) not in (list, tuple, dict) and _is_record(item):
            parts = {name: encode(part, depth + 1) for name, part in _fields(item).items()}
            return {"record": _name(type(item)), "fields": parts, "tuple": isinstance(item, tuple)}
        if isinstance(item, list | tuple):
            items = [encode(part, depth + 1) for part in item]
            return items if isinstance(item, list) else {"tuple": items}
        if isinstance(item, dict) and any(type(key) is int for key in item):
            return {"pairs": encode([list(pair) for pair in item.items()], depth + 1)}
        if isinstance(item, Mapping):
            return {"dict": {str(key): encode(part, depth + 1) for key, part in item.items()}}
        return _encode_scalar(item)

    tree = encode(value, 0)
    encode = None  # type: ignore[assignment]  # it refers to itself, and would keep the tensors
    return Packed(tree, [len(memory) for memory in memories]), memories


def _is_record(item: Any) -> bool:
    if isinstance(item, Mapping | type):
        return False
    named_tuple = isinstance(item, tuple) and hasattr(item, "_asdict")
    return named_tuple or is_dataclass(item) or isinstance(item, SimpleNamespace)


def _fields(record: Any) -> dict[str, Any]:
    if is_dataclass(record):
        return {field.name: getattr(record, field.name) for field in fields(record)}
    return dict(record._asdict() if hasattr(record, "_asdict") else vars(record))


def _name(defined: Any) -> str:
    own = defined.__name__ if isinstance(defined, BuiltinFunctionType) else defined.__qualname__
    return f"{defined.__module__}:{own}"


def _record(kind: Any, parts: dict[str, Any]) -> Any:
    if issubclass(kind, tuple):
        return kind(**parts)
    record = kind.__new__(kind)
    for name, part in parts.items():
        object.__setattr__(record, name, part)  # it may be frozen
    return record


def _encode_scalar(item: Any) -> Any:
    if isinstance(item, Enum):
        return {"named": f"{_name(type(item))}.{item.name}"}
    if isinstance(item, FunctionType | BuiltinFunctionType) and "<" not in item.__qualname__:
        return {"named": _name(item)}
    if isinstance(item, complex):
        return {"complex": [item.real, item.imag]}
    if isinstance(item, np.bool_ | np.integer | np.floating):
        return item.item()
    if isinstance(item, torch.device):
        return {"device": item.type}
    if isinstance(item, torch.dtype | torch.layout | torch.memory_format):
        return {"constant": str(item)}
    raise NotPlain(f"a {type(item).__name__} is not a tensor, a number or a container of them")


def unpack(
    tree: Any, memories: Sequence[Tensor], device: str | None = None, trusted: bool = False
) -> Any:
    """Rebuild a value over the known memories followed by those that came with it.

    Memory that was not on the CPU is moved to `device`. Only a `trusted` value gets its classes
    and functions back, since looking those up can run code.
    """
    placed = list(memories)

    def decode(item: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise NotPlain(f"values are nested more than {MAX_DEPTH} deep")
        if type(item) in _SCALARS:
            return item
        if isinstance(item, _SEQUENCES):
            return [part if type(part) in _SCALARS else decode(part, depth + 1) for part in item]
        match item:  # the commonest first
            case {"tensor": layout}:
                return _tensor(msgspec.convert(layout, _Layout), placed, device)
            case {"tuple": list(parts)}:
                return tuple(decode(parts, depth))
            case {"dict": dict(parts)}:
                return {key: decode(part, depth + 1) for key, part in parts.items()}
            case {"record": str(name), "fields": dict(parts), "tuple": bool(is_tuple)}:
                parts = {key: decode(part, depth + 1) for key, part in parts.items()}
                if trusted:
                    return _record(resolve_name(name), parts)
                return tuple(parts.values()) if is_tuple else parts
            case {"named": str(name)}:
                return resolve_name(name) if trusted else name
            case {"pairs": list(pairs)}:
                return dict(decode(pairs, depth + 1))
            case {"complex": [float(real), float(imaginary)]}:
                return complex(real, imaginary)
            case {"device": str(kind)}:
                return torch.device(kind)
            case {"constant": str(name)}:
                return _CONSTANTS[name]
        raise NotPlain("unknown kind of value")

    try:
        return decode(tree, 0)
    except (torch.OutOfMemoryError, torch.AcceleratorError):  # the receiver's own trouble
        raise
    except (LookupError, RuntimeError, TypeError, ValueError, msgspec.ValidationError) as error:
        raise NotPlain(f"malformed value: {error}") from None
    finally:
        placed.clear()  # `decode` refers to itself, and would keep them until a collection


def _tensor(layout: _Layout, memories: list[Tensor], device: str | None) -> Tensor:
    dtype = _CONSTANTS[layout.dtype]
    if not layout.on_cpu and memories[layout.memory].is_cpu:
        memories[layout.memory] = memories[layout.memory].to(device or "cuda")
    memory = memories[layout.memory]
    steps = zip(layout.shape, layout.stride, strict=False)
    last = layout.offset + sum((size - 1) * stride for size, stride in steps)
    # set_ would quietly grow the memory to fit.
    if math.prod(layout.shape) and (last + 1) * dtype.itemsize > memory.numel():  # type: ignore[union-attr]
        raise NotPlain("a tensor reaches past its memory")
    tensor = torch.empty(0, dtype=dtype, device=memory.device)  # type: ignore[arg-type]
    tensor.set_(memory.untyped_storage(), layout.offset, layout.shape, layout.stride)
    return with_lazy_bits(tensor, layout.conjugate, layout.negative)


def dumps(value: Any) -> bytes:
    packed, memories = pack(value)
    return msgspec.msgpack.encode([packed.tree, [m.cpu().numpy().data for m in memories]])


def loads(data: bytes, device: str | None = None, trusted: bool = False) -> Any:
    tree, blobs = msgspec.msgpack.decode(data, type=tuple[Any, list[memoryview]])
    memories = [torch.tensor(np.frombuffer(blob, np.uint8)) for blob in blobs]
    return unpack(tree, memories, device, trusted)
