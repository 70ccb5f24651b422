"""For gpu_timer.py: a kernel that takes far longer to launch than PyTorch's own."""

import torch
import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def add_block(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


def add(x, y):
    out = torch.empty_like(x)
    add_block[(triton.cdiv(x.numel(), BLOCK),)](x, y, out, x.numel(), BLOCK=BLOCK)
    return out
