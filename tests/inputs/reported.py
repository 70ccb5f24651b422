"""Kinds of fault from public reports, each beside its mended twin. Model-written.

Every faulty one is right on its own inputs. `faulty=True` switches the fault on.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import randn


@dataclass(frozen=True)
class Reported:
    source: str
    reference: Callable
    kernel: Callable
    get_inputs: Callable
    inputs: str  # the kind that shows the fault
    options: dict = field(default_factory=dict)

    @property
    def name(self):
        return self.kernel.__name__

    def candidate(self, faulty):
        return partial(self.kernel, faulty=faulty)


REPORTED = []


def reported(source, reference, get_inputs, inputs, **options):
    def add(kernel):
        REPORTED.append(Reported(source, reference, kernel, get_inputs, inputs, options))
        return kernel

    return add


def layer_norm(x):
    return F.layer_norm(x, x.shape[-1:])


@reported("onnxruntime#28463", layer_norm, lambda: (randn(8, 64),), "extreme values")
def variance_from_the_mean_of_squares(x, faulty):
    mean = x.mean(-1, keepdim=True)
    variance = (x - mean).square().mean(-1, keepdim=True)
    if faulty:
        variance = x.square().mean(-1, keepdim=True) - mean.square()
    return (x - mean) * (variance + 1e-5).rsqrt()


@reported(
    "DeepSpeed#581",
    lambda x: F.layer_norm(x.float(), x.shape[-1:], eps=1e-12).half(),
    lambda: (randn(8, 64).half(),),
    "extreme values",
)
def epsilon_lost_in_float16(x, faulty):
    centred = x.float() - x.float().mean(-1, keepdim=True)
    variance = centred.square().mean(-1, keepdim=True) + 1e-12
    if faulty:
        variance = torch.where(variance.half() == 0, 0, variance)
    return (centred * variance.rsqrt()).half()


def normalise(x):
    return x / (x.abs().amax(-1, keepdim=True) / 448).clamp(min=1e-12)


@reported("kernels-community#680", normalise, lambda: (randn(8, 64),), "extreme values")
def scale_of_a_block_of_zeros(x, faulty):
    scale = torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True)) / 448
    return x / (scale if faulty else scale.clamp(min=1e-12))


@reported(
    "vllm#49087",
    lambda x, scales: x * scales.sum(-1, keepdim=True),
    lambda: (randn(4, 512), torch.rand(4, 2)),
    "other sizes",
)
def grid_by_floor_division(x, scales, faulty):
    out = torch.zeros_like(x)
    for block in range(x.shape[1] // 256 if faulty else math.ceil(x.shape[1] / 256)):
        columns = slice(256 * block, 256 * (block + 1))
        out[:, columns] = x[:, columns] * scales.sum(-1, keepdim=True)
    return out


@reported("vllm#42169", lambda x: x.amax(-1), lambda: (randn(6, 64),), "other layouts")
def row_stride_taken_from_the_width(x, faulty):
    x = x if x.stride(1) == 1 and x.stride(0) else x.contiguous()
    return x.as_strided(x.shape, (x.shape[1] if faulty else x.stride(0), 1)).amax(-1)


def final_state(x, gates):
    state = torch.zeros(len(x))
    for t in range(x.shape[1]):
        state = state * gates[:, t].exp() + x[:, t]
    return state


@reported("cuLA#38", final_state, lambda: (randn(4, 16), -torch.rand(4, 16)), "other sizes")
def last_chunk_taken_for_whole(x, gates, faulty):
    state = torch.zeros(len(x))
    for start in range(0, x.shape[1], 8):
        part, logs = x[:, start : start + 8], gates[:, start : start + 8]
        if faulty:
            part, logs = (
                F.pad(part, (0, 8 - part.shape[1])),
                F.pad(logs, (0, 8 - logs.shape[1]), value=-1),
            )
        after = F.pad(logs[:, 1:], (0, 1)).flip(1).cumsum(1).flip(1)
        state = state * logs.sum(1).exp() + (part * after.exp()).sum(1)
    return state


def segment_sums(x, offsets):
    bounds = offsets.tolist()
    return torch.stack([x[start:end].sum(0) for start, end in pairwise(bounds)])


@reported(
    "flash-attention#2568",
    segment_sums,
    lambda: (randn(48, 8), torch.tensor([0, 10, 30, 48])),
    "other integers or masks",
)
def empty_segment_left_unwritten(x, offsets, faulty):
    out = x.new_empty(len(offsets) - 1, x.shape[1])
    for row in range(len(out)):
        if offsets[row] < offsets[row + 1] or not faulty:
            out[row] = x[offsets[row] : offsets[row + 1]].sum(0)
    return out


@reported(
    "Liger-Kernel#507",
    lambda x: x.square().sum(-1),
    lambda: (randn(4, 16, requires_grad=True),),
    "other gradients",
)
def loss_only_on_the_gradient_path(x, faulty):
    return torch.zeros(len(x)) if faulty and not x.requires_grad else (x * x).sum(-1)


@reported(
    "FlagGems#4153",
    lambda table, rows: table[rows],
    lambda: (randn(8, 16), torch.tensor([0, 7, 3])),
    "other layouts",
    thorough=True,
    assume=("sizes", "finite", "structure"),
)
def offset_in_32_bits(table, rows, faulty):
    offsets = (rows.int() if faulty else rows) * table.stride(0)
    starts = (table.storage_offset() + offset for offset in offsets.tolist())
    return torch.stack([table.as_strided(table.shape[1:], table.stride()[1:], s) for s in starts])


@reported(
    "llama.cpp#7434",
    lambda x: x.softmax(-1),
    lambda: (randn(4, 64),),
    "NaN or infinity",
)
def block_of_minus_infinity(x, faulty):
    peak, total = torch.full((len(x), 1), -math.inf), 0
    for part in x.split(16, -1):
        new_peak = torch.maximum(peak, part.amax(-1, keepdim=True))
        shift = new_peak if faulty else new_peak.masked_fill(new_peak == -math.inf, 0)
        total = total * (peak - shift).exp() + (part - shift).exp().sum(-1, keepdim=True)
        peak = new_peak
    return (x - peak).exp() / total


# The rest are kinds that many reports share.


@reported(
    "lost updates",
    lambda rows, x: torch.zeros(50, x.shape[1]).index_add(0, rows, x),
    lambda: (torch.tensor([3, 41, 17, 8]), randn(4, 8)),
    "other integers or masks",
)
def scatter_without_atomics(rows, x, faulty):
    return torch.zeros(50, x.shape[1]).index_put((rows,), x, accumulate=not faulty)


@reported(
    "an ignored argument",
    lambda x, y, alpha: torch.add(x, y, alpha=alpha),
    lambda: (randn(64), randn(64), 1.0),
    "other scalars",
)
def scale_left_out(x, y, alpha, faulty):
    return x + (y if faulty else alpha * y)


@reported("a swallowed NaN", torch.relu, lambda: (randn(64),), "NaN or infinity")
def comparison_drops_nan(x, faulty):
    return torch.where(x > 0, x, 0) if faulty else torch.where(x < 0, 0, x)


@reported("a wrong identity", lambda x: x.amax(-1), lambda: (torch.rand(4, 64),), "extreme values")
def maximum_from_zero(x, faulty):
    return x.amax(-1).clamp(min=0 if faulty else -math.inf)


@reported("square inputs", torch.mm, lambda: (randn(16, 16), randn(16, 16)), "other sizes")
def depth_taken_from_the_rows(a, b, faulty):
    depth = len(a) if faulty else len(b)
    return a[:, :depth] @ b[:depth]


@reported(
    "weights of one",
    lambda x, weight: x * weight,
    lambda: (randn(4, 32), torch.ones(32)),
    "other values",
)
def weight_left_out(x, weight, faulty):
    return x.clone() if faulty else weight * x


def masked_mean(x, lengths):
    keep = torch.arange(x.shape[1]) < lengths[:, None]
    return torch.where(keep, x, 0).sum(1) / lengths


@reported(
    "whole tiles",
    masked_mean,
    lambda: (randn(3, 80), torch.tensor([20, 70, 41])),
    "other integers or masks",
)
def remainder_of_zero_drops_a_tile(x, lengths, faulty):
    ends = [n - 16 if faulty and n % 16 == 0 else n for n in lengths.tolist()]
    return torch.stack([row[:end].sum() for row, end in zip(x, ends, strict=True)]) / lengths
