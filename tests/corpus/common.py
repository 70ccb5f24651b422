"""Conversions, layouts and summation orders shared by the kernels."""

import math

import numpy as np
import torch

HALVES = ("float16", "bfloat16")
FLOATS = ("float32", *HALVES)
LOG2E = math.log2(math.e)

# Overflow and NaN are ordinary results here, so NumPy must not warn about them.
quiet = np.errstate(all="ignore")


def compute_dtype(dtype):
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def is_inexact(dtype):
    return dtype.is_floating_point or dtype.is_complex


def inexact(dtype):
    return dtype if is_inexact(dtype) else torch.get_default_dtype()


def wide(x):
    return x.to(compute_dtype(x.dtype))


def array(x):
    """A NumPy array that may share memory with `x`; half types become float32."""
    return wide(x).detach().resolve_conj().resolve_neg().numpy()


def tensor(values, dtype=None):
    """A fresh contiguous tensor holding `values`."""
    result = torch.from_numpy(np.array(values, order="C"))
    return result if dtype is None else result.to(dtype)


def operands(*values, dtype):
    """Tensors or Python scalars as tensors in the compute type of `dtype`."""
    return [torch.as_tensor(value, dtype=compute_dtype(dtype)) for value in values]


def unary(x, formula):
    dtype = inexact(x.dtype)
    return formula(*operands(x, dtype=dtype)).to(dtype)


def binary(a, b, formula, floating=False):
    dtype = torch.result_type(a, b)
    dtype = inexact(dtype) if floating else dtype
    return formula(*operands(a, b, dtype=dtype)).to(dtype)


def through_numpy(function):
    """Lift a function of arrays to a function of tensors."""
    return quiet(lambda *xs: tensor(function(*map(array, xs))))


def keep_bits(x, bits, nearest=True):
    """Shorten float32 significands to `bits` stored bits: 10 is TF32 and 7 is bfloat16."""
    if x.dtype != torch.float32:
        return x
    values = array(x)
    unit = 1 << (23 - bits)
    raw = (values.reshape(-1).view(np.int32) + (unit // 2 if nearest else 0)) & -unit
    return tensor(np.where(np.isfinite(values), raw.view(np.float32).reshape(x.shape), values))


def as_if_contiguous(x):
    """What a kernel reads if it takes the data pointer and ignores the strides."""
    available = x.untyped_storage().nbytes() // x.element_size() - x.storage_offset()
    if x.is_contiguous() or available < x.numel():
        return x
    return x.as_strided((x.numel(),), (1,)).view(x.shape)


def reduction_rows(x, dim, keepdim):
    """`x` as a matrix with one row per output, and the shape of the output."""
    dims = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    reduced = sorted(d % x.ndim for d in dims) if x.ndim else []
    kept = [d for d in range(x.ndim) if d not in reduced]
    shape = [x.shape[d] if d in kept else 1 for d in range(x.ndim) if keepdim or d in kept]
    length = math.prod(x.shape[d] for d in reduced)
    return x.permute(kept + reduced).reshape(math.prod(shape), length), shape


@quiet
def reduce(x, dim, keepdim, method, dtype):
    """Apply `method` to the NumPy rows of a reduction."""
    rows, shape = reduction_rows(x, dim, keepdim)
    return tensor(method(array(rows)), dtype).reshape(shape)


@quiet
def along(dim, method, dtype, *inputs):
    """Apply a shape-preserving `method` to the NumPy rows that run along `dim`."""
    shape = inputs[0].shape
    if inputs[0].numel() == 0:
        return torch.empty(shape, dtype=dtype)
    moved = [torch.atleast_1d(x).movedim(dim, -1) for x in inputs]
    result = method(*(array(x.reshape(-1, x.shape[-1])) for x in moved))
    return tensor(np.moveaxis(result.reshape(moved[0].shape), -1, dim).reshape(shape), dtype)


def blocks(rows, size, fill=0):
    """Rows cut into at least one block of `size`, the last one padded with `fill`."""
    count = max(1, -(-rows.shape[1] // size))
    padded = np.full((len(rows), count * size), fill, rows.dtype)
    padded[:, : rows.shape[1]] = rows
    return padded.reshape(len(rows), count, size)


def sequential_sum(rows):
    if rows.shape[1] == 0:
        return np.zeros(len(rows), rows.dtype)
    return np.add.accumulate(rows, axis=1)[:, -1]


def pairwise_sum(rows):
    while rows.shape[1] != 1:
        pairs = blocks(rows, 2)
        rows = pairs[..., 0] + pairs[..., 1]
    return rows[:, 0]


def round_to(values, dtype):
    return array(tensor(values, dtype))
