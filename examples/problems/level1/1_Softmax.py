"""A softmax so wide that every result is below any absolute tolerance in use."""

import torch

batch_size = 8
columns = 65_536


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.softmax(x, dim=1)


def get_inputs():
    return [torch.rand(batch_size, columns)]


def get_init_inputs():
    return []
