import torch


def _log_softmax__default_kernel_impl(self, dim, half_to_float):
    dtype = torch.float32 if half_to_float else self.dtype
    if self.numel() == 0:
        return torch.empty_like(self, dtype=dtype)
    x = self.to(torch.promote_types(self.dtype, torch.float32))
    shifted = x - x.amax(dim, keepdim=True)
    return (shifted - shifted.exp().sum(dim, keepdim=True).log()).to(dtype)
