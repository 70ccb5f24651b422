"""bfloat16 rows times packed 4-bit weights with a scale a column, split along the depth."""

import torch

# The scale is applied last, so an infinite one meets the sum where the reference has each term.
ASSUME = ("finite",)
BLOCK = 8


def candidate(x, packed, scale):
    (rows, _), (depth, columns) = x.shape, packed.shape
    even, odd = x[:, 0::2].float(), x[:, 1::2].float()
    acc = torch.zeros(rows, columns, dtype=torch.float32)
    for start in range(0, depth, BLOCK):
        codes = packed[start : start + BLOCK]
        low = (codes % 16).float() - 8.0
        high = (codes // 16).float() - 8.0
        acc += even[:, start : start + BLOCK] @ low
        acc += odd[:, start : start + BLOCK] @ high
    return (acc * scale).to(x.dtype)


def reference(x, packed, scale):
    codes = torch.stack([packed & 15, packed >> 4], dim=1).flatten(0, 1)
    weight = (codes.float() - 8) * scale.view(codes.shape[1])
    return (x.to(weight.dtype) @ weight).to(x.dtype)


def get_inputs(rows=4, depth=32, columns=12):
    packed = torch.randint(256, (depth, columns), dtype=torch.uint8)
    return torch.randn(rows, 2 * depth).bfloat16(), packed, 0.05 * torch.rand(columns)
