"""A function's arguments by name, and those that are declared scratch."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor

from kerneljudge.errors import InputError, suggestion
from kerneljudge.numerics.arrays import is_array
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.nested import Path, flatten
from kerneljudge.torchapi import Operator, schema

# Arguments by name or position. A name may go on into a container: `state.workspace`.
Scratch = Collection[str | int] | str | int


def array_paths(function: Callable[..., Any], inputs: Outcome) -> list[Path]:
    """Where each of `inputs.arrays` lies: its parameter's name if known, and the keys below."""
    names = _parameters(function, len(inputs.args))
    arguments = dict(zip(names, inputs.args, strict=True)) | inputs.kwargs
    return [path for path, leaf in flatten(arguments) if isinstance(leaf, Tensor) or is_array(leaf)]


def scratch_arrays(function: Callable[..., Any], inputs: Outcome, scratch: Scratch) -> set[int]:
    """The positions among `inputs.arrays` that `scratch` names."""
    names = _parameters(function, len(inputs.args))
    paths = [".".join(map(str, path)) for path in array_paths(function, inputs)]
    found: set[int] = set()
    for given in [scratch] if isinstance(scratch, str | int) else scratch:
        by_position = isinstance(given, int) and -len(names) <= given < len(names)
        name = str(names[int(given)] if by_position else given)
        under = {p for p, path in enumerate(paths) if f"{path}.".startswith(f"{name}.")}
        is_given = by_position or name in names or name in inputs.kwargs
        if not under and not is_given:
            raise InputError(
                f"scratch names {given!r}, which is not among the reference's arguments "
                f"({', '.join(map(str, [*names, *inputs.kwargs]))}).{suggestion(name, paths)}"
            )
        found |= under
    return found


def _parameters(function: Callable[..., Any], count: int) -> list[str | int]:
    """The names of its first `count` arguments; the position, of one that has none."""
    names = positional_names(function)[:count]
    return [*names, *range(len(names), count)]


def positional_names(function: Callable[..., Any]) -> list[str]:
    if isinstance(function, Operator):
        return [a.name for a in schema(function).arguments if not a.keyword_only]
    called = function.forward if isinstance(function, torch.nn.Module) else function
    try:
        parameters = inspect.signature(called).parameters.values()
    except (TypeError, ValueError):  # a built-in function has no signature
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
