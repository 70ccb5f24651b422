import torch
from ckernel import build

matmul = build(__file__, "matmul")


def mm__default_kernel_impl(self, mat2):
    out = torch.zeros(self.shape[0], mat2.shape[1], dtype=self.dtype)
    matmul(self.contiguous(), mat2.contiguous(), out, *self.shape, mat2.shape[1])
    return out
