"""Quantising inside a function: part of it, but for the codes that noise can turn."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.formats import roundoff
from kerneljudge.numerics.nested import leaves
from kerneljudge.numerics.worlds import LIKELY_WORLDS, REACH, reach, uniform

_WHOLE = frozenset(("add", "sub", "rsub", "mul", "sum", "cumsum", "mm", "bmm"))
_ROUNDINGS = {"round": torch.round, "floor": torch.floor, "ceil": torch.ceil, "trunc": torch.trunc}


def quantiser(call: Call) -> tuple[Tensor, Callable[[Tensor], Tensor]] | None:
    """If it casts to float8 or an integer, or rounds: its argument, and that map in float64."""
    name = family(call.op)
    if name in _ROUNDINGS and not call.get("decimals") and call["self"].is_floating_point():
        return call["self"], _ROUNDINGS[name]
    if name == "_to_copy":
        source, target = call["self"], call.get("dtype", call["self"].dtype)
    elif name == "copy" and isinstance(call["src"], Tensor):
        source, target = call["src"], call["self"].dtype
    else:
        return None
    if not source.is_floating_point() or target in (source.dtype, torch.bool):
        return None
    if not target.is_floating_point and not target.is_complex:
        return source, torch.trunc
    return (source, lambda values: values.to(target).double()) if target.itemsize == 1 else None


def codes_in(world: int, lanes: Sequence[Tensor], code_of: Callable[[Tensor], Tensor]) -> Tensor:
    """A value that noise can carry over a boundary takes the neighbouring code in some worlds."""
    truth = lanes[0]
    codes = code_of(truth)
    if world == 0:
        return codes
    far = reach(lanes)
    if world in LIKELY_WORLDS:
        normal = torch.special.ndtri(uniform(truth, seed=world)).clamp_(-REACH, REACH)
        moved = code_of(truth + far * normal / REACH)
    else:
        # One pair of worlds looks up first, and one down. A value moves in one world of each.
        pair, member = divmod(world - LIKELY_WORLDS.stop, 2)
        step = far * ((uniform(truth, seed=pair) < 0.5) == bool(member)) * (-1) ** pair
        moved = code_of(truth + step)
        moved = torch.where(moved == codes, code_of(truth - step), moved)
    return torch.where(moved.isfinite(), moved, codes)


def is_exact(call: Call, result: Any) -> bool:
    """Whether no kernel would round here: it scales by a power of two, or has whole numbers only.

    Were noise put on a code plus its zero point, the cast that follows could take one off it.
    """
    name = family(call.op)
    if not isinstance(result, Tensor) or not result.is_floating_point() or result.itemsize == 1:
        return False
    if name in ("exp2", "pow", "ldexp"):
        return _all(_is_power_of_two, result)
    factors = {"mul": ("other", "self"), "div": ("other",)}.get(name, ())
    if any(_all(_is_power_of_two, call[factor]) for factor in factors):
        return True

    def is_whole(values: Tensor) -> Tensor:
        return (values % 1 == 0) & (values.abs() <= 1 / roundoff(result.dtype))

    numbers = (leaf for leaf in leaves(call.args) if isinstance(leaf, Tensor | float))
    return name in _WHOLE and all(_all(is_whole, value) for value in (result, *numbers))


def _is_power_of_two(values: Tensor) -> Tensor:
    return values.frexp().mantissa.abs() == 0.5


def _all(test: Callable[[Tensor], Tensor], value: Any) -> bool:
    values = value if isinstance(value, Tensor) else torch.tensor(float(value), dtype=torch.float64)
    # The first element spares reading the rest, nearly always.
    parts = (values[(slice(1),) * values.dim()], values)
    return not values.is_complex() and all(bool(test(part.double()).all()) for part in parts)
