"""Hard ULP limits for arithmetic and the elementary functions.

A published limit is the larger of the CUDA C++ Programming Guide's (plus 0.5, since it counts
from the rounded result) and the OpenCL C specification's, so that ordinary GPU kernels pass.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call
from kerneljudge.numerics.formats import ROUNDING, Arithmetic
from kerneljudge.numerics.rules.base import ErrorOf, Kind, Rule, register, stored
from kerneljudge.numerics.rules.exact import MOVEMENT


def ulps(count: float, more: Callable[[Call, Tensor], Tensor] | None = None) -> ErrorOf:
    """A limit of `count` ULPs, plus `more` where the argument's own rounding is magnified."""

    def limit(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Tensor:
        return arithmetic.ulp(truth) * (count + more(call, truth) if more else count)

    return limit


def one_rounding(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Tensor:
    return truth.abs().mul_(ROUNDING * arithmetic.u)


def _scaled_term(call: Call) -> Any:
    return abs(call["self" if "rsub" in str(call.op) else "other"]) * abs(call["alpha"])


def _term_u(arithmetic: Arithmetic) -> float:
    return arithmetic.u + arithmetic.stored_u


def _add_limit(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Any:
    scaling = 0.0 if abs(call["alpha"]) == 1 else _term_u(arithmetic) * _scaled_term(call)
    return arithmetic.ulp(truth) / 2 + scaling


def _add_noise(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Any:
    # Relative to the operands, so that a kernel may distribute: (x - m) * s as x * s - m * s.
    return truth.abs().add_(_scaled_term(call)).mul_(ROUNDING * arithmetic.u)


register(
    "add sub rsub",
    Rule(
        Kind.ROUNDING,
        "0.5 ULP. When `alpha` is not 1, the scaled term is rounded too, to the result's type.",
        limit=_add_limit,
        noise=_add_noise,
    ),
)
register("mul", Rule(Kind.ROUNDING, "0.5 ULP.", limit=ulps(0.5), noise=one_rounding))
register(
    "leaky_relu leaky_relu_backward _prelu_kernel softshrink",
    Rule(Kind.ROUNDING, "A selection and one rounding: 0.5 ULP.", limit=ulps(0.5)),
)
register(
    "deg2rad rad2deg",
    Rule(Kind.ROUNDING, "A rounded constant (up to 1 ULP) and a product: 1.5 ULPs.", ulps(1.5)),
)
register("sqrt", Rule(Kind.ROUNDING, "3 ULPs, as published.", limit=ulps(3)))
register("reciprocal", Rule(Kind.ROUNDING, "2.5 ULPs, as published for division.", ulps(2.5)))


def _rounded_quotient(call: Call) -> Any:
    quotient = torch.true_divide(call["self"], call["other"])
    return stored(quotient).trunc() if call.get("rounding_mode") == "trunc" else quotient.floor()


_INTEGRAL_QUOTIENT = register(
    "floor_divide",
    Rule(
        Kind.COMPOSITE,
        "A quotient within rounding of an integer may fall on either side of it.",
        parts=_rounded_quotient,
    ),
)
register(
    "div",
    Rule(
        Kind.ROUNDING,
        "2.5 ULPs, as published, which admits multiplying by a reciprocal. "
        "With a rounding mode, as `floor_divide`.",
        limit=ulps(2.5),
        unless=lambda call: _INTEGRAL_QUOTIENT if call.get("rounding_mode") else None,
    ),
)
register(
    "fmod remainder",
    Rule(
        Kind.ROUNDING,
        "x - q·y rounds a product the size of x, then the difference.",
        limit=lambda call, truth, arithmetic: (
            arithmetic.ulp(truth) + arithmetic.u * (abs(call["self"]) + truth.abs())
        ),
    ),
)


def _round_to_decimals(call: Call) -> Any:
    scale = 10.0 ** call["decimals"]
    return (call["self"] * scale).round() / scale


_DECIMALS = Rule(Kind.COMPOSITE, "Scale, round and scale back.", parts=_round_to_decimals)
register(
    "round",
    Rule(
        Kind.EXACT,
        "Ties go to even. With `decimals`, the scaling's rounding may move a near tie.",
        unless=lambda call: _DECIMALS if call.get("decimals") else None,
    ),
)


def _published(families: str, count: float) -> Rule:
    rule = Rule(Kind.ELEMENTARY, f"{count:g} ULPs, as published.", limit=ulps(count))
    return register(families, rule)


def _with_a_zero(families: str, count: float, reason: str = "") -> None:
    """Textbook formulas and a GPU's intrinsics reach these zeros by cancelling terms near 1."""

    def limit(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Tensor:
        is_absolute = arithmetic.precision == "fast-math"
        return arithmetic.ulp(truth.abs().clamp_(min=1) if is_absolute else truth) * count

    reason = reason or f"{count:g} ULPs, as published."
    reason += " With `fast-math`, a result below 1 has the ULP of 1."
    register(families, Rule(Kind.ELEMENTARY, reason, limit=limit))


_with_a_zero(
    "log1p",
    4,
    "2 ULPs are published, but GPU languages lack it, and the textbook log(w)·x/(w-1) with "
    "w = 1+x carries log's 3 ULPs and two more roundings: 4 ULPs.",
)
_with_a_zero("log log2 log10 expm1", 3)
_with_a_zero("sin cos asin acos asinh", 4)
_with_a_zero("acosh", 4.5)
_with_a_zero("tan tanh atan atanh", 5)
_with_a_zero("erf", 16)
_published("rsqrt", 2.5)
_published("exp2", 3)
_HYPOT = _published("hypot", 4)
_published("atan2 angle", 6)

register(
    "abs sgn",
    Rule(
        Kind.EXACT,
        "Exact for real numbers; for complex ones, as `hypot`.",
        unless=lambda call: _HYPOT if call["self"].is_complex() else MOVEMENT,
    ),
)
register(
    "exp",
    Rule(
        Kind.ELEMENTARY,
        "3 + 2·abs(x) ULPs: GPUs compute exp2(x·log2 e), and that product is rounded.",
        limit=ulps(3, lambda call, truth: 2 * call["self"].abs()),
    ),
)
register(
    "sinh cosh",
    Rule(
        Kind.ELEMENTARY,
        "4 ULPs, as published, plus the 2·abs(x) of exp.",
        limit=ulps(4, lambda call, truth: 2 * call["self"].abs()),
    ),
)
register(
    "erfc",
    Rule(
        Kind.ELEMENTARY,
        "16 ULPs, as published, plus 2·x² for the exp(-x²) in its tail.",
        limit=ulps(16, lambda call, truth: 2 * call["self"].clamp(min=0).square()),
    ),
)
register(
    "pow",
    Rule(
        Kind.ELEMENTARY,
        "16 ULPs, as published, plus 2·abs(y·log2 x) for the rounding in exp2(y·log2 x).",
        limit=ulps(16, lambda call, truth: 2 * truth.abs().log2().abs().nan_to_num(0, 0)),
    ),
)
register(
    "ldexp",
    Rule(
        Kind.ELEMENTARY,
        "A stored exp2 (3 ULPs, up to twice that in the result's binade), and a product.",
        limit=lambda call, truth, arithmetic: (
            6.5 * arithmetic.ulp(truth) + arithmetic.stored_u * truth.abs()
        ),
    ),
)


def _sequence_noise(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Any:
    ends = abs(call.get("start", 0)) + abs(call["end"])
    u = arithmetic.u + ROUNDING * arithmetic.stored_u * ("steps" in call.named)
    if "base" in call.named:
        return u * truth.abs() * (2 + ends * abs(math.log(abs(call["base"]) or 1)))
    return u * (truth.abs() + ends)


register(
    "arange linspace logspace",
    Rule(
        Kind.COMPOSITE,
        "start + i·step carries roundings the size of the end points, which linspace may first "
        "cast to the result's type. logspace raises to them.",
        noise=_sequence_noise,
    ),
)
