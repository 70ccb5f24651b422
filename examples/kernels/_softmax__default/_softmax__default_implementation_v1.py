import torch
from ckernel import build

softmax_rows = build(__file__, "softmax_rows")


def _softmax__default_kernel_impl(self, dim, half_to_float):
    rows = torch.atleast_1d(self).movedim(dim, -1).contiguous()
    out = torch.empty_like(rows)
    if rows.numel():
        softmax_rows(rows, out, rows.numel() // rows.shape[-1], rows.shape[-1])
    return out.movedim(-1, dim).reshape(self.shape)
