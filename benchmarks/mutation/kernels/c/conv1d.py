"""A direct convolution with a stride of 2 and one element of padding."""

import native
import torch
import torch.nn.functional as F

# Padding is skipped, where the reference may multiply an infinite weight by 0.
ASSUME = ("finite", "nonempty")
kernel = native.load(__file__)


def candidate(x, weight, bias):
    (channels, length), (filters, _, taps) = x.shape, weight.shape
    out_length = (length + 2 - taps) // 2 + 1
    out = torch.empty(filters, out_length)
    x, weight, bias = x.contiguous(), weight.contiguous(), bias.contiguous()
    kernel(x, weight, bias, out, channels, length, filters, taps, out_length)
    return out


def reference(x, weight, bias):
    return F.conv1d(x, weight, bias, stride=2, padding=1)


def get_inputs(channels=4, length=32, filters=4, taps=3):
    return torch.randn(channels, length), torch.randn(filters, channels, taps), torch.randn(filters)
