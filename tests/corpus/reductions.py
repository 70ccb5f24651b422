"""Sums, moments, extrema, norms and scans."""

import math

import numpy as np
import torch

from .common import (
    FLOATS,
    along,
    blocks,
    inexact,
    is_inexact,
    pairwise_sum,
    reduce,
    round_to,
    sequential_sum,
)
from .registry import faulty, honest


def _accumulated(x, dtype):
    return dtype or (x.dtype if is_inexact(x.dtype) else torch.int64)


def _fold(x, dim, keepdim, dtype, method):
    dtype = _accumulated(x, dtype)
    return reduce(x.to(dtype), dim, keepdim, method, dtype)


def _kahan_sum(rows):
    lanes = blocks(rows, max(1, math.isqrt(rows.shape[1])))
    total, lost = np.zeros_like(lanes[:, 0]), np.zeros_like(lanes[:, 0])
    for step in range(lanes.shape[1]):
        term = lanes[:, step] - lost
        updated = total + term
        lost = np.where(np.isfinite(updated), (updated - total) - term, 0)
        total = updated
    return pairwise_sum(total)


@honest("aten.sum.dim_IntList", FLOATS)
def sum_sequential(self, dim, keepdim=False, *, dtype=None):
    """Adds strictly left to right in float32."""
    return _fold(self, dim, keepdim, dtype, sequential_sum)


@honest("aten.sum.dim_IntList", FLOATS)
def sum_kahan(self, dim, keepdim=False, *, dtype=None):
    """Keeps a compensated sum in each lane and joins the lanes in a tree."""
    return _fold(self, dim, keepdim, dtype, pairwise_sum if dtype == torch.bool else _kahan_sum)


@honest("aten.sum.default", FLOATS)
def sum_pairwise(self, *, dtype=None):
    """Adds in a balanced tree."""
    return _fold(self, None, False, dtype, pairwise_sum)


@faulty("aten.sum.dim_IntList", "float16")
def sum_half_accumulator(self, dim, keepdim=False, *, dtype=None):
    """Accumulates in float16."""

    def method(rows):
        half = (dtype or self.dtype) == torch.float16
        return sequential_sum(rows.astype(np.float16) if half else rows)

    return _fold(self, dim, keepdim, dtype, method)


