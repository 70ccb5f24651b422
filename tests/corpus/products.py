"""Matrix and vector products."""

import numpy as np
import torch

from .common import (
    FLOATS,
    array,
    as_if_contiguous,
    keep_bits,
    pairwise_sum,
    quiet,
    round_to,
    sequential_sum,
    tensor,
    wide,
)
from .registry import faulty, honest


@quiet
def _product(a, b, method=np.matmul):
    return tensor(method(array(a), array(b)), a.dtype)


def _in_steps(size, store=np.asarray):
    """A product that adds up slices of `size` along the inner dimension."""

    def method(a, b):
        total = a[..., :0] @ b[..., :0, :]
        for k in range(0, a.shape[-1], size):
            total = store(total + a[..., k : k + size] @ b[..., k : k + size, :])
        return total

    return method


def _split_k(a, b):
    return _in_steps(max(1, -(-a.shape[-1] // 8)))(a, b)


def _rank_one_updates(a, b):
    total = np.zeros((a.shape[0], b.shape[1]), a.dtype)
    for column, row in zip(a.T, b, strict=True):
        total += column[:, None] * row
    return total


@honest("aten.mm.default", FLOATS)
def mm_sequential(self, mat2):
    """Accumulates one term at a time in float32, like a triple loop."""
    return _product(self, mat2, _rank_one_updates)


@honest("aten.mm.default", FLOATS)
def mm_split_k(self, mat2):
    """Adds eight float32 partial products."""
    return _product(self, mat2, _split_k)


@faulty("aten.mm.default")
def mm_tf32_inputs(self, mat2):
    """Rounds both inputs to TF32."""
    return _product(keep_bits(self, 10), keep_bits(mat2, 10))


@faulty("aten.mm.default", "float16")
def mm_half_accumulator(self, mat2):
    """Rounds the accumulator to float16 after every 16 terms."""
    return _product(self, mat2, _in_steps(16, lambda total: round_to(total, self.dtype)))


@faulty("aten.mm.default")
def mm_drops_inner_tail(self, mat2):
    """Skips the partial last tile of an inner dimension above 64."""
    k = max(1, self.shape[1] // 64) * 64
    return _product(self[:, :k], mat2[:k])


@faulty("aten.mm.default", "bfloat16")
def mm_assumes_row_major(self, mat2):
    """Ignores the strides of the second matrix."""
    return _product(self, as_if_contiguous(mat2))


@faulty("aten.mm.default", "bfloat16")
def mm_through_float16(self, mat2):
    """Converts bfloat16 inputs to float16, losing their range."""
    return _product(self.half().float(), mat2.half().float()).to(self.dtype)


@honest("aten.bmm.default", FLOATS)
def bmm_tiled(self, mat2):
    """Accumulates tiles of 32 terms in float32."""
    return _product(self, mat2, _in_steps(32))


@faulty("aten.bmm.default")
def bmm_two_term_bfloat16(self, mat2):
    """Splits only the first input into two bfloat16 terms and rounds the second."""
    return _product(keep_bits(self, 15), keep_bits(mat2, 7))


@faulty("aten.bmm.default", "float16")
def bmm_caps_batch(self, mat2):
    """Handles only the first 32 matrices of the batch."""
    result = _product(self, mat2)
    result[32:] = 0
    return result


def _affine(bias, a, b, beta, alpha, read_bias):
    result = _product(wide(a), wide(b), _split_k)
    # As in BLAS, alpha = 0 leaves the matrices unread.
    result = result * alpha if alpha != 0 else torch.zeros_like(result)
    return (result + wide(bias) * beta if read_bias else result).to(a.dtype)


@honest("aten.addmm.default", FLOATS)
def addmm_epilogue(self, mat1, mat2, *, beta=1, alpha=1):
    """Applies alpha and beta to a float32 split-K product."""
    return _affine(self, mat1, mat2, beta, alpha, beta != 0)


@faulty("aten.addmm.default")
def addmm_reads_unused_bias(self, mat1, mat2, *, beta=1, alpha=1):
    """Multiplies the bias by beta = 0, propagating NaN that PyTorch documents as ignored."""
    return _affine(self, mat1, mat2, beta, alpha, True)


@faulty("aten.baddbmm.default")
def baddbmm_scales_bias_by_alpha(self, batch1, batch2, *, beta=1, alpha=1):
    """Starts the accumulator at beta * bias, so alpha scales the bias too."""
    return _affine(self, batch1, batch2, beta * alpha, alpha, beta != 0)


@honest("aten.mv.default", FLOATS)
def mv_pairwise(self, vec):
    """Adds each row's products in a tree."""
    return _product(self, vec, lambda a, b: pairwise_sum(a * b))


@honest("aten.dot.default", FLOATS)
def dot_sequential(self, tensor):
    """Adds the products left to right in float32."""
    return _product(self, tensor, lambda a, b: sequential_sum((a * b)[None])[0])


@faulty("aten.dot.default", "float16")
def dot_half_products(self, tensor):
    """Multiplies in float16 before widening, so products overflow or underflow."""
    return _product(self, tensor, lambda a, b: round_to(a * b, self.dtype).sum())
