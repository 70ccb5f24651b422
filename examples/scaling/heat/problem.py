"""Steps of heat diffusion along a rod whose ends are held at zero. Each rank has a stretch."""

import torch
import torch.distributed as dist
from torch.nn.functional import pad

INPUT_SPLITS = (0, None)
OUTPUT_SPLITS = (0,)


def get_inputs(scale):
    return [torch.rand(scale << 18), 8]


def step(padded):
    return 0.5 * padded[1:-1] + 0.25 * (padded[:-2] + padded[2:])


def whole(rod, steps):
    for _ in range(steps):
        rod = step(pad(rod, (1, 1)))
    return rod


def reference(rod, steps):
    """Exchanges one value with each neighbour before every step."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    for _ in range(steps):
        ends = [rod.new_empty(2) for _ in range(ranks)]
        dist.all_gather(ends, rod[[0, -1]])
        left = ends[rank - 1][1:] if rank > 0 else rod.new_zeros(1)
        right = ends[rank + 1][:1] if rank < ranks - 1 else rod.new_zeros(1)
        rod = step(torch.cat([left, rod, right]))
    return rod
