"""The unbiased variance and the mean of each row, merged tile by tile."""

import torch

# A running mean turns one infinity into NaN, where a plain sum keeps it.
ASSUME = ("finite", "nonempty")
BLOCK = 16


def candidate(x):
    rows, columns = x.shape
    mean = torch.zeros(rows, dtype=torch.float32)
    m2 = torch.zeros(rows, dtype=torch.float32)
    for start in range(0, columns, BLOCK):
        tile = x[:, start : start + BLOCK]
        count = min(BLOCK, columns - start)
        tile_mean = tile.sum(dim=1) / count
        deviation = tile - tile_mean[:, None]
        delta = tile_mean - mean
        share = count / (start + count)
        mean += delta * share
        m2 += (deviation * deviation).sum(dim=1) + delta * start * share * delta
    return (m2 / (columns - 1)).to(x.dtype), mean.to(x.dtype)


def reference(x):
    return x.var(dim=1), x.mean(dim=1)


def get_inputs(rows=6, columns=64):
    return (torch.randn(rows, columns),)
