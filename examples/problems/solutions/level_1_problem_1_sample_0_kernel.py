"""Right."""

import torch


class ModelNew(torch.nn.Module):
    def forward(self, x):
        powers = (x - x.amax(1, keepdim=True)).exp_()
        return powers.div_(powers.sum(1, keepdim=True))
