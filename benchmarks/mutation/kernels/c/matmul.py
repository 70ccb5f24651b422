"""A product of strided matrices, in panels of columns."""

import native
import torch

ASSUME = ()
kernel = native.load(__file__)


def candidate(a, b):
    (rows, depth), (_, columns) = a.shape, b.shape
    out = torch.empty(rows, columns)
    kernel(a, b, out, rows, columns, depth, *a.stride(), *b.stride())
    return out


def reference(a, b):
    return a @ b


def get_inputs(rows=16, columns=16, depth=32):
    return torch.randn(rows, depth), torch.randn(depth, columns)
