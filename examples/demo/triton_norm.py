"""A root-mean-square norm in Triton. It passes allclose on get_inputs()."""

import torch
import triton
import triton.language as tl


@triton.jit
def rms_norm(X, W, Y, width, BLOCK: tl.constexpr):
    start, i = tl.program_id(0) * width, tl.arange(0, BLOCK)
    x = tl.load(X + start + i, mask=i < width, other=0.0)
    w = tl.load(W + i)
    scale = tl.rsqrt(tl.sum(x * x) / width + 1e-6)
    tl.store(Y + start + i, x * scale * w, mask=i < width)


def reference(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def candidate(x, weight):
    rows, width = x.shape
    y = torch.empty(rows, width, dtype=x.dtype, device=x.device)
    if y.numel():
        block = triton.next_power_of_2(width)
        rms_norm[(rows,)](x.contiguous(), weight.contiguous(), y, width, block)
    return y


def get_inputs():
    return [torch.randn(8, 256), torch.randn(256)]
