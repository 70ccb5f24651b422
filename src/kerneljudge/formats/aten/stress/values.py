"""Kinds of values, and which operators can be held to each."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kerneljudge.core.case import CaseRng
from kerneljudge.formats.aten.stress.traits import Trait
from kerneljudge.inputs import values as search
from kerneljudge.inputs.floats import Change
from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.rules import rule_for
from kerneljudge.numerics.rules.base import Kind

# Each takes the shape, and how many decades either side of 1 the type comfortably holds.
Draw = Callable[[CaseRng, Any, float], Tensor]


def _changed(change: Change) -> Draw:
    """Normal values, under one of the search's changes."""

    def draw(rng: CaseRng, shape: Any, decades: float) -> Tensor:
        normal = rng.normal(shape)
        return change(normal, 1.0, rng) if normal.numel() else normal

    return draw


def _over_decades(rng: CaseRng, shape: Any, decades: float) -> Tensor:
    return rng.normal(shape).sign() * 10 ** ((2 * rng.uniform(shape) - 1) * decades)


# An intermediate that is kept in float16 overflows or vanishes, while the result is in range.
BEYOND_INTERMEDIATES = {
    "overflowing squares": _changed(search.LARGE_SQUARES.change),
    "overflowing sums": _changed(search.LARGE_SUMS.change),
    "cancelling": _changed(search.CANCELLING.change),
    "underflowing squares": _changed(search.scaled(1e-4)),
}
PATTERNED = {
    "ascending": _changed(search.ASCENDING.change),
    "outlying": _changed(search.LAST_OUTLIER.change),
    "partly zero": _changed(search.ZERO_ROW.change),
}
VALUES: dict[str, Draw] = {
    "signed": lambda rng, shape, _: rng.normal(shape),
    "positive": lambda rng, shape, _: rng.uniform(shape),
    "negative": lambda rng, shape, _: -1 - 9 * rng.uniform(shape),
    "moderate": lambda rng, shape, _: 40 * rng.uniform(shape) - 20,
    "offset": lambda rng, shape, decades: rng.normal(shape) + 10 ** (decades / 2),
    "far negative": lambda rng, shape, decades: rng.normal(shape) - 200 * decades,
    "large": _changed(search.scaled(150)),
    "small": _changed(search.scaled(3e-3)),
    "tiny": lambda rng, shape, decades: rng.normal(shape) * 10**-decades,
    "wide-range": _over_decades,
    "extreme": lambda rng, shape, decades: _over_decades(rng, shape, 30 if decades > 3 else 4.5),
    "ties": lambda rng, shape, _: (rng.normal(shape) * 3).round() / 2,
    "NaN": _changed(search.sprinkled(math.nan)),
    "infinite": _changed(search.sprinkled(math.inf, -math.inf)),
    "masked": _changed(search.masked),
    **BEYOND_INTERMEDIATES,
    **PATTERNED,
}
NON_FINITE = ("NaN", "infinite", "masked")
_HARD = (Kind.EXACT, Kind.CHOICE, Kind.ROUNDING, Kind.ELEMENTARY)
MATRIX_KINDS = (Kind.LINALG, Kind.FACTORISATION)


def applies(values: str, call: Call) -> bool:
    """Whether honest kernels agree on such values."""
    kind = rule_for(call).kind
    if kind in MATRIX_KINDS:
        return values in ("signed", "positive", "large", "small")
    if any(tensor.is_complex() for tensor in call.tensors()):
        return values not in (*NON_FINITE, "extreme")  # C leaves much of this open
    if values == "extreme":  # an honest formula's intermediates may overflow
        return kind in _HARD
    return not (values in NON_FINITE and Trait.SPREADS_NAN.of(call.op))


def is_indeterminate(values: str, call: Call, results: list[Tensor]) -> bool:
    """Whether a composite meets inf - inf or 0·inf, where formulas give NaN or the limit."""
    if values not in ("infinite", "masked") or rule_for(call).kind in _HARD:
        return False
    return any(bool(result.isnan().any()) for result in results if result.itemsize > 1)


def draw(values: str, like: Tensor, rng: CaseRng) -> Tensor:
    """Contiguous values of that kind, in the tensor's shape and type."""
    shape, dtype = like.shape, like.dtype
    if dtype == torch.bool:
        return rng.uniform(shape) < rng.python.choice((0.5, 0.5, 0.02, 0.98))
    if not (dtype.is_floating_point or dtype.is_complex):
        return _integers(values, like, rng)
    decades = 6.0 if torch.finfo(dtype).max > 1e30 else 3.0
    drawn = VALUES[values](rng, shape, decades)
    if dtype.is_complex:
        drawn = torch.complex(drawn, VALUES[values](rng, shape, decades))
    if dtype.to_real() == torch.float64 and values != "ties":  # fill the low bits too
        return drawn.to(dtype) * (1 + rng.uniform(shape).double() * 2**-24)
    return drawn.to(dtype)


def _integers(values: str, like: Tensor, rng: CaseRng) -> Tensor:
    limits = torch.iinfo(like.dtype)
    # Past what float32, or float64, holds exactly, and yet short of overflow in a sum.
    top = limits.max // 1024 if values in ("wide-range", "extreme") and like.itemsize > 2 else 100
    top = 3 if values in ("ties", "small", "tiny") else top
    low = 0 if values in ("positive", "offset") else max(limits.min, -top)
    return rng.integers(low, top, like.shape).to(like.dtype)


def conditioned(call: Call, matrix: Tensor) -> Tensor:
    """A square matrix that the operator can factor or solve with; others are left as they are."""
    if matrix.dim() < 2 or matrix.shape[-1] != matrix.shape[-2] or not matrix.numel():
        return matrix
    order, size = matrix.shape[-1], float(matrix.abs().max())
    identity = torch.eye(order, dtype=matrix.dtype)
    if Trait.POSITIVE_DEFINITE.of(call.op):
        square = matrix @ matrix.mH / (size * order)
        return (square + square.mH) / 2 + size * identity
    if Trait.TRIANGULAR.of(call.op):  # a random triangle is nearly singular
        return matrix / (size * order) + identity * (1 + matrix.abs() / size)
    return matrix / (size * math.sqrt(order)) if "exp" in family(call.op) else matrix
