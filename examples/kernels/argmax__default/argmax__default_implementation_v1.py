"""Faster than PyTorch, whose CPU argmax compares one element at a time."""

import torch
from ckernel import build

argmax_rows = build(__file__, "argmax_rows")


def argmax__default_kernel_impl(self, dim=None, keepdim=False):
    whole = dim is None or self.dim() == 0
    rows = (self.reshape(-1) if whole else self.movedim(dim, -1)).contiguous()
    out = torch.empty(rows.shape[:-1], dtype=torch.int64)
    argmax_rows(rows, out, out.numel(), rows.shape[-1])
    if not keepdim:
        return out
    return out.view([1] * self.dim()) if whole else out.unsqueeze(dim)