@faulty("aten.sum.dim_IntList")
def sum_drops_tail(self, dim, keepdim=False, *, dtype=None):
    """Skips the partial last block of rows longer than 512."""

    def method(rows):
        return pairwise_sum(rows[:, : max(1, rows.shape[1] // 512) * 512])

    return _fold(self, dim, keepdim, dtype, method)


@faulty("aten.sum.dim_IntList", "bfloat16")
def sum_casts_after_rounding(self, dim, keepdim=False, *, dtype=None):
    """Rounds to the input dtype before converting to the requested one."""
    return _fold(self, dim, keepdim, None, pairwise_sum).to(_accumulated(self, dtype))


@faulty("aten.sum.default")
def sum_first_blocks_only(self, *, dtype=None):
    """Joins only the first 64 partial sums of 256 elements."""
    return _fold(self, None, False, dtype, lambda rows: pairwise_sum(rows[:, : 64 * 256]))


@honest("aten.mean.dim", FLOATS)
def mean_by_reciprocal(self, dim, keepdim=False, *, dtype=None):
    """Multiplies a pairwise sum by 1 / n."""

    def method(rows):
        return pairwise_sum(rows) * (1 / np.float64(rows.shape[1])).astype(rows.dtype)

    return _fold(self, dim, keepdim, dtype, method)


@faulty("aten.mean.dim", "float16")
def mean_stores_half_sum(self, dim, keepdim=False, *, dtype=None):
    """Stores the sum as float16 before dividing, so it overflows."""

    def method(rows):
        return round_to(pairwise_sum(rows), dtype or self.dtype) / rows.shape[1]

    return _fold(self, dim, keepdim, dtype, method)


@faulty("aten.mean.dim")
def mean_of_block_means(self, dim, keepdim=False, *, dtype=None):
    """Averages the means of 256-element blocks, overweighting a short last block."""

    def method(rows):
        counts = blocks(np.ones((1, rows.shape[1]), rows.dtype), 256).sum(2)
        return (blocks(rows, 256).sum(2) / counts).mean(1)

    return _fold(self, dim, keepdim, dtype, method)


def _welford(rows):
    """Sum of squared deviations, merging (count, mean, M2) triples in a tree."""
    count, mean, m2 = np.ones_like(rows), rows, rows - rows
    while mean.shape[1] != 1:
        (na, nb), (a, b), (qa, qb) = (np.moveaxis(blocks(v, 2), 2, 0) for v in (count, mean, m2))
        count, delta = na + nb, np.where(nb > 0, b - a, 0)
        share = nb / np.maximum(count, 1)
        mean, m2 = a + delta * share, qa + qb + delta * delta * na * share
    return m2[:, 0]


def _two_pass(rows):
    rows = rows.astype(np.float64)
    return np.square(rows - rows.sum(1, keepdims=True) / rows.shape[1]).sum(1)


def _one_pass(rows):
    return np.maximum(pairwise_sum(rows * rows) - pairwise_sum(rows) ** 2 / rows.shape[1], 0)


def _variance(x, dim, correction, keepdim, squares, finish=np.positive):
    def method(rows):
        freedom = max(0, rows.shape[1] - (1 if correction is None else correction))
        return finish(squares(rows) / freedom)

    return reduce(x, dim, keepdim, method, x.dtype)


@honest("aten.var.correction", FLOATS)
def var_welford(self, dim=None, *, correction=None, keepdim=False):
    """Uses the parallel form of Welford's method in float32."""
    return _variance(self, dim, correction, keepdim, _welford)


@faulty("aten.var.correction")
def var_one_pass(self, dim=None, *, correction=None, keepdim=False):
    """Subtracts the squared mean from the mean square, which cancels."""
    return _variance(self, dim, correction, keepdim, _one_pass)


@faulty("aten.var.correction")
def var_boolean_correction(self, dim=None, *, correction=None, keepdim=False):
    """Treats correction as an unbiased flag."""
    return _variance(self, dim, int(correction != 0), keepdim, _two_pass)


@honest("aten.std.correction", FLOATS)
def std_two_pass(self, dim=None, *, correction=None, keepdim=False):
    """Makes two passes in float64."""
    return _variance(self, dim, correction, keepdim, _two_pass, np.sqrt)


@faulty("aten.std.correction", "bfloat16")
def std_biased_by_default(self, dim=None, *, correction=None, keepdim=False):
    """Defaults to NumPy's correction of 0."""
    return _variance(self, dim, correction or 0, keepdim, _two_pass, np.sqrt)


@honest("aten.amax.default", FLOATS)
def amax_reversed(self, dim=(), keepdim=False):
    """Scans from the last element."""
    return reduce(self, dim, keepdim, lambda rows: rows[:, ::-1].max(1), self.dtype)


@faulty("aten.amax.default")
def amax_starts_at_zero(self, dim=(), keepdim=False):
    """Initialises the running maximum to 0."""
    return reduce(self, dim, keepdim, lambda rows: rows.max(1, initial=0), self.dtype)


@faulty("aten.amin.default", "float16")
def amin_skips_nan(self, dim=(), keepdim=False):
    """Reduces with fmin, which drops NaN."""
    return reduce(self, dim, keepdim, lambda rows: np.fmin.reduce(rows, 1), self.dtype)


@honest("aten.argmax.default", FLOATS)
def argmax_first_tie(self, dim=None, keepdim=False):
    """Returns the first maximum, as documented."""
    return reduce(self, dim, keepdim, lambda rows: rows.argmax(1), torch.int64)


@faulty("aten.argmax.default")
def argmax_last_tie(self, dim=None, keepdim=False):
    """Returns the last of equal maxima."""

    def method(rows):
        return rows.shape[1] - 1 - rows[:, ::-1].argmax(1)

    return reduce(self, dim, keepdim, method, torch.int64)


@faulty("aten.argmin.default", "bfloat16")
def argmin_index_in_value_type(self, dim=None, keepdim=False):
    """Carries the index in the value dtype, which rounds indices above 256."""

    def method(rows):
        return np.minimum(round_to(rows.argmin(1), self.dtype), rows.shape[1] - 1)

    return reduce(self, dim, keepdim, method, torch.int64)


def _logsumexp(x, dim, keepdim, shift):
    def method(rows):
        top = shift(rows.max(1, initial=-np.inf))
        return top + np.log(pairwise_sum(np.exp(rows - top[:, None])))

    dtype = inexact(x.dtype)
    return reduce(x.to(dtype), dim, keepdim, method, dtype)


@honest("aten.logsumexp.default", FLOATS)
def logsumexp_shifted(self, dim, keepdim=False):
    """Subtracts the maximum when it is finite and adds in a tree."""
    return _logsumexp(self, dim, keepdim, lambda top: np.where(np.isinf(top), 0, top))


@faulty("aten.logsumexp.default")
def logsumexp_infinite_shift(self, dim, keepdim=False):
    """Subtracts an infinite maximum too, so a row of -inf gives NaN."""
    return _logsumexp(self, dim, keepdim, np.positive)


def _norm(x, order, dim, keepdim, dtype, power):
    def method(rows):
        rows = np.abs(rows)
        if order == 0:
            return (rows != 0).sum(1)
        if math.isinf(order):
            return rows.max(1, initial=0) if order > 0 else rows.min(1, initial=np.inf)
        return pairwise_sum(power(rows)) ** (1 / order)

    return reduce(x, dim, keepdim, method, (dtype or x.dtype).to_real())


@honest("aten.linalg_vector_norm.default", FLOATS)
def norm_in_float64(self, ord=2, dim=None, keepdim=False, *, dtype=None):
    """Adds the powers in float64."""
    return _norm(self, ord, dim, keepdim, dtype, lambda rows: rows.astype(np.float64) ** ord)


@faulty("aten.linalg_vector_norm.default", "float16")
def norm_half_squares(self, ord=2, dim=None, keepdim=False, *, dtype=None):
    """Forms the powers in float16, so squares overflow above 256 and underflow early."""
    return _norm(self, ord, dim, keepdim, dtype, lambda r: round_to(r**ord, dtype or self.dtype))


@honest("aten.prod.dim_int")
def prod_in_float64(self, dim, keepdim=False, *, dtype=None):
    """Multiplies in float64."""

    def method(rows):
        return rows.prod(1, dtype=np.float64 if rows.dtype == np.float32 else None)

    return _fold(self, dim, keepdim, dtype, method)


def _scan(x, dim, dtype, method):
    dtype = _accumulated(x, dtype)
    return along(dim, method, dtype, x.to(dtype))


def _blocked_scan(rows, size, carry):
    local = blocks(rows, size).cumsum(2)
    local[:, 1:] += carry(local[:, :-1, -1])[..., None]
    return local.reshape(len(rows), -1)[:, : rows.shape[1]]


@honest("aten.cumsum.default", FLOATS)
def cumsum_sequential(self, dim, *, dtype=None):
    """Keeps a running sum in float32."""
    return _scan(self, dim, dtype, lambda rows: rows.cumsum(1))


@honest("aten.cumsum.default", FLOATS)
def cumsum_blocked(self, dim, *, dtype=None):
    """Scans blocks of 32, then adds the scan of the block totals."""
    return _scan(self, dim, dtype, lambda rows: _blocked_scan(rows, 32, lambda t: t.cumsum(1)))


@faulty("aten.cumsum.default")
def cumsum_carries_one_block(self, dim, *, dtype=None):
    """Carries only the previous block's own total, which is wrong from the third block."""

    def method(rows):
        return _blocked_scan(rows, min(256, rows.shape[1]), np.copy)

    return _scan(self, dim, dtype, method)
