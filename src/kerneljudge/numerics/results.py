"""What any function returns, as plain values with names."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

_MAX_DEPTH = 16


def named_leaves(value: Any, root: str = "output") -> dict[str, Any]:
    """Flat, in order: `output 0`, `output 1.logits`. A mapping's own keys need no prefix."""
    return dict(_walk(value, root, 0))


def _walk(value: Any, name: str, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
        value = torch.tensor(value)
    parts = _parts(value) if depth < _MAX_DEPTH else None
    if parts is None:
        yield name, value
        return
    for key, part in parts:
        top = f"{name} {key}" if isinstance(key, int) else str(key)
        yield from _walk(part, f"{name}.{key}" if depth else top, depth + 1)


def _parts(value: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(value, Tensor | type) or callable(value):
        return None
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    if is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in fields(value)]
    # An object without an equality of its own, such as a cache or a distribution.
    opaque = type(value).__eq__ is object.__eq__ and hasattr(value, "__dict__")  # type: ignore[comparison-overlap]
    return list(vars(value).items()) if opaque else None


def aligned(result: Any, names: list[str]) -> dict[str, Any]:
    """By the reference's names where it has them all, and otherwise by position."""
    found = named_leaves(result)
    return {name: found[name] for name in names} if set(found) == set(names) else found
