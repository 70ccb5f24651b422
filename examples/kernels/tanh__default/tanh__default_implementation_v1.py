"""From other PyTorch operators. expm1 keeps small values accurate, where exp - 1 would not."""

import torch


def tanh__default_kernel_impl(self):
    x = self.double()
    shrunk = torch.expm1(-2 * x.abs())
    return torch.copysign(shrunk / (shrunk + 2), x).to(self.dtype)
