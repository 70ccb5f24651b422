"""A transposed copy, through a tile in shared memory."""

import native
import torch

ASSUME = ()
kernel = native.load(__file__)


def candidate(x):
    out = x.new_empty(x.shape[::-1])
    kernel(x.contiguous(), out, *x.shape)
    return out


def reference(x):
    return x.transpose(0, 1).contiguous()


def get_inputs(rows=32, columns=64):
    return (torch.randn(rows, columns),)
