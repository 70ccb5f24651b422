"""The maximum of 3 x 3 windows at a stride of 2; a NaN wins."""

import native
import torch
import torch.nn.functional as F

ASSUME = ()
kernel = native.load(__file__)


def candidate(x):
    channels, rows, columns = x.shape
    out = torch.empty(channels, (rows + 1) // 2, (columns + 1) // 2)
    kernel(x.contiguous(), out, channels, rows, columns)
    return out


def reference(x):
    return F.max_pool2d(x, 3, stride=2, padding=1)


def get_inputs(channels=3, rows=12, columns=12):
    return (torch.randn(channels, rows, columns),)
