"""Factorisations have many right answers, so each is judged by what defines it."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call
from kerneljudge.numerics.compare import WORST_LIMIT, Finding, Measure, Mismatch, exactly
from kerneljudge.numerics.formats import roundoff, widen
from kerneljudge.numerics.rules.base import Kind, register
from kerneljudge.numerics.rules.linalg import stable

# What must vanish, and the matrix (or number) that its size is measured against.
Residuals = Iterator[tuple[str, Tensor, Tensor | float]]
Definition = Callable[[Call, Tensor, list[Any]], Residuals]


def _defined_by(families: str, reason: str, definition: Definition) -> None:
    def check(call: Call, got: list[Any], expected: list[Any]) -> Finding:
        matrix = call.args[0]
        if matrix.numel() == 0:
            return None
        if call.get("check_errors") is not None and (wrong := exactly(got[-1], expected[-1])):
            return wrong
        limit = WORST_LIMIT * math.sqrt(max(matrix.shape[-2:]) + 2)
        margin = 0.0
        for name, residual, scale in definition(call, widen(matrix), [*map(widen, got)]):
            size = _norm(scale) if isinstance(scale, Tensor) else scale
            error = _norm(residual)
            worst = float((error / size).masked_fill(error == 0, 0).max()) / roundoff(matrix.dtype)
            if not worst <= limit:
                message = f"{name} is {worst:,.1f} roundoffs in norm; {limit:.1f} allowed"
                return Measure(math.inf if math.isnan(worst) else worst / limit, Mismatch(message))
            margin = max(margin, worst / limit)
        return Measure(margin)

    bound = "Residuals are within 16·√(n+2)·u in the Frobenius norm."
    register(families, stable(Kind.FACTORISATION, f"{reason} {bound}", check=check))


def _norm(matrix: Tensor) -> Any:
    return torch.linalg.matrix_norm(matrix)


def _row(vector: Tensor) -> Tensor:
    return vector.unsqueeze(-2)


def _orthonormal(name: str, columns: Tensor) -> Residuals:
    identity = torch.eye(columns.shape[-1], dtype=columns.dtype, device=columns.device)
    yield f"the loss of orthogonality in {name}", columns.mH @ columns - identity, identity


def _hermitian(matrix: Tensor, upper: bool) -> Tensor:
    lower = matrix.mH if upper else matrix
    return lower.tril(-1) + lower.tril(-1).mH + lower.diagonal(0, -2, -1).real.diag_embed()


def _eigh(call: Call, matrix: Tensor, got: list[Any]) -> Residuals:
    values, vectors = got
    matrix = _hermitian(matrix, call["UPLO"].upper() == "U")
    yield "the eigenvalues' error", _row(values - torch.linalg.eigvalsh(matrix)), matrix
    if call["compute_v"]:
        yield "A·V - V·Λ", matrix @ vectors - vectors * _row(values), matrix
        yield from _orthonormal("V", vectors)


def _eig(call: Call, matrix: Tensor, got: list[Any]) -> Residuals:
    values, vectors = got
    matrix = matrix.to(vectors.dtype)
    yield "A·V - V·Λ", matrix @ vectors - vectors * _row(values), matrix
    lengths = _row(torch.linalg.vector_norm(vectors, dim=-2))
    yield "the eigenvectors' distance from unit length", lengths - 1, lengths
    # One eigenpair given twice would satisfy both of those.
    missing = values.sum(-1) - matrix.diagonal(0, -2, -1).sum(-1)
    yield "Σλ - trace", missing[..., None, None] / math.sqrt(values.shape[-1]), matrix


def _svd(call: Call, matrix: Tensor, got: list[Any]) -> Residuals:
    left, values, right = got
    yield "the singular values' error", _row(values - torch.linalg.svdvals(matrix)), matrix
    if call["compute_uv"]:
        rank = values.shape[-1]
        yield "U·S·Vh - A", left[..., :rank] * _row(values) @ right[..., :rank, :] - matrix, matrix
        yield from _orthonormal("U", left)
        yield from _orthonormal("V", right.mH)


def _qr(call: Call, matrix: Tensor, got: list[Any]) -> Residuals:
    q, r = got
    yield "R below its diagonal", r.tril(-1), 0.0
    if call.get("mode") == "r":
        yield "Rᴴ·R - Aᴴ·A", r.mH @ r - matrix.mH @ matrix, matrix.abs().mT @ matrix.abs()
    else:
        yield "Q·R - A", q @ r - matrix, matrix
        yield from _orthonormal("Q", q)


def _geqrf(call: Call, matrix: Tensor, got: list[Any]) -> Residuals:
    packed, scales = got
    rank = scales.shape[-1]
    q = torch.linalg.householder_product(packed[..., :rank], scales)
    yield from _qr(call, matrix, [q, packed[..., :rank, :].triu()])


def _lu(call: Call, matrix: Tensor, got: list[Any]) -> Residuals:
    permutation, lower, upper = got
    yield "U below its diagonal", upper.tril(-1), 0.0
    unit = torch.eye(*lower.shape[-2:], dtype=lower.dtype, device=lower.device)
    yield "L from its diagonal up", lower.triu() - unit, 0.0
    if call["pivot"]:
        yield "P off 0 and 1", permutation.abs().square() - permutation, 0.0
        yield from _orthonormal("P", permutation)
        # Complex pivots are chosen by |re| + |im|.
        growth = lower.abs() - (math.sqrt(2) if lower.is_complex() else 1)
        yield "the excess of L over 1, which pivoting prevents,", growth.clamp(min=0), unit
        lower = permutation @ lower
    yield "P·L·U - A", lower @ upper - matrix, lower.abs() @ upper.abs()


def _bad_pivots(pivots: Tensor, matrix: Tensor) -> Tensor:
    return _row((pivots < 1) | (pivots > matrix.shape[-2])).double()


def _lu_factor(call: Call, matrix: Tensor, got: list[Any]) -> Residuals:
    yield "the count of pivots out of range", _bad_pivots(got[1], matrix), 0.0
    yield from _lu(call, matrix, list(torch.lu_unpack(got[0], got[1])))


def _ldl(call: Call, matrix: Tensor, got: list[Any]) -> Residuals:
    packed, pivots, _ = got
    yield "the count of pivots out of range", _bad_pivots(pivots.abs(), matrix), 0.0
    # LAPACK reads past the matrix unless negative pivots come in pairs.
    unpaired = ((pivots < 0).cumsum(-1) % 2 == 1) & (pivots != pivots.roll(-1, -1))
    unpaired[..., -1] = (pivots < 0).sum(-1) % 2 == 1
    yield "the count of unpaired block pivots", _row(unpaired).double(), 0.0
    hermitian = call["hermitian"]
    matrix = _hermitian(matrix, False) if hermitian else matrix.tril() + matrix.tril(-1).mT
    solved = torch.linalg.ldl_solve(packed, pivots, matrix, hermitian=hermitian)
    yield (
        "A·solve(LDL, A) - A",
        matrix @ solved - matrix,
        matrix * torch.linalg.cond(matrix).real[..., None, None],
    )


_defined_by("_linalg_eigh", "A·V = V·Λ, orthonormal V and ascending eigenvalues.", _eigh)
_defined_by("linalg_eig", "A·V = V·Λ, unit eigenvectors and Σλ = trace.", _eig)
_defined_by("_linalg_svd", "U·S·Vh = A, orthonormal factors and descending values.", _svd)
_defined_by("linalg_qr", "Q·R = A, orthonormal Q and triangular R.", _qr)
_defined_by("geqrf", "As QR, from the reflectors.", _geqrf)
_defined_by("linalg_lu", "P·L·U = A, triangular factors, and L within 1 when pivoted.", _lu)
_defined_by("linalg_lu_factor_ex", "As LU, once unpacked.", _lu_factor)
_defined_by("linalg_ldl_factor_ex", "Solving A·X = A with the factors gives the identity.", _ldl)
