"""Quantising inside a function: part of it, but for the codes that noise can turn."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.worlds import LIKELY_WORLDS, REACH, reach, uniform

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
    """Whether no kernel would round here: a scaling by a power of two, or work on exponents."""
    name = family(call.op)
    if name in ("mul", "div") and not call.get("rounding_mode"):
        return _is_power_of_two(call["other"]) or (name == "mul" and _is_power_of_two(call["self"]))
    if name in ("exp2", "pow", "ldexp"):
        return _is_power_of_two(result)
    return name in ("add", "sub", "rsub") and _is_exponent(result) and _is_exponent(call["self"])


def _is_power_of_two(value: Any) -> bool:
    values = torch.as_tensor(value, dtype=None if isinstance(value, Tensor) else torch.float64)
    if values.is_complex():
        return False
    # The first element spares reading the rest, nearly always.
    parts = (values[(slice(1),) * values.dim()], values)
    return all(bool((part.double().frexp().mantissa.abs() == 0.5).all()) for part in parts)


def _is_exponent(value: Any) -> bool:
    if not isinstance(value, Tensor) or value.is_complex():
        return False
    parts = (value[(slice(1),) * value.dim()].double(), value)
    return all(bool(((part % 1 == 0) & (part.abs() < 256)).all()) for part in parts)
