"""An int8 product with a zero point of 3, a scale a column, and a leaky ReLU."""

import native
import torch
import torch.nn.functional as F

ASSUME = ()
kernel = native.load(__file__)


def candidate(x, weight, scale):
    (rows, depth), columns = x.shape, len(weight)
    out = torch.empty(rows, columns)
    kernel(x.contiguous(), weight.contiguous(), scale.contiguous(), out, rows, columns, depth)
    return out


def reference(x, weight, scale):
    return F.leaky_relu(((x.int() - 3) @ weight.int().T) * scale.view(len(weight)), 0.125)


def get_inputs(rows=8, columns=8, depth=32):
    x, weight = (torch.randint(-128, 128, (n, depth), dtype=torch.int8) for n in (rows, columns))
    return x, weight, 1e-3 * torch.rand(columns)
