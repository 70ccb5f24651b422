"""A sequence tagger: an LSTM, a GRU and a linear head."""

import torch
from torch import Tensor, nn

batch_size, steps, features, hidden, classes = 5, 3, 21, 34, 11


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.gru = nn.LSTM(features, hidden), nn.GRU(hidden, hidden)
        self.head = nn.Linear(hidden, classes)

    def forward(self, sequence: Tensor) -> tuple[Tensor, Tensor]:
        x, (_, cell) = self.lstm(sequence)
        # PyTorch's own cells work in place, so these two reach the functional kernels.
        x = self.gru(x)[0].tanh() * x.sigmoid()
        return self.head(x).log_softmax(-1), cell


def get_inputs() -> list[Tensor]:
    return [torch.randn(steps, batch_size, features)]
