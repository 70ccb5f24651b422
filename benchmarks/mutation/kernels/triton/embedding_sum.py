"""The sum of the rows of a table that each bag of indices names."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

ASSUME = ()
BLOCK = 16


@triton.jit
def kernel(indices, table, out, bag, columns, stride_row, stride_column, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = column < columns
    acc = tl.zeros((BLOCK,), dtype=tl.float32)
    for slot in range(0, bag):
        entry = tl.load(indices + row * bag + slot)
        values = tl.load(table + entry * stride_row + column * stride_column, mask=inside)
        acc += values.to(acc.dtype)
    tl.store(out + row * columns + column, acc, mask=inside)


def candidate(indices, table):
    (rows, bag), (_, columns) = indices.shape, table.shape
    out = torch.empty(rows, columns, dtype=table.dtype, device=table.device)
    grid = (rows, triton.cdiv(columns, BLOCK))
    kernel[grid](indices.contiguous(), table, out, bag, columns, *table.stride(), BLOCK)
    return out


def reference(indices, table):
    return F.embedding(indices, table).sum(dim=1)


def get_inputs(rows=3, bag=4, entries=10, columns=32):
    return torch.randint(entries, (rows, bag)), torch.randn(entries, columns)
