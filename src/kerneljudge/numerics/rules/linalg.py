"""Linear algebra that is backward stable: exact for a matrix near the one given."""

from typing import Any

from torch import Tensor

from kerneljudge.numerics.calls import Call
from kerneljudge.numerics.formats import Arithmetic
from kerneljudge.numerics.rules.base import Kind, Rule, outputs, register
from kerneljudge.numerics.rules.conditioned import each_output, normwise
from kerneljudge.numerics.tensors import is_inexact


def _matrix_noise(call: Call, tensor: Tensor, arithmetic: Arithmetic) -> Tensor:
    order = max(size for matrix in call.tensors() for size in (1, *matrix.shape[-2:]))
    return normwise(tensor, [-2, -1][2 - min(2, tensor.dim()) :], order, arithmetic)


def _matrix_backward(call: Call, arithmetic: Arithmetic) -> dict[str, Tensor]:
    matrices = {k: v for k, v in call.named.items() if is_inexact(v) and k not in ("atol", "rtol")}
    return {name: _matrix_noise(call, matrix, arithmetic) for name, matrix in matrices.items()}


def stable(kind: Kind, reason: str, **more: Any) -> Rule:
    return Rule(kind, reason, noise=each_output(_matrix_noise), backward=_matrix_backward, **more)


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
