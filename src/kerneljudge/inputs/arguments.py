"""A call's arguments as one flat list, in which a position names an argument."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from kerneljudge.core.case import OPTIONS, Arguments, Function
from kerneljudge.numerics import nested
from kerneljudge.numerics.arguments import positional_names
from kerneljudge.numerics.arrays import is_array, to_array, to_tensor
from kerneljudge.numerics.formats import widen

Leaves = list[Any]


def flatten(value: Any) -> Leaves:
    """NumPy's and JAX's arrays appear as tensors."""
    return [to_tensor(leaf) if is_array(leaf) else leaf for leaf in nested.leaves(value)]


def unflatten(like: Arguments, leaves: Sequence[Any]) -> Arguments:
    pairs = zip(nested.leaves(like), leaves, strict=True)
    args, kwargs = nested.unflatten(like, [_like(old, new) for old, new in pairs])
    return args, kwargs


def _like(old: Any, new: Any) -> Any:
    if isinstance(old, np.ndarray) and old.dtype.kind in "biufc" and old.dtype.isnative:
        return new.numpy()  # which keeps its strides
    return to_array(widen(new), old, old.dtype) if is_array(old) else new


def replaced(leaves: Leaves, changes: dict[int, Any]) -> Leaves:
    return [changes.get(position, leaf) for position, leaf in enumerate(leaves)]


def tensors_by_position(leaves: Leaves) -> dict[int, Tensor]:
    return {position: leaf for position, leaf in enumerate(leaves) if isinstance(leaf, Tensor)}


def leaf_names(function: Function, arguments: Arguments) -> list[str]:
    """What the function calls each leaf: `x`, or `weights.1` within a container."""
    args, kwargs = arguments
    known = positional_names(function)
    names = [known[n] if n < len(known) else f"argument {n}" for n in range(len(args))]
    named = dict(zip(names, args, strict=True)) | kwargs
    return [
        "an incoming gradient" if path[0] == OPTIONS else ".".join(map(str, path))
        for path, _ in nested.flatten(named)
    ]
