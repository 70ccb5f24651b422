"""Everything about a result but its values: structure, type, aliasing and mutation."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.compare import Mismatch
from kerneljudge.numerics.nested import flatten
from kerneljudge.numerics.tensors import raw_bytes, same_bytes, view_like
from kerneljudge.torchapi import storage_id


def as_tensor(value: Any) -> Any:
    """Python numbers as tensors, so that one comparison serves both."""
    if isinstance(value, float | complex):
        return torch.tensor(value, dtype=torch.float64 if type(value) is float else torch.cdouble)
    return torch.tensor(value) if isinstance(value, int) else value


def check_form(got: Any, expected: Any, *other_dtypes: torch.dtype) -> Mismatch | None:
    if not isinstance(expected, Tensor):
        same = type(got) is type(expected) and (
            isinstance(expected, float | complex) or got == expected
        )
        return None if same else Mismatch(f"got {_kind(got)}, due {_kind(expected)}")
    if not isinstance(got, Tensor):
        return Mismatch(f"got {_kind(got)}, due a tensor")
    if got.shape != expected.shape:
        return Mismatch(f"shape is {list(got.shape)}, due {list(expected.shape)}")
    if got.dtype not in (expected.dtype, *other_dtypes):
        return Mismatch(f"dtype is {got.dtype}, due {expected.dtype}")
    if got.device.type != expected.device.type:
        return Mismatch(f"device is {got.device.type}, due {expected.device.type}")
    return None


def check_nesting(outcome: Outcome, reference: Outcome) -> Mismatch | None:
    """An operator's caller gets its result as it is, so `(out,)` cannot stand for `out`."""
    got, expected = outcome.result, reference.result
    if isinstance(got, Tensor) and isinstance(expected, Tensor):
        return None
    depths = [[len(path) for path, _ in flatten(result)] for result in (got, expected)]
    if depths[0] == depths[1] and not isinstance(got, Mapping):
        return None
    return Mismatch(f"returned {_nesting(got)}, due {_nesting(expected)}")


def _nesting(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"a sequence ({', '.join(map(_nesting, value))})"
    return _kind(value) if not isinstance(value, Mapping) else f"a {type(value).__name__}"


def check_aliasing(
    got: Tensor, outcome: Outcome, expected: Tensor, reference: Outcome, declared: bool
) -> Mismatch | None:
    """A view or in-place result must be the right part of its argument; others must be fresh."""
    mine, theirs = _owner(got, outcome), _owner(expected, reference)
    if got.numel() == 0 or (theirs is not None and not declared):
        return None
    if theirs is None:
        return None if mine is None else Mismatch("shares memory with an input; it must be new")
    if mine != theirs:
        return Mismatch("is a copy; the schema says that it shares its argument's memory")
    if placement(got) != placement(expected):
        return Mismatch(f"has offset and strides {placement(got)}, due {placement(expected)}")
    return None


def check_mutation(before: Outcome, after: Outcome, writable: list[Tensor]) -> Mismatch | None:
    """Nothing of the inputs' memory may change, but for the elements of `writable`."""
    originals, results = before.arrays, after.arrays
    for position, (original, result) in enumerate(zip(originals, results, strict=True)):
        open_parts = [part for part in writable if storage_id(part) == storage_id(original)]
        if not open_parts and (original.shape, original.stride()) != (
            result.shape,
            result.stride(),
        ):
            return Mismatch(f"changed the shape or strides of input tensor {position}")
        if storage_id(original) == storage_id(result):  # a worker found it unchanged
            continue
        was, now = raw_bytes(original), raw_bytes(result)
        if open_parts and was.shape != now.shape:  # resized
            continue
        if open_parts:
            now = now.clone()
            for part in open_parts:
                # Copying booleans would tidy bytes that were never written.
                kind = torch.uint8 if part.dtype == torch.bool else None
                _dense(view_like(now, part, kind)).copy_(_dense(view_like(was, part, kind)))
        if not same_bytes(was, now):
            what = "memory beside" if open_parts else "the values of"
            return Mismatch(f"changed {what} input tensor {position}, which is not its to write")
    return None


def placement(tensor: Tensor) -> tuple[int, list[int]]:
    """Offset and strides, less those of unit dimensions, which mean nothing."""
    strides = [stride for stride, n in zip(tensor.stride(), tensor.shape, strict=True) if n > 1]
    return int(tensor.storage_offset()), strides


def _dense(tensor: Tensor) -> Tensor:
    """Without the repeats of broadcast dimensions, which cannot be written to."""
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]


def _owner(tensor: Tensor, outcome: Outcome) -> int | None:
    ids = [storage_id(argument) for argument in outcome.arrays]
    return ids.index(storage_id(tensor)) if storage_id(tensor) in ids else None


def _kind(value: Any) -> str:
    return "a tensor" if isinstance(value, Tensor) else repr(value)[:60]
