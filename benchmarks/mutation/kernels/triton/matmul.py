"""A tiled product of strided float16 matrices, with a float32 accumulator."""

import torch
import triton
import triton.language as tl

ASSUME = ()
BLOCK = 16


@triton.jit
def kernel(
    a,
    b,
    out,
    rows,
    columns,
    depth,
    stride_a_row,
    stride_a_inner,
    stride_b_inner,
    stride_b_column,
    BLOCK: tl.constexpr,
):
    across = tl.cdiv(columns, BLOCK)
    row = tl.program_id(0) // across * BLOCK + tl.arange(0, BLOCK)[:, None]
    column = tl.program_id(0) % across * BLOCK + tl.arange(0, BLOCK)[None, :]
    acc = tl.zeros((BLOCK, BLOCK), dtype=tl.float32)
    for start in range(0, depth, BLOCK):
        inner = start + tl.arange(0, BLOCK)
        a_at = a + row * stride_a_row + inner[None, :] * stride_a_inner
        b_at = b + inner[:, None] * stride_b_inner + column * stride_b_column
        a_tile = tl.load(a_at, mask=(row < rows) & (inner[None, :] < depth), other=0.0)
        b_tile = tl.load(b_at, mask=(inner[:, None] < depth) & (column < columns), other=0.0)
        acc += tl.dot(a_tile, b_tile).to(acc.dtype)
    tl.store(out + row * columns + column, acc, mask=(row < rows) & (column < columns))


def candidate(a, b):
    (rows, depth), (_, columns) = a.shape, b.shape
    out = torch.empty(rows, columns, dtype=a.dtype, device=a.device)
    grid = (triton.cdiv(rows, BLOCK) * triton.cdiv(columns, BLOCK),)
    kernel[grid](a, b, out, rows, columns, depth, *a.stride(), *b.stride(), BLOCK)
    return out


def reference(a, b):
    return a @ b


def get_inputs(rows=16, columns=32, depth=48):
    return torch.randn(rows, depth).half(), torch.randn(depth, columns).half()
