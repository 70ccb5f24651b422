"""Exchange a halo as wide as the number of steps, once, and then step without communication."""

import torch
import torch.distributed as dist


def kernel(rod, steps):
    rank, ranks = dist.get_rank(), dist.get_world_size()
    ends = [rod.new_empty(2, steps) for _ in range(ranks)]
    dist.all_gather(ends, torch.stack([rod[:steps], rod[-steps:]]))
    left = ends[rank - 1][1] if rank > 0 else rod[:0]
    right = ends[rank + 1][0] if rank < ranks - 1 else rod[:0]
    zero = rod.new_zeros(1)
    now = torch.cat([zero, left, rod, right, zero])
    then = torch.zeros_like(now)
    # The zeros spoil one more value of each halo at every step, and never reach our own.
    for _ in range(steps):
        torch.add(now[:-2], now[2:], out=then[1:-1]).add_(now[1:-1], alpha=2).mul_(0.25)
        now, then = then, now
    return now[1 + len(left) :][: len(rod)]
