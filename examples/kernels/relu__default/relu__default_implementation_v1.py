import torch
from ckernel import build

relu = build(__file__, "relu")


def relu__default_kernel_impl(self):
    out = torch.empty(self.shape, dtype=self.dtype)
    relu(self.contiguous(), out, self.numel())
    return out
