"""The mean of 3 x 3 windows at a stride of 2, not counting the padding."""

import torch
import torch.nn.functional as F

ASSUME = ("nonempty",)


def candidate(x):
    channels, rows, columns = x.shape
    out_rows, out_columns = (rows + 1) // 2, (columns + 1) // 2
    total = torch.zeros(channels, out_rows, out_columns, dtype=torch.float32)
    count = torch.zeros(out_rows, out_columns)
    for i in range(0, 3):
        row = 2 * torch.arange(out_rows)[:, None] + i - 1
        for j in range(0, 3):
            column = 2 * torch.arange(out_columns) + j - 1
            inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
            total += torch.where(inside, x[:, row % rows, column % columns], 0.0)
            count += inside
    return total / count


def reference(x):
    return F.avg_pool2d(x, 3, stride=2, padding=1, count_include_pad=False)


def get_inputs(channels=3, rows=8, columns=8):
    return (torch.randn(channels, rows, columns),)
