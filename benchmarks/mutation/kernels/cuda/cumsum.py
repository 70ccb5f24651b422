"""Running sums of each row, by a scan of one tile at a time in shared memory."""

import native
import torch

ASSUME = ()
kernel = native.load(__file__)


def candidate(x):
    out = x.new_empty(x.shape)
    kernel(x.contiguous(), out, *x.shape)
    return out


def reference(x):
    return x.cumsum(-1)


def get_inputs(rows=8, columns=128):
    return (torch.randn(rows, columns),)
