"""A matrix product, by tiles in shared memory."""

import native
import torch

ASSUME = ()
kernel = native.load(__file__)


def candidate(a, b):
    out = a.new_empty(len(a), b.shape[1])
    kernel(a.contiguous(), b.contiguous(), out, *out.shape, len(b))
    return out


def reference(a, b):
    return a @ b


def get_inputs(rows=16, columns=24, depth=32):
    return torch.randn(rows, depth), torch.randn(depth, columns)
