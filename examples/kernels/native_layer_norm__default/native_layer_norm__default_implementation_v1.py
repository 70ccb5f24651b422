import math

import torch
from ckernel import build

layer_norm_rows = build(__file__, "layer_norm_rows")


def native_layer_norm__default_kernel_impl(input, normalized_shape, weight, bias, eps):
    kept = input.shape[: input.dim() - len(normalized_shape)]
    out = torch.empty(input.shape, dtype=input.dtype)
    mean, rstd = (input.new_empty([*kept, *[1] * len(normalized_shape)]) for _ in range(2))
    given = [None if t is None else t.contiguous() for t in (input, weight, bias)]
    layer_norm_rows(*given, out, mean, rstd, mean.numel(), math.prod(normalized_shape), float(eps))
    return out, mean, rstd
