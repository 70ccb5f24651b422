"""An image classifier: a stem, a residual block with a gate, and a linear head."""

import torch
from torch import Tensor, nn
from torch.nn import functional

batch_size, height, width, channels, classes = 3, 22, 18, 12, 10


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, channels, 5, padding=2, bias=False)
        self.norm = nn.BatchNorm2d(channels)
        self.depthwise = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        self.group_norm = nn.GroupNorm(3, channels)
        self.pointwise = nn.Conv2d(channels, channels, 1)
        self.down = nn.Conv2d(channels, 2 * channels, 3, stride=2)
        self.head = nn.Linear(2 * channels, classes)

    def forward(self, images: Tensor) -> Tensor:
        x = functional.max_pool2d(self.norm(self.stem(images)).relu(), 3, 2, 1)
        inner = self.pointwise(functional.silu(self.group_norm(self.depthwise(x))))
        x = x + inner * inner.mean((2, 3), keepdim=True).sigmoid()
        x = functional.avg_pool2d(self.down(x).relu_(), 2)
        logits: Tensor = self.head(x.mean((2, 3)))
        return logits


def get_inputs() -> list[Tensor]:
    return [torch.randn(batch_size, 3, height, width)]
