"""One step of AdamW, a tile at a time; returns the parameters and both moments."""

import math

import torch

ASSUME = ()
BLOCK = 64


def candidate(param, grad, m, v, step):
    new_param, new_m, new_v = (torch.empty(param.shape) for _ in "pmv")
    for start in range(0, len(param), BLOCK):
        tile = slice(start, start + BLOCK)
        new_m[tile] = 0.9 * m[tile] + 0.1 * grad[tile]
        new_v[tile] = 0.999 * v[tile] + 0.001 * grad[tile] * grad[tile]
        mean = new_m[tile] / (1.0 - 0.9**step)
        root = torch.sqrt(new_v[tile]) / math.sqrt(1.0 - 0.999**step)
        new_param[tile] = param[tile] * (1.0 - 0.01 * 0.1) - 0.01 * (mean / (root + 1e-8))
    return new_param, new_m, new_v


def reference(param, grad, m, v, step):
    if not param.shape == grad.shape == m.shape == v.shape or step < 1:
        raise ValueError("the tensors must have one shape, and steps count from 1")
    m = m.mul(0.9).add(grad, alpha=0.1)
    v = v.mul(0.999).addcmul(grad, grad, value=0.001)
    denominator = v.sqrt() / math.sqrt(1 - 0.999**step) + 1e-8
    return param.mul(1 - 0.01 * 0.1).addcdiv(m, denominator, value=-0.01 / (1 - 0.9**step)), m, v


def get_inputs(size=200, step=5):
    return torch.randn(size), torch.randn(size), torch.randn(size), torch.rand(size), step
