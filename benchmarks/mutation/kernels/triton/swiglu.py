"""SiLU of a gate, times a second projection, over tiles of two strided operands."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

ASSUME = ()
BLOCK_ROWS, BLOCK_COLUMNS = 4, 16


@triton.jit
def kernel(
    gate,
    up,
    out,
    rows,
    columns,
    stride_gate_row,
    stride_gate_column,
    stride_up_row,
    stride_up_column,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
):
    row = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    column = tl.program_id(1) * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)[None, :]
    inside = (row < rows) & (column < columns)
    g = tl.load(gate + row * stride_gate_row + column * stride_gate_column, mask=inside)
    u = tl.load(up + row * stride_up_row + column * stride_up_column, mask=inside)
    tl.store(out + row * columns + column, g / (1.0 + tl.exp(-g)) * u, mask=inside)


def candidate(gate, up):
    gate, up = torch.broadcast_tensors(gate, up)
    rows, columns = gate.shape
    out = torch.empty(rows, columns, dtype=gate.dtype, device=gate.device)
    grid = (triton.cdiv(rows, BLOCK_ROWS), triton.cdiv(columns, BLOCK_COLUMNS))
    kernel[grid](
        gate, up, out, rows, columns, *gate.stride(), *up.stride(), BLOCK_ROWS, BLOCK_COLUMNS
    )
    return out


def reference(gate, up):
    return F.silu(gate) * up


def get_inputs(rows=8, columns=32):
    return torch.randn(rows, columns), torch.randn(rows, columns)
