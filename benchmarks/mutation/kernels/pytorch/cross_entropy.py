"""Smoothed cross entropy, averaged over the rows that are not ignored."""

import torch
import torch.nn.functional as F

ASSUME = ("finite", "nonempty")
BLOCK = 16


def candidate(logits, target):
    rows, columns = logits.shape
    counted = target != -100
    peak = logits.amax(dim=1, keepdim=True)
    total = torch.zeros(rows, dtype=torch.float32)
    shifted_sum = torch.zeros(rows, dtype=torch.float32)
    picked = torch.zeros(rows, dtype=torch.float32)
    for start in range(0, columns, BLOCK):
        tile = logits[:, start : start + BLOCK] - peak
        column = torch.arange(start, min(start + BLOCK, columns))
        total += torch.exp(tile).sum(dim=1)
        shifted_sum += tile.sum(dim=1)
        picked += torch.where(column == target[:, None], tile, 0.0).sum(dim=1)
    losses = torch.log(total) - 0.9 * picked - 0.1 * shifted_sum / columns
    return torch.where(counted, losses, 0.0).sum() / counted.sum()


def reference(logits, target):
    return F.cross_entropy(logits, target, label_smoothing=0.1)


def get_inputs(rows=8, columns=40):
    target = torch.randint(columns, (rows,))
    target[3::4] = -100
    return torch.randn(rows, columns), target
