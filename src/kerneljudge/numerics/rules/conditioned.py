"""Backward-stable operators: the result is exact for slightly different arguments.

The arguments are perturbed, so the budget follows the condition of each problem.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call
from kerneljudge.numerics.formats import ROUNDING, Arithmetic
from kerneljudge.numerics.rules.base import ErrorOf, Kind, Rule, outputs, register
from kerneljudge.numerics.tensors import is_inexact, leaves, tensors

Backward = Callable[[Call, Arithmetic], dict[str, Tensor]]
# OpenCL allows its special functions 16 ULPs. At the worst-element limit that is this much noise.
_SPECIAL_ROUNDOFFS = 4


def _relative(*names: str) -> Backward:
    """Two roundings of each named argument, or of every floating one."""

    def backward(call: Call, arithmetic: Arithmetic) -> dict[str, Tensor]:
        chosen = {name: call.get(name) for name in names or call.named}
        return {k: v.abs() * (2 * arithmetic.u) for k, v in chosen.items() if is_inexact(v)}

    return backward


def _each_output(noise: Callable[[Call, Tensor, Arithmetic], Tensor]) -> ErrorOf:
    def every(call: Call, truth: Any, arithmetic: Arithmetic) -> list[Tensor | None]:
        return [noise(call, out, arithmetic) if is_inexact(out) else None for out in leaves(truth)]

    return every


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
        noise=_each_output(_own_size),
        backward=_relative(),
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
        backward=_relative(),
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


def _longest(call: Call) -> int:
    return max((size for tensor in call.tensors() for size in tensor.shape), default=1)


def _normwise(tensor: Tensor, dims: list[int], steps: int, arithmetic: Arithmetic) -> Tensor:
    """The noise of a sum of `steps` terms that are as large as the tensor's typical element."""
    squares = tensor.abs().nan_to_num(0, 0).square()
    typical = squares.mean(dims, keepdim=True) if dims else squares
    return (squares + typical).sqrt() * (ROUNDING * arithmetic.u * math.sqrt(2 * (steps + 2)))


def _matrix_noise(call: Call, tensor: Tensor, arithmetic: Arithmetic) -> Tensor:
    order = max(size for matrix in call.tensors() for size in (1, *matrix.shape[-2:]))
    return _normwise(tensor, [-2, -1][2 - min(2, tensor.dim()) :], order, arithmetic)


def _matrix_backward(call: Call, arithmetic: Arithmetic) -> dict[str, Tensor]:
    matrices = {k: v for k, v in call.named.items() if is_inexact(v) and k not in ("atol", "rtol")}
    return {name: _matrix_noise(call, matrix, arithmetic) for name, matrix in matrices.items()}


def stable(kind: Kind, reason: str, **more: Any) -> Rule:
    return Rule(kind, reason, noise=_each_output(_matrix_noise), backward=_matrix_backward, **more)


def _with_working_rank(call: Call, arithmetic: Arithmetic) -> Any:
    """The default rank cut-off depends on the dtype, and must not shrink with the promotion."""
    cutoff = 2 * arithmetic.u * max(call["self"].shape[-2:])
    if "rcond" in call.named:
        return call.replace(rcond=call.get("rcond", cutoff)).run()
    if call["rtol"] is None and call["atol"] is None:
        tensor = "tensor" in str(call.op)
        call = call.replace(rtol=call["self"].real.new_tensor(cutoff) if tensor else cutoff)
    return call.run()


_STABLE = "Exact for a matrix within a sum's noise of the one given, in norm."
_PRIVATE = f"{_STABLE} The factors kept for the backward pass are private to a backend."
register(
    """cholesky cholesky_inverse cholesky_solve linalg_cholesky_ex linalg_householder_product
    linalg_inv_ex linalg_ldl_solve linalg_lu_solve linalg_matrix_exp linalg_solve_triangular ormqr
    triangular_solve""",
    stable(Kind.LINALG, _STABLE),
)
register("_linalg_det _linalg_solve_ex", stable(Kind.LINALG, _PRIVATE, scratch=outputs(1, 2)))
register("_linalg_slogdet", stable(Kind.LINALG, _PRIVATE, scratch=outputs(2, 3)))
register(
    "linalg_pinv linalg_lstsq",
    stable(
        Kind.LINALG,
        f"{_STABLE} The truth keeps the rank cut-off of the working precision.",
        truth=_with_working_rank,
    ),
)


def _binned(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Tensor:
    noise = _normwise(truth, list(range(truth.dim())), call["self"].numel(), arithmetic)
    return noise + truth.abs() * (_edges_in_widths(call) * arithmetic.u)


def _edges_in_widths(call: Call) -> float:
    """A density divides by the difference of two edges, which are rounded unless given."""
    if not call.get("density") or tensors(call["bins"]):
        return 0.0
    points, bins = call["self"], call["bins"]
    if isinstance(bins, int):
        points, bins = points.reshape(-1, 1), [bins]
    axes = torch.ops.aten._histogramdd_bin_edges(points, bins, range=call["range"])
    return sum(float(edges.abs().max() / edges.diff().min()) for edges in axes)


def _bin_position(call: Call, arithmetic: Arithmetic) -> dict[str, Tensor]:
    size = call["self"].abs()
    shifts = {"self": (size + size.max()) * (2 * arithmetic.u)} if size.numel() else {}
    if (weight := call.get("weight")) is not None:  # they may cancel, in a bin or in their total
        shifts["weight"] = weight.abs() * (ROUNDING * arithmetic.u * math.sqrt(weight.numel() + 2))
    return shifts


register(
    """histc histogram _histogramdd_bin_edges _histogramdd_from_bin_cts
    _histogramdd_from_bin_tensors""",
    Rule(
        Kind.SUM,
        "A value within rounding of a bin's edge may fall on either side; weights are summed. "
        "A density carries the rounding of its edges, and of the total weight.",
        noise=_each_output(_binned),
        backward=_bin_position,
    ),
)


def _ctc(call: Call, truth: Any, arithmetic: Arithmetic) -> Any:
    steps = ROUNDING * arithmetic.u * math.sqrt(3 * (len(call["log_probs"]) + 2))
    if "grad" not in call.named:
        return [(truth[0].abs() + 1) * steps, None]
    loss = call["neg_log_likelihood"].abs().nan_to_num(0, 0).view(1, -1, 1)
    shares = truth.abs() + call["log_probs"].exp() * call["grad"].abs().view(1, -1, 1)
    return shares * (loss + 1) * (2 * steps)


register(
    "_ctc_loss _ctc_loss_backward",
    Rule(
        Kind.SUM,
        "Each time step rounds log-probabilities the size of the loss, and the gradient "
        "exponentiates them. The lattice is private to a backend.",
        noise=_ctc,
        scratch=outputs(1),
    ),
)


def _generic(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Tensor:
    return _normwise(truth, list(range(truth.dim())), _longest(call), arithmetic)


GENERIC = Rule(
    Kind.GENERIC,
    "Arguments two roundings away, and the noise of a sum as long as the longest dimension, "
    "relative to the result's RMS. Results that rest on this are labelled `generic`.",
    noise=_each_output(_generic),
    backward=_relative(),
)
