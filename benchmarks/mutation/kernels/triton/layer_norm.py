"""Layer normalisation of float16 rows, each held whole in one padded block."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

ASSUME = ()


@triton.jit
def kernel(x, weight, bias, out, columns, stride_row, stride_column, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    column = tl.arange(0, BLOCK)
    inside = column < columns
    values = tl.load(x + row * stride_row + column * stride_column, mask=inside, other=0.0)
    values = values.to(tl.float32)
    centred = tl.where(inside, values - tl.sum(values) / columns, 0.0)
    variance = tl.sum(centred * centred) / columns
    normed = centred / tl.sqrt(variance + 1e-5)
    y = normed * tl.load(weight + column, mask=inside) + tl.load(bias + column, mask=inside)
    tl.store(out + row * columns + column, y, mask=inside)


def candidate(x, weight, bias):
    rows, columns = x.shape
    out = torch.empty(rows, columns, dtype=x.dtype, device=x.device)
    if columns:
        block = triton.next_power_of_2(columns)
        kernel[(rows,)](x, weight.contiguous(), bias.contiguous(), out, columns, *x.stride(), block)
    return out


def reference(x, weight, bias):
    return F.layer_norm(x, x.shape[-1:], weight, bias)


def get_inputs(rows=4, columns=48):
    return (
        torch.randn(rows, columns).half(),
        torch.randn(columns).half(),
        torch.randn(columns).half(),
    )
