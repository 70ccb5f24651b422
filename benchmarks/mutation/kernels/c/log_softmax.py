"""Log-softmax of each strided row, in three passes."""

import native
import torch
import torch.nn.functional as F

ASSUME = ()
kernel = native.load(__file__)


def candidate(x):
    out = torch.empty(x.shape)
    kernel(x, out, *x.shape, *x.stride())
    return out


def reference(x):
    return F.log_softmax(x, dim=1)


def get_inputs(rows=8, columns=50):
    return (torch.randn(rows, columns),)
