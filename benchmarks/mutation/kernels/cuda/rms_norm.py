"""RMS normalisation, reduced by shuffles and then across warps."""

import native
import torch

ASSUME = ()
kernel = native.load(__file__)


def candidate(x, weight):
    out = x.new_empty(x.shape)
    kernel(x.contiguous(), weight.contiguous(), out, *x.shape)
    return out


def reference(x, weight):
    return torch.rms_norm(x, x.shape[-1:], weight, eps=1e-6)


def get_inputs(rows=8, columns=128):
    return torch.randn(rows, columns), torch.randn(columns)
