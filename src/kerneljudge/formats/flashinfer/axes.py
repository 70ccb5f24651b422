"""The sizes of a definition's axes: resolving, checking and choosing them."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from kerneljudge.errors import InputError
from kerneljudge.formats.flashinfer.expressions import (
    Expression,
    NotAnExpression,
    Unknown,
    expression,
)
from kerneljudge.formats.flashinfer.schema import Definition, Operand

Sizes = dict[str, int]

BATCH = re.compile(r"batch(_size)?$|num_seqs$|^b$", re.IGNORECASE)
POOL = re.compile(r"^num_pages$|pool|cache_size|max_seq")  # what an index input points into
# For a workload made from the axes alone. A pool has room for all the entries that point into it.
_MADE_SIZES = (
    (BATCH, 2),
    (re.compile(r"^len_"), 3),
    (re.compile(r"heads$"), 2),
    (re.compile(r"pool|cache_size"), 3),
    (POOL, 13),
    (re.compile(r"kv"), 11),
    (re.compile(""), 5),
)
_MOST_REPAIRS = 40
_MOST_ELEMENTS = 1 << 59  # so that the bytes of any type can be counted in 63 bits


def resolved(definition: Definition, given: Mapping[str, int], complete: bool = True) -> Sizes:
    """The given sizes, with the constants and the expressions that follow."""
    sizes = {n: axis.value or 0 for n, axis in definition.axes.items() if axis.type == "const"}
    sizes |= given
    for name, size in sizes.items():
        _check_countable(size, f"{definition.name}: axes.{name}")
    pending = [n for n, axis in definition.axes.items() if axis.type == "expr" and n not in sizes]
    while ready := [n for n in pending if formula(definition, n).names <= sizes.keys()]:
        for name in ready:
            sizes[name] = _size(definition, name, sizes)
            pending.remove(name)
    if pending and complete:
        raise InputError(f"{definition.name}: axes.{pending[0]}.expression: it depends on itself.")
    if complete:
        for name, operand in (definition.inputs | definition.outputs).items():
            count = math.prod(filter(None, shape_of(operand, sizes)))
            _check_countable(count, f"{definition.name}: {name}")
    return sizes


def formula(definition: Definition, name: str) -> Expression:
    return expression(definition.axes[name].expression or "")


def variables(definition: Definition) -> list[str]:
    return [name for name, axis in definition.axes.items() if axis.type == "var"]


def shape_of(operand: Operand, sizes: Mapping[str, int]) -> list[int]:
    names = map(str, operand.shape or ())
    return [int(name) if name.isdecimal() else sizes[name] for name in names]


def elements(definition: Definition, given: Mapping[str, int]) -> int:
    """How many all its inputs and outputs have."""
    sizes = resolved(definition, given)
    operands = (*definition.inputs.values(), *definition.outputs.values())
    return sum(math.prod(shape_of(operand, sizes)) for operand in operands)


def sizes_of(definition: Definition, arguments: Sequence[Any]) -> Sizes:
    """The axes that these arguments show."""
    return {
        str(name): size
        for operand, value in zip(definition.inputs.values(), arguments, strict=True)
        if isinstance(value, Tensor)
        for name, size in zip(operand.shape or (), value.shape, strict=False)
        if name in definition.axes
    }


def constraints(definition: Definition) -> list[Expression]:
    return [expression(t) for t in definition.constraints or () if not _objection(definition, t)]


def unread_constraints(definition: Definition) -> Iterator[str]:
    for text in definition.constraints or ():
        if why := _objection(definition, text):
            yield f"The constraint '{text[:80]}' is not applied: {why}."


def broken_constraint(
    definition: Definition, sizes: Sizes, arguments: Sequence[Any] | None = None
) -> Expression | None:
    """The first that fails. Without `arguments`, those on the inputs' values are passed over."""
    known: dict[str, Any] = dict(sizes)
    if arguments is not None:
        known |= dict(zip(definition.inputs, arguments, strict=True))
    else:
        for name, operand in definition.inputs.items():
            if operand.shape is not None:
                known[name] = torch.empty(shape_of(operand, sizes), device="meta")
    for constraint in constraints(definition):
        try:
            if not constraint.value(known):
                return constraint
        except Unknown:
            continue
        except (ArithmeticError, AttributeError, IndexError, RuntimeError, TypeError):
            return constraint
    return None


def made_axes(definition: Definition) -> Sizes:
    return {
        name: next(size for pattern, size in _MADE_SIZES if pattern.search(name))
        for name in variables(definition)
    }


def repaired(definition: Definition, axes: Sizes, fixed: Collection[str] = ()) -> Sizes:
    """Variable axes other than `fixed`, changed until the constraints hold."""
    axes = dict(axes)
    for _ in range(_MOST_REPAIRS):
        sizes = resolved(definition, axes)
        broken = broken_constraint(definition, sizes)
        if broken is None:
            return axes
        free = [name for name in axes if name in broken.names and name not in fixed]
        equated = broken.equated()
        if equated and equated[0] in free and equated[1].names <= sizes.keys():
            axes[equated[0]] = int(equated[1].value(sizes))
        elif change := _least_change(definition, axes, free, broken):
            axes |= change
        else:
            break
    assert broken is not None
    shown = ", ".join(f"{name}={size}" for name, size in axes.items())
    raise InputError(f"{definition.name}: constraints: '{broken.text}' fails at {shown}.")


def _least_change(
    definition: Definition, axes: Sizes, free: list[str], broken: Expression
) -> Sizes | None:
    for size in (*range(1, 65), *(1 << power for power in range(7, 17))):
        for name in free:
            changed = resolved(definition, axes | {name: size})
            if broken_constraint(definition, changed) is not broken:
                return {name: size}
    return None


def _size(definition: Definition, name: str, sizes: Sizes) -> int:
    where = f"{definition.name}: axes.{name}.expression"
    try:
        size = formula(definition, name).value(sizes)
    except (ArithmeticError, AttributeError, TypeError) as error:
        raise InputError(f"{where}: {error}.") from None
    _check_countable(size, where)
    if size < 0 or size % 1 != 0:
        raise InputError(f"{where}: it gives {size}, which is no size.")
    return int(size)


def _check_countable(size: float, where: str) -> None:
    if abs(size) > _MOST_ELEMENTS:
        raise InputError(f"{where}: it is larger than any tensor can be (2^59 elements).")


def _objection(definition: Definition, text: str) -> str | None:
    try:
        unknown = expression(text).names - definition.axes.keys() - definition.inputs.keys()
    except NotAnExpression as why:
        return str(why)
    return f"unknown axis '{min(unknown)}'" if unknown else None
