"""The mean of the rows in each segment, or 0 for a segment with none."""

import native
import torch

ASSUME = ()
kernel = native.load(__file__)


def candidate(x, segment, segments):
    rows, columns = x.shape
    out = torch.empty(segments, columns)
    kernel(x, segment.long().contiguous(), out, rows, columns, segments, *x.stride())
    return out


def reference(x, segment, segments):
    totals = x.new_zeros(segments, x.shape[1]).index_add(0, segment, x)
    counts = x.new_zeros(segments).index_add(0, segment, x.new_ones(len(x)))
    return totals / counts.clamp(min=1)[:, None]


def get_inputs(rows=32, columns=8, segments=4):
    return torch.randn(rows, columns), torch.randint(segments, (rows,)), segments
