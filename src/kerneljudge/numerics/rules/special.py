"""Special functions and orthogonal polynomials."""

from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call
from kerneljudge.numerics.formats import Arithmetic
from kerneljudge.numerics.rules.base import Kind, Rule, register
from kerneljudge.numerics.rules.conditioned import each_output, relative_shifts
from kerneljudge.numerics.tensors import is_inexact

# OpenCL allows its special functions 16 ULPs. At the worst-element limit that is this much noise.
_SPECIAL_ROUNDOFFS = 4


def _own_size(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Tensor:
    return truth.abs() * (_SPECIAL_ROUNDOFFS * arithmetic.u)


SPECIAL = register(
    """erfinv i0 special_erfcx special_i0e special_i1 special_i1e special_log_ndtr special_ndtri
    special_modified_bessel_i0 special_modified_bessel_i1 special_modified_bessel_k0
    special_modified_bessel_k1 special_scaled_modified_bessel_k0 special_scaled_modified_bessel_k1
    special_zeta polygamma polar""",
    Rule(
        Kind.SPECIAL,
        "A few ULPs of a result for arguments two roundings away. "
        "Elementary functions of complex numbers use this rule too.",
        noise=each_output(_own_size),
        backward=relative_shifts(),
    ),
)


def _near_zeros(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Tensor:
    return (truth.abs() + 1) * (_SPECIAL_ROUNDOFFS * arithmetic.u)


register(
    """digamma lgamma igamma igammac special_airy_ai special_bessel_j0 special_bessel_j1
    special_bessel_y0 special_bessel_y1 special_spherical_bessel_j0""",
    Rule(
        Kind.SPECIAL,
        "As other special functions, but these are differences of terms near 1, "
        "so libraries bound the absolute error where the result is small.",
        noise=_near_zeros,
        backward=relative_shifts(),
    ),
)


def _recurrence(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Any:
    degree = torch.as_tensor(call["n"], device=truth.device)
    before = call.replace(n=call["n"] - 1).run()
    return (truth.abs() + before.abs()) * (degree.abs() + 1) * arithmetic.u


def _polynomial(call: Call, arithmetic: Arithmetic) -> Any:
    """PyTorch's recurrences return an unset variable at NaN, and subtract infinities."""
    truth = call.run()
    x, degree = (torch.as_tensor(call[name], device=truth.device) for name in ("x", "n"))
    leading = (-x if "laguerre" in str(call.op) else x) ** degree.long()
    return torch.where(~x.isfinite() & (degree >= 1), leading, truth)


register(
    " ".join(
        [f"special_{s}chebyshev_polynomial_{kind}" for s in ("", "shifted_") for kind in "tuvw"]
        + ["special_hermite_polynomial_h", "special_hermite_polynomial_he"]
        + ["special_laguerre_polynomial_l", "special_legendre_polynomial_p"]
    ),
    Rule(
        Kind.SPECIAL,
        "A three-term recurrence: n roundings the size of its last two values.",
        noise=_recurrence,
        truth=_polynomial,
        backward=lambda call, arithmetic: (
            {"x": (call["x"].abs() + 1) * arithmetic.u} if is_inexact(call["x"]) else {}
        ),
    ),
)
