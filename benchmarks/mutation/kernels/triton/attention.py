"""Causal attention of one head, with an online softmax over tiles of keys."""

import torch
import triton
import triton.language as tl

# The reference multiplies hidden values by 0, so a NaN reaches rows that cannot see it.
ASSUME = ("finite", "nonempty")
BLOCK = 16


@triton.jit
def kernel(
    queries, keys, values, out, length, width, scale, BLOCK: tl.constexpr, WIDTH: tl.constexpr
):
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    column = tl.arange(0, WIDTH)[None, :]
    inside = (row < length) & (column < width)
    q = tl.load(queries + row * width + column, mask=inside, other=0.0)
    peak = tl.full((BLOCK, 1), -float("inf"), dtype=tl.float32)
    total = tl.zeros((BLOCK, 1), dtype=tl.float32)
    acc = tl.zeros((BLOCK, WIDTH), dtype=tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BLOCK, BLOCK):
        key = start + tl.arange(0, BLOCK)[:, None]
        present = (key < length) & (column < width)
        k = tl.load(keys + key * width + column, mask=present, other=0.0)
        v = tl.load(values + key * width + column, mask=present, other=0.0)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
        scores = tl.where(tl.trans(key) <= row, scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, axis=1, keep_dims=True))
        p = tl.exp(scores - new_peak)
        alpha = tl.exp(peak - new_peak)
        total = total * alpha + tl.sum(p, axis=1, keep_dims=True)
        acc = acc * alpha + tl.dot(p, v, input_precision="ieee")
        peak = new_peak
    tl.store(out + row * width + column, acc / total, mask=inside)


def candidate(q, k, v):
    length, width = q.shape
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    out = torch.empty(length, width, dtype=q.dtype, device=q.device)
    padded = max(BLOCK, triton.next_power_of_2(width))
    kernel[(triton.cdiv(length, BLOCK),)](q, k, v, out, length, width, width**-0.5, BLOCK, padded)
    return out


def reference(q, k, v):
    if not q.shape == k.shape == v.shape:
        raise ValueError("q, k and v must have one shape")
    hidden = torch.ones(len(q), len(k), dtype=torch.bool).triu(1)
    return (q @ k.T / q.shape[1] ** 0.5).masked_fill(hidden, -torch.inf).softmax(-1) @ v


def get_inputs(length=32, width=16):
    return torch.randn(length, width), torch.randn(length, width), torch.randn(length, width)
