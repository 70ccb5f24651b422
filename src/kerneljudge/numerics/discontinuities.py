"""Operators whose noisy lanes are not simply evaluated: products, kinks and decisions.

A rounding error rarely reaches a kink or a jump, and a few lanes may all miss one that an honest
kernel happens to cross. So there the lanes reach further than their noise.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.formats import Arithmetic
from kerneljudge.numerics.tensors import is_inexact
from kerneljudge.numerics.unfused import run_as_usual

_FACTORS = {"mm": ("self", "mat2"), "addmm": ("mat1", "mat2"), "convolution": ("input", "weight")}
_LEAST_ELEMENTS = 1 << 14
_CLEAR_OF_UNDERFLOW = 2.0**16

_FLAT = frozenset(("relu", "clamp", "clamp_min", "clamp_max", "hardtanh", "softshrink"))
_STEPS = frozenset(("sign", "sgn", "floor", "ceil", "round", "trunc"))
_LEAPS = frozenset(("remainder", "fmod", "floor_divide", "frac", "threshold", "hardshrink"))
_GATED = frozenset(f"{name}_backward" for name in ("threshold", "hardtanh", "leaky_relu", "elu"))
_KINK_REACH, _JUMP_REACH = 3, 2


def linear_lanes(lanes: Sequence[Call], truth: Any, arithmetic: Arithmetic) -> list[Tensor] | None:
    """A product with one noisy factor: the noise alone is multiplied, which float32 can do."""
    first, factors = lanes[0], _FACTORS.get(family(lanes[0].op))
    if factors is None or arithmetic.working != torch.float32 or truth.dtype != torch.float64:
        return None
    if max(first[name].numel() for name in factors) < _LEAST_ELEMENTS:
        return None
    noisy = [k for k, v in first.named.items() if isinstance(v, Tensor) and v is not lanes[1][k]]
    if len(noisy) != 1 or noisy[0] not in factors:
        return None
    name = noisy[0]
    product = first.replace(**{k: first[k].float() for k in factors if k != name}, bias=None)
    if "beta" in first.named:
        product = product.replace(self=truth.new_zeros((), dtype=torch.float32))
    values = []
    for lane in lanes[1:]:
        noise = (lane[name] - first[name]).mul_(_CLEAR_OF_UNDERFLOW).float()
        moved = run_as_usual(product.replace(**{name: noise}))
        values.append(torch.add(truth, moved, alpha=1 / _CLEAR_OF_UNDERFLOW))
    return values


def near_kinks(lanes: Sequence[Call], rows: list[list[Any]]) -> None:
    """Give an element within reach of a kink the noise that the flat side would hide."""
    first = lanes[0]
    if family(first.op) not in _FLAT or first["self"] is lanes[1]["self"]:
        return
    if first.written() or not is_inexact(first["self"]):
        return
    truth = rows[0][0]
    centre = first["self"]
    _mirror_if_all_flat(lanes, rows)
    reach = (lanes[1]["self"] - centre).abs_()
    for lane in lanes[2:]:
        torch.maximum(reach, (lane["self"] - centre).abs_(), out=reach)
    up, down = (
        first.replace(self=centre.add(reach, alpha=sign * _KINK_REACH)).run() for sign in (1, -1)
    )
    # Flat on one side of the truth only.
    near = ((up == truth) != (down == truth)) & reach.isfinite()
    if bool(near.any()):
        bent = torch.where(near, truth + (up + down - 2 * truth) / _KINK_REACH, truth)
        for row in rows[1:]:
            row[0] = torch.where(row[0] == truth, bent, row[0])


def _mirror_if_all_flat(lanes: Sequence[Call], rows: list[list[Any]]) -> None:
    """Lanes that all end on the flat side show how far the kink is, and not how large the noise.

    That is no rare chance in a deep network, whose earlier kinks turn noise into a bias.
    """
    truth, one, *others = (row[0] for row in rows)
    flat = one != truth
    for other in others:
        flat &= other == one
    if others and bool(flat.any()):
        mirrored = lanes[0].replace(self=2 * lanes[0]["self"] - lanes[1]["self"]).run()
        rows[1][0] = torch.where(flat & mirrored.isfinite(), mirrored, one)


def jumps(call: Call) -> bool:
    name = family(call.op)
    return name in _STEPS or name in _LEAPS or name.endswith("_backward")


def decided(lane: Call, first: Call, truth: Sequence[Any]) -> tuple[Call, list[bool]] | None:
    """The lane with more noise where it decides something, and the outputs to take from that."""
    name = family(first.op)
    stepped = name in _STEPS or name in _GATED
    taken = [isinstance(out, Tensor) and (stepped or not is_inexact(out)) for out in truth]
    names = ("self",) if name in _GATED else ("self", "other")
    noisy = [k for k in names if is_inexact(first.get(k)) and lane[k] is not first[k]]
    if not any(taken) or not noisy:
        return None
    further = {
        k: torch.where(first[k].isfinite(), first[k].lerp(lane[k], _JUMP_REACH), lane[k])
        for k in noisy
    }
    return lane.replace(**further), taken
