"""RMS normalisation, with the sum of squares unrolled by two and a tail."""

import native
import torch
import torch.nn.functional as F

ASSUME = ()
kernel = native.load(__file__)


def candidate(x, weight):
    out = torch.empty(x.shape)
    kernel(x.contiguous(), weight.contiguous(), out, *x.shape)
    return out


def reference(x, weight):
    return F.rms_norm(x, x.shape[-1:], weight, eps=1e-6)


def get_inputs(rows=8, columns=64):
    return torch.randn(rows, columns), torch.randn(columns)
