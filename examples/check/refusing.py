"""A softmax that is right, and says which inputs it does not take."""

import torch


def reference(x):
    return torch.softmax(x, dim=-1)


def candidate(x):
    assert x.numel(), "x must not be empty"
    e = (x - x.amax(-1, keepdim=True)).exp()
    return e / e.sum(-1, keepdim=True)


def get_inputs():
    return [torch.randn(16, 128)]
