"""Attention to the last `window` tokens, with an online softmax over tiles of keys."""

import math

import torch

ASSUME = ("finite", "nonempty")
BLOCK = 8


def candidate(q, k, v, window):
    length, width = q.shape
    row = torch.arange(length)[:, None]
    peak = torch.full((length, 1), -math.inf)
    total = torch.zeros(length, 1)
    acc = torch.zeros(length, width, dtype=torch.float32)
    for start in range(0, length, BLOCK):
        column = row[start : start + BLOCK].T
        scores = q @ k[start : start + BLOCK].T / math.sqrt(width)
        scores = torch.where((column <= row) & (row - column < window), scores, -math.inf)
        new_peak = torch.maximum(peak, scores.amax(dim=1, keepdim=True))
        shift = torch.where(new_peak == -math.inf, 0.0, new_peak)
        p = torch.exp(scores - shift)
        alpha = torch.exp(peak - shift)
        total = total * alpha + p.sum(dim=1, keepdim=True)
        acc *= alpha
        acc += p @ v[start : start + BLOCK]
        peak = new_peak
    return (acc / total).to(q.dtype)


def reference(q, k, v, window):
    if not q.shape == k.shape == v.shape or window < 1:
        raise ValueError("q, k and v must have one shape, and the window must hold a token")
    visible = torch.ones(len(q), len(k), dtype=torch.bool).tril().triu(1 - window)
    return (q @ k.T / q.shape[1] ** 0.5).masked_fill(~visible, -math.inf).softmax(-1) @ v


def get_inputs(length=24, width=16, window=10):
    q, k, v = (torch.randn(length, width) for _ in range(3))
    return q, k, v, window
