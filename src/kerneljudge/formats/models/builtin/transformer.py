"""A language model of one block, with attention both spelled out and fused."""

import torch
from torch import Tensor, nn
from torch.nn import functional

batch_size, length, vocabulary, width, heads = 2, 19, 67, 48, 4


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        # Small, as in trained models, where a norm's epsilon matters.
        nn.init.normal_(self.embedding.weight, std=0.02)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.qkv, self.merge = nn.Linear(width, 3 * width), nn.Linear(2 * width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.head = nn.Linear(width, vocabulary, bias=False)

    def attend(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        future = torch.ones(length, length, dtype=torch.bool, device=x.device).triu(1)
        scores = (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(future, -torch.inf)
        both = scores.softmax(-1) @ v, functional.scaled_dot_product_attention(q, k, v)
        return torch.cat(both, 1).transpose(1, 2).flatten(2)

    def forward(self, tokens: Tensor, positions: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        x = self.embedding(tokens) + positions * 0.02
        x = x + self.merge(self.attend(self.norms[0](x)))
        x = x + self.down(functional.gelu(self.up(self.norms[1](x))))
        logits = self.head(x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt())
        return logits, functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def get_inputs() -> list[Tensor]:
    tokens, labels = (torch.randint(vocabulary, (batch_size, length)) for _ in range(2))
    return [tokens, torch.randn(length, width), labels]
