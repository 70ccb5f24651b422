"""The sum of each column, by atomics in shared memory and then between blocks."""

import native
import torch

ASSUME = ()
kernel = native.load(__file__)


def candidate(x):
    out = x.new_zeros(x.shape[1])
    kernel(x.contiguous(), out, *x.shape)
    return out


def reference(x):
    return x.sum(0)


def get_inputs(rows=32, columns=64):
    return (torch.randn(rows, columns),)
