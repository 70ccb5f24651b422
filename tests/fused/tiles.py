"""The primitives of a GPU kernel that several families use."""

import torch
import torch.nn.functional as F

LOWEST = torch.finfo(torch.float32).min  # a running maximum that starts at -inf gives NaN on a mask


def tiles(length, size):
    """Slices that cover `length`; the last may be short."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def dot(a, b):
    """A tensor-core product: operands as they are stored, a float32 accumulator."""
    return a.float() @ b.float()


def blocks(x, size, other=0.0):
    """The last axis as [blocks, size], with `other` in the lanes past its end: a masked load."""
    return F.pad(x, (0, -x.shape[-1] % size), value=other).unflatten(-1, (-1, size))


def atomic_sum(terms, dtype):
    """The sum over the first axis as atomic adds make it, rounded to `dtype` after each."""
    total = torch.zeros_like(terms[0], dtype=dtype)
    for term in terms:
        total = total + term.to(dtype)
    return total
