"""Nested values: sequences, mappings, dataclasses and plain objects. The one walker of them."""

import copy
from collections import UserList, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from dataclasses import fields, is_dataclass
from enum import Enum
from types import ModuleType, SimpleNamespace
from typing import Any

from torch import Tensor

from kerneljudge.numerics.arrays import is_array

Path = tuple[Any, ...]  # the keys, positions and attribute names that lead to a leaf
_MAX_DEPTH = 16
_PLAIN_LEAVES = frozenset((Tensor, int, float, bool, str, type(None)))
_PLAIN_SEQUENCES = frozenset((list, tuple))  # most of what is walked, so they go first
_SEQUENCES = (list, tuple, deque, UserList)


def leaves(value: Any, depth: int = 0) -> list[Any]:
    """As `flatten` without the paths, which take most of its time."""
    if type(value) in _PLAIN_LEAVES:
        return [value]
    children = value if type(value) in _PLAIN_SEQUENCES else _child_values(value)
    if children is None or depth >= _MAX_DEPTH:
        return [value]
    found = []
    for child in children:
        found += [child] if type(child) in _PLAIN_LEAVES else leaves(child, depth + 1)
    return found


def flatten(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every leaf, in order, with the path to it."""
    children = _children(value) if len(path) < _MAX_DEPTH else None
    if children is None:
        yield path, value
        return
    for key, child in children:
        yield from flatten(child, (*path, key))


def map_leaves(change: Callable[[Any], Any], value: Any, depth: int = 0) -> Any:
    """The same containers around other leaves, which are visited in the order of `leaves`."""
    if type(value) in _PLAIN_LEAVES or depth >= _MAX_DEPTH:
        return change(value)
    if type(value) in _PLAIN_SEQUENCES:
        return type(value)([map_leaves(change, child, depth + 1) for child in value])
    if type(value) is dict:
        return {key: map_leaves(change, child, depth + 1) for key, child in value.items()}
    children = _children(value)
    if children is None:
        return change(value)
    return _rebuilt(value, {key: map_leaves(change, child, depth + 1) for key, child in children})


def unflatten(like: Any, values: list[Any]) -> Any:
    """`like`, with these in place of its leaves."""
    remaining = iter(values)
    return map_leaves(lambda leaf: next(remaining), like)


def _child_values(value: Any) -> Iterable[Any] | None:
    if type(value) is dict:
        return value.values()
    children = _children(value)
    return None if children is None else [child for _, child in children]


def _children(value: Any) -> list[tuple[Any, Any]] | None:
    if type(value) in _PLAIN_LEAVES:
        return None
    if isinstance(value, _SEQUENCES):
        return list(enumerate(value))
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, Tensor):
        return None
    if is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name, None)) for field in fields(value)]
    # Other objects are data only if they hold arrays, as a cache or a distribution does.
    return list(vars(value).items()) if _is_record(value) and _holds_arrays(value) else None


def _is_record(value: Any) -> bool:
    if callable(value) or isinstance(value, ModuleType | Enum) or not hasattr(value, "__dict__"):
        return False
    return isinstance(value, SimpleNamespace) or type(value).__eq__ is object.__eq__  # type: ignore[comparison-overlap]


def _holds_arrays(record: Any) -> bool:
    """Whether arrays lie under it, and it does not lie under itself."""
    found, seen, waiting = False, set(), list(vars(record).values())
    while waiting:
        value = waiting.pop()
        if value is record:
            return False
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Tensor) or is_array(value):
            found = True
        elif isinstance(value, _SEQUENCES):
            waiting += value
        elif isinstance(value, Mapping):
            waiting += value.values()
        elif _is_record(value) or (is_dataclass(value) and hasattr(value, "__dict__")):
            waiting += vars(value).values()
    return found


def _rebuilt(container: Any, children: dict[Any, Any]) -> Any:
    kind = type(container)
    if isinstance(container, tuple):
        named = hasattr(container, "_fields")
        return kind(*children.values()) if named else kind(list(children.values()))
    if isinstance(container, Mapping) and not isinstance(container, MutableMapping):
        return children
    rebuilt = copy.copy(container)
    for key, child in children.items():
        if isinstance(container, (*_SEQUENCES, Mapping)):
            rebuilt[key] = child
        else:
            object.__setattr__(rebuilt, key, child)  # a dataclass may be frozen
    return rebuilt
