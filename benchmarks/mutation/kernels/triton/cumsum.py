"""The running sum of each row, with a carry from tile to tile."""

import torch
import triton
import triton.language as tl

ASSUME = ()
BLOCK = 16


@triton.jit
def kernel(x, out, columns, stride_row, stride_column, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    carry = tl.zeros((BLOCK,), dtype=tl.float32)
    for start in range(0, columns, BLOCK):
        column = start + tl.arange(0, BLOCK)
        inside = column < columns
        tile = tl.load(x + row * stride_row + column * stride_column, mask=inside)
        tl.store(out + row * columns + column, carry + tl.cumsum(tile), mask=inside)
        carry += tl.sum(tile).to(carry.dtype)


def candidate(x):
    rows, columns = x.shape
    out = torch.empty(rows, columns, dtype=x.dtype, device=x.device)
    kernel[(rows,)](x, out, columns, *x.stride(), BLOCK)
    return out


def reference(x):
    return x.cumsum(dim=1)


def get_inputs(rows=3, columns=40):
    return (torch.randn(rows, columns),)
