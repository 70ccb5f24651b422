"""Resizing a valid call without knowing its operator.

Dimensions of equal size are taken to be tied, and change together. Whether that is valid, and
how fast the tensors then grow, is learnt by running PyTorch on a small probe.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor

from kerneljudge.formats.aten.stress.traits import Trait
from kerneljudge.formats.aten.stress.values import MATRIX_KINDS
from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.rules import rule_for
from kerneljudge.torchapi import schema

_SIZE_LISTS = ("size", "sizes", "shape", "normalized_shape", "input_sizes")
_COUNTS = ("n", "m", "steps", "num_samples")
_LONGEST_MATRIX, _LONGEST_QUADRATIC = 72, 320
_MOST_PAIRED = 1 << 20


@dataclass(frozen=True)
class Axis:
    size: int
    dim: int | None = None  # one position, where all tensors have the same shape; else all of size


def axes(call: Call) -> list[Axis]:
    shapes = {tuple(tensor.shape) for tensor in call.tensors() if tensor.dim()}
    listed = [size for sizes in _sizes_given(call).values() for size in sizes]
    if len(shapes) == 1 and not listed and rule_for(call).kind not in MATRIX_KINDS:
        (shape,) = shapes
        alone = [Axis(size, dim) for dim, size in enumerate(shape)]
        return alone + [Axis(size) for size in sorted(set(shape)) if shape.count(size) > 1 < size]
    window = call["weight"].shape[2:] if "convolution" in family(call.op) else ()
    sizes = {size for shape in shapes for size in shape} | set(listed)
    return [Axis(size) for size in sorted(sizes) if size > 1 and size not in window]


def worked_along(call: Call, axis: Axis) -> bool:
    """Whether the operator reduces, scans or normalises along this axis, as far as shows."""
    first = next((tensor for tensor in call.tensors() if tensor.dim()), None)
    if first is None:
        return False
    dims = call.get("dim", -1)
    dims = [dim % first.dim() for dim in ([dims] if isinstance(dims, int) else dims)]
    return axis.dim in dims or (axis.dim is None and any(first.shape[d] == axis.size for d in dims))


def longest_allowed(call: Call) -> float:
    if rule_for(call).kind in MATRIX_KINDS:
        return _LONGEST_MATRIX
    return _LONGEST_QUADRATIC if Trait.QUADRATIC.of(call.op) else math.inf


def has_too_many_pairs(call: Call) -> bool:
    """Whether a distance's pairs, which its tensors do not show, would take too much memory."""
    if not Trait.PAIRS_ROWS.of(call.op):
        return False
    first, second = (tuple(call.tensors()[position].shape) for position in (0, -1))
    if family(call.op) != "dist":
        first, second = (*first[:-1], 1, *first[-1:]), (*second[:-2], 1, *second[-2:])
    sizes = zip_longest(reversed(first), reversed(second), fillvalue=1)
    return math.prod(map(max, sizes)) > _MOST_PAIRED


def _unfilled(tensor: Tensor, shape: list[int]) -> Tensor:
    return torch.empty(shape, dtype=tensor.dtype)


def resized(
    call: Call, lengths: Mapping[Axis, int], make: Callable[[Tensor, list[int]], Tensor] = _unfilled
) -> Call:
    """The call with new sizes. `make` gives a tensor its new shape."""
    by_size = {axis.size: length for axis, length in lengths.items() if axis.dim is None}
    by_dim = {axis.dim: length for axis, length in lengths.items() if axis.dim is not None}

    def blank(tensor: Tensor) -> Tensor:
        shape = [by_dim.get(d, by_size.get(size, size)) for d, size in enumerate(tensor.shape)]
        return tensor if shape == list(tensor.shape) else make(tensor, shape)

    changes: dict[str, Any] = {}
    for name, sizes in _sizes_given(call).items():
        new = [by_size.get(size, size) for size in sizes]
        changes[name] = new[0] if name in _COUNTS else new
    call = call.map_tensors(blank).replace(**changes)
    if "HxW" in call.named and call["input"].dim() > 1:
        batch, channels, *plane = call["input"].shape
        call = call.replace(N=batch, C=channels, HxW=math.prod(plane))
    return call


def _sizes_given(call: Call) -> dict[str, list[int]]:
    given = {}
    for argument in schema(call.op).arguments:
        value = call[argument.name]
        if argument.name in _SIZE_LISTS and isinstance(value, list | tuple):
            given[argument.name] = list(value)
        elif argument.name in _COUNTS and argument.type == "int" and "poly" not in str(call.op):
            given[argument.name] = [value]
    return given
