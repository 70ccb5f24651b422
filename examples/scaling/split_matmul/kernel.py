"""Reduce the first half of the rows while the second half is being computed."""

import torch
import torch.distributed as dist


def kernel(x, w):
    product = x.new_empty(len(x), w.shape[1])
    reductions = []
    for rows, out in zip(x.chunk(2), product.chunk(2), strict=True):
        torch.mm(rows, w, out=out)
        reductions.append(dist.all_reduce(out, async_op=True))
    for reduction in reductions:
        reduction.wait()
    return product
