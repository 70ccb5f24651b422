"""Softmax of each row, with a running maximum and sum over tiles."""

import torch
import triton
import triton.language as tl

ASSUME = ()
BLOCK = 16


@triton.jit
def kernel(x, out, columns, stride_row, stride_column, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    x += row * stride_row
    peak = -float("inf")
    total = 0.0
    for start in range(0, columns, BLOCK):
        column = start + tl.arange(0, BLOCK)
        tile = tl.load(x + column * stride_column, mask=column < columns, other=-float("inf"))
        new_peak = tl.maximum(peak, tl.max(tile))
        shift = tl.where(new_peak == -float("inf"), 0.0, new_peak)
        total = total * tl.exp(peak - shift) + tl.sum(tl.exp(tile - shift))
        peak = new_peak
    for start in range(0, columns, BLOCK):
        column = start + tl.arange(0, BLOCK)
        inside = column < columns
        tile = tl.load(x + column * stride_column, mask=inside)
        tl.store(out + row * columns + column, tl.exp(tile - peak) / total, mask=inside)


def candidate(x):
    rows, columns = x.shape
    out = torch.empty(rows, columns, dtype=x.dtype, device=x.device)
    kernel[(rows,)](x, out, columns, *x.stride(), BLOCK)
    return out


def reference(x):
    return torch.softmax(x, dim=-1)


def get_inputs(rows=3, columns=40):
    return (torch.randn(rows, columns),)
