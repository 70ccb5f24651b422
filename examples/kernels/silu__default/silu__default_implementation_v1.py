"""In Triton. Without a GPU it is interpreted: judged, but not timed."""

import torch
import triton
import triton.language as tl

BLOCK = 4096


@triton.jit
def silu(source, target, count, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = places < count
    x = tl.load(source + places, mask=inside).to(tl.float32)
    tl.store(target + places, x / (1 + tl.exp(-x)), mask=inside)


def silu__default_kernel_impl(self):
    out = torch.empty(self.shape, dtype=self.dtype, device=self.device)
    if count := self.numel():
        silu[(triton.cdiv(count, BLOCK),)](self.contiguous(), out, count, BLOCK=BLOCK)
    return out
