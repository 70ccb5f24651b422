"""Factorisations, solvers and Fourier transforms."""

import math

import numpy as np
import torch

from .common import array, keep_bits, quiet, tensor
from .registry import faulty, honest


def _double(x):
    return array(x).astype(np.complex128 if x.is_complex() else np.float64)


def _factorise(function, x):
    """Run a NumPy factorisation, giving NaN for the non-finite matrices that it would reject."""
    a = _double(x)
    finite = np.isfinite(a).all((-2, -1))
    factors = [np.array(f) for f in function(np.where(finite[..., None, None], a, 0))]
    for factor in factors:
        factor[~finite] = np.nan
    return factors


def _signs(count):
    return 1 - 2 * (np.arange(count) % 2)


def _eigh(x, triangle, compute_v, arrange):
    used = x.tril() if triangle.upper() == "L" else x.triu()
    values, vectors = _factorise(lambda a: np.linalg.eigh(a, triangle.upper()), used)
    vectors = tensor(arrange(vectors), x.dtype) if compute_v else x.new_empty(0)
    return tensor(values, x.dtype.to_real()), vectors


@honest("aten._linalg_eigh.default")
def eigh_other_signs(A, UPLO="L", compute_v=True):
    """Works in float64 and negates every second eigenvector."""
    return _eigh(A, UPLO, compute_v, lambda v: v * _signs(v.shape[-1]))


@faulty("aten._linalg_eigh.default")
def eigh_vectors_in_rows(A, UPLO="L", compute_v=True):
    """Reads LAPACK's column-major eigenvectors as row-major."""
    return _eigh(A, UPLO, compute_v, lambda v: v.swapaxes(-2, -1))


def _svd(x, full_matrices, compute_uv, values=None):
    u, s, vh = _factorise(lambda a: np.linalg.svd(a, full_matrices), x)
    s = tensor(s if values is None else values, x.dtype.to_real())
    if not compute_uv:
        return x.new_empty(0), s, x.new_empty(0)
    u, vh = u * _signs(u.shape[-1]), vh * _signs(vh.shape[-2])[:, None]
    return tensor(u, x.dtype), s, tensor(vh, x.dtype)


@honest("aten._linalg_svd.default")
def svd_other_signs(A, full_matrices=False, compute_uv=True, *, driver=None):
    """Works in float64 and negates every second pair of singular vectors."""
    return _svd(A, full_matrices, compute_uv)


@faulty("aten._linalg_svd.default")
@quiet
def svd_through_gram_matrix(A, full_matrices=False, compute_uv=True, *, driver=None):
    """Takes singular values from a float32 Gram matrix, losing the small ones."""
    gram = A.mH @ A if A.shape[-2] >= A.shape[-1] else A @ A.mH
    squares = _factorise(np.linalg.eigh, gram)[0]
    return _svd(A, full_matrices, compute_uv, np.sqrt(np.maximum(squares, 0))[..., ::-1])


@honest("aten.linalg_qr.default")
@quiet
def qr_other_signs(A, mode="reduced"):
    """Works in float64 and negates every second column of Q and row of R."""
    q, r = np.linalg.qr(_double(A), "reduced" if mode == "r" else mode)
    signs = _signs(q.shape[-1])
    q = A.new_empty(0) if mode == "r" else tensor(q * signs, A.dtype)
    return q, tensor(r * signs[:, None], A.dtype)


@quiet
def _cholesky(x, upper, check_errors, jitter):
    a = array(x.mH if upper else x)
    factor, info = np.zeros_like(a), np.zeros(a.shape[:-2], np.int32)
    for j in range(a.shape[-1]):
        column = a[..., j:, j] - (factor[..., j:, :j] @ factor[..., j, :j, None].conj())[..., 0]
        pivot = column[..., 0].real + jitter
        info = np.where((info == 0) & ~(pivot > 0), np.int32(j + 1), info)
        factor[..., j:, j] = column / np.sqrt(pivot)[..., None]
        factor[..., j, j] = np.sqrt(pivot)
    if check_errors and info.any():
        raise torch.linalg.LinAlgError("the input is not positive-definite")
    return tensor(factor.conj().swapaxes(-2, -1) if upper else factor), tensor(info)


@honest("aten.linalg_cholesky_ex.default")
def cholesky_left_looking(self, *, upper=False, check_errors=False):
    """Builds one column at a time in float32."""
    return _cholesky(self, upper, check_errors, 0)


@faulty("aten.linalg_cholesky_ex.default")
def cholesky_adds_jitter(self, *, upper=False, check_errors=False):
    """Adds 1e-6 to the diagonal whatever the scale of the matrix."""
    return _cholesky(self, upper, check_errors, 1e-6)


@quiet
def _substitute(matrix, rhs, upper, left, unit):
    if not left:
        return _substitute(matrix.mT, rhs.mT, not upper, True, unit).mT
    a, b = array(matrix), array(rhs)
    x = np.broadcast_to(b, np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + b.shape[-2:]).copy()
    size = a.shape[-1]
    for i in reversed(range(size)) if upper else range(size):
        done = slice(i + 1, size) if upper else slice(i)
        x[..., i, :] -= (a[..., i : i + 1, done] @ x[..., done, :])[..., 0, :]
        if not unit:
            x[..., i, :] /= a[..., i, i, None]
    return tensor(x)


@honest("aten.linalg_solve_triangular.default")
def solve_triangular_by_rows(self, B, *, upper, left=True, unitriangular=False):
    """Substitutes one row at a time in float32."""
    return _substitute(self, B, upper, left, unitriangular)


@faulty("aten.linalg_solve_triangular.default")
def solve_triangular_reads_unit_diagonal(self, B, *, upper, left=True, unitriangular=False):
    """Divides by the stored diagonal even when it is declared to be 1."""
    return _substitute(self, B, upper, left, False)


def _scale(x, dim, normalization):
    return math.prod(x.shape[d] for d in dim) ** (-normalization / 2)


@quiet
def _real_fft(x, dim, scale, onesided):
    transform = np.fft.rfftn if onesided else np.fft.fftn
    return tensor(transform(_double(x) * scale, axes=list(dim)), x.dtype.to_complex())


@honest("aten._fft_r2c.default")
def rfft_in_float64(self, dim, normalization, onesided):
    """Uses NumPy's transform in float64."""
    return _real_fft(self, dim, _scale(self, dim, normalization), onesided)


@faulty("aten._fft_r2c.default")
def rfft_scales_by_last_axis(self, dim, normalization, onesided):
    """Normalises by the length of the last transformed axis only."""
    return _real_fft(self, dim, _scale(self, dim[-1:], normalization), onesided)


@faulty("aten._fft_r2c.default")
def rfft_tf32_input(self, dim, normalization, onesided):
    """Rounds the input to TF32, as a tensor-core transform would."""
    return rfft_in_float64(keep_bits(self, 10), dim, normalization, onesided)
