"""Right. Its weights have other names, and match because they are drawn in the same order."""

import torch
from torch import nn


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.dense = nn.Linear(in_features, out_features)
        self.gain = nn.Parameter(torch.ones(out_features))
        self.shift = nn.Parameter(torch.zeros(out_features))

    def forward(self, x):
        y = x @ self.dense.weight.T + self.dense.bias
        variance, mean = torch.var_mean(y, 1, correction=0, keepdim=True)
        normal = (y - mean) * (variance + 1e-5).rsqrt()
        return torch.addcmul(self.shift, normal, self.gain).clamp(min=0)
