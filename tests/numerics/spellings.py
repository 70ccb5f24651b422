"""Functions, each spelled in several ways, with an honest and a faulty candidate.

`formula(xp, ...)` is written once for PyTorch and NumPy, whose names for what it needs agree.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn import functional


@dataclass(frozen=True)
class Function:
    formula: Callable
    fused: Callable  # the same by PyTorch's largest operators
    honest: Callable  # these two work in float32, and are rounded to the inputs' type
    faulty: Callable
    shapes: list

    def inputs(self, dtype):
        return [torch.randn(shape).to(dtype) for shape in self.shapes]


def mean(x):
    return x.mean(axis=-1, keepdims=True)


def total(x):
    return x.sum(axis=-1, keepdims=True)


def shifted(xp, x):
    return x - xp.amax(x, axis=-1, keepdims=True)


def softmax(xp, x):
    powers = xp.exp(shifted(xp, x))
    return powers / total(powers)


def log_softmax(xp, x):
    return shifted(xp, x) - xp.log(total(xp.exp(shifted(xp, x))))


def sigmoid(xp, x):
    return 1 / (1 + xp.exp(-x))


def standardised(xp, x):
    centred = x - mean(x)
    return centred / xp.sqrt(mean(centred * centred) + 1e-5)


def in_tiles(a, b, stop=None):
    return sum(a[:, k : k + 16] @ b[k : k + 16] for k in range(0, stop or len(b), 16))


def online_attention(q, k, v, rescale=True):
    peak, weight, result = torch.tensor(-torch.inf), 0, 0
    for keys, values in zip(k.split(8), v.split(8), strict=True):
        scores = q @ keys.T / 4
        new_peak = torch.maximum(peak, scores.amax(1, True))
        fade, powers = (peak - new_peak).exp(), (scores - new_peak).exp()
        weight, peak = weight * fade + total(powers), new_peak
        result = result * (fade if rescale else 1) + powers @ values
    return result / weight


def gelu_formula(xp, x):
    return x * sigmoid(xp, 1.5957691216057308 * (x + 0.044715 * x * x * x))


def rotated(xp, x, angle, sign=1):
    cos, sin, left, right = xp.cos(angle), sign * xp.sin(angle), x[:, :16], x[:, 16:]
    return xp.concatenate([left * cos - right * sin, right * cos + left * sin], axis=1)


def rotated_as_complex(x, angle):
    wide = torch.complex(*x.float().chunk(2, 1)) * torch.polar(torch.tensor(1.0), angle.float())
    return torch.cat([wide.real, wide.imag], 1).to(x.dtype)


def decayed(xp, x, gate):
    states = [x[0]]
    for step in range(1, len(x)):
        states.append(sigmoid(xp, gate[step]) * states[-1] + x[step])
    return xp.stack(states)


def decayed_by_doubling(x, gate, reach=8):
    decay, step = gate.sigmoid(), 1
    while step < reach:
        x = torch.cat([x[:step], x[step:] + decay[step:] * x[:-step]])
        decay, step = torch.cat([decay[:step], decay[step:] * decay[:-step]]), 2 * step
    return x


def taps(x, w):
    return sum(x[:, k : k + 61] * w[:, k : k + 1] for k in range(4))


ROWS, PAIR, PRODUCT = [(8, 64)], [(8, 64)] * 2, [(8, 96), (96, 16)]
FUNCTIONS = {
    "matmul": Function(
        lambda xp, a, b: (a[:, :, None] * b).sum(axis=1),
        torch.mm,
        in_tiles,
        lambda a, b: in_tiles(a, b, stop=80),
        PRODUCT,
    ),
    "linear and relu": Function(
        lambda xp, a, b, c: xp.clip(a @ b + c, 0, None),
        lambda a, b, c: torch.addmm(c, a, b).relu(),
        lambda a, b, c: (in_tiles(a, b) + c).relu(),
        lambda a, b, c: in_tiles(a, b).relu() + c,
        [*PRODUCT, (16,)],
    ),
    "attention": Function(
        lambda xp, q, k, v: softmax(xp, q @ k.T / 4) @ v,
        lambda *qkv: functional.scaled_dot_product_attention(*(t[None, None] for t in qkv))[0, 0],
        online_attention,
        lambda q, k, v: online_attention(q, k, v, rescale=False),
        [(24, 16)] * 3,
    ),
    "softmax": Function(
        softmax,
        lambda x: x.softmax(-1),
        lambda x: (x - x.logsumexp(-1, True)).exp(),
        lambda x: x.exp() / total(x[:, :-4].exp()),
        ROWS,
    ),
    "log softmax": Function(
        log_softmax,
        lambda x: x.log_softmax(-1),
        lambda x: x.softmax(-1).log(),
        lambda x: shifted(torch, x) - total(shifted(torch, x).exp()).log2(),
        ROWS,
    ),
    "cross entropy": Function(
        lambda xp, x, y: -(softmax(xp, y) * log_softmax(xp, x)).sum(axis=-1),
        lambda x, y: functional.cross_entropy(x, y.softmax(-1), reduction="none"),
        lambda x, y: x.logsumexp(-1) - (x * y.softmax(-1)).sum(-1),
        lambda x, y: y.logsumexp(-1) - (y * y.softmax(-1)).sum(-1),
        PAIR,
    ),
    "layer norm": Function(
        lambda xp, x, w: standardised(xp, x) * w,
        lambda x, w: functional.layer_norm(x, w.shape, w),
        lambda x, w: (x - mean(x)) * (w * (x.var(-1, False, True) + 1e-5).rsqrt()),
        lambda x, w: x * w * (x.var(-1, False, True) + 1e-5).rsqrt(),
        [(8, 64), (64,)],
    ),
    "residual RMS norm": Function(
        lambda xp, x, r: (x + r) / xp.sqrt(mean((x + r) ** 2) + 1e-5),
        lambda x, r: functional.rms_norm(x + r, (64,), eps=1e-5),
        lambda x, r: (x + r) * (total((x + r).square().flip(1)) / 64 + 1e-5).rsqrt(),
        lambda x, r: (x + r) * (mean(x * x + r * r) + 1e-5).rsqrt(),
        PAIR,
    ),
    "variance": Function(
        lambda xp, x: ((x - mean(x)) ** 2).mean(axis=-1),
        lambda x: x.var(-1, correction=0),
        lambda x: (x[:, :, None] - x[:, None]).square().mean((1, 2)) / 2,
        lambda x: x.var(-1),
        [(32, 16)],
    ),
    "cosine": Function(
        lambda xp, x, y: (total(x * y) / xp.sqrt(total(x * x) * total(y * y)))[:, 0],
        functional.cosine_similarity,
        lambda x, y: (functional.normalize(x) * functional.normalize(y)).sum(-1),
        lambda x, y: (x * y).sum(-1) / (x * x).sum(-1),
        PAIR,
    ),
    "gelu": Function(
        gelu_formula,
        lambda x: functional.gelu(x, approximate="tanh"),
        lambda x: gelu_formula(torch, x),
        lambda x: x * (1.702 * x).sigmoid(),
        ROWS,
    ),
    "swiglu": Function(
        lambda xp, x, y: x * sigmoid(xp, x) * y,
        lambda x, y: functional.silu(x) * y,
        lambda x, y: x * y / (1 + (x * -1.4426950408889634).exp2()),
        lambda x, y: x * y * y.sigmoid(),
        PAIR,
    ),
    "softplus": Function(
        lambda xp, x: xp.log1p(xp.exp(x)),
        functional.softplus,
        lambda x: x.relu() + (-x.abs()).exp().log1p(),
        lambda x: x.relu() + (-x.abs()).exp(),
        ROWS,
    ),
    "huber": Function(
        lambda xp, x, y: xp.where(abs(x - y) < 1, (x - y) ** 2 / 2, abs(x - y) - 0.5).mean(axis=0),
        lambda x, y: functional.huber_loss(x, y, reduction="none").mean(0),
        lambda x, y: ((c := (x - y).clamp(-1, 1)) * (x - y - c / 2)).mean(0),
        lambda x, y: ((x - y).clamp(-1, 1) * (x - y) / 2).mean(0),
        PAIR,
    ),
    "rotary": Function(
        rotated,
        rotated_as_complex,
        lambda x, angle: rotated(torch, x, angle),
        lambda x, angle: rotated(torch, x, angle, sign=-1),
        [(8, 32), (8, 16)],
    ),
    "prefix sums": Function(
        lambda xp, x: xp.stack([x[:, : n + 1].sum(axis=1) for n in range(16)], axis=1),
        lambda x: x.cumsum(1),
        lambda x: x @ torch.ones(16, 16).triu(),
        lambda x: x.cumsum(1) - x,
        [(8, 16)],
    ),
    "gated scan": Function(
        decayed,
        lambda x, gate: decayed_by_doubling(x, gate),
        decayed_by_doubling,
        lambda x, gate: decayed_by_doubling(x, gate, reach=4),
        PAIR,
    ),
    "depthwise convolution": Function(
        lambda xp, x, w: taps(x, w),
        lambda x, w: functional.conv1d(x, w[:, None], groups=8),
        lambda x, w: (x.unfold(1, 4, 1) @ w[..., None])[..., 0],
        lambda x, w: taps(x, w.flip(1)),
        [(8, 64), (8, 4)],
    ),
    "moving average": Function(
        lambda xp, m, g: 0.9 * m + 0.1 * g,
        lambda m, g: m.lerp(g, 0.1),
        lambda m, g: (9 * m + g) / 10,
        lambda m, g: 0.9 * m + g / 9,
        PAIR,
    ),
    "distances": Function(
        lambda xp, x, y: xp.sqrt(((x[:, None] - y) ** 2).sum(axis=-1)),
        lambda x, y: torch.linalg.vector_norm(x[:, None] - y, dim=-1),
        lambda x, y: (total(x * x) + total(y * y).T - 2 * x @ y.T).sqrt(),
        lambda x, y: (total(x * x) + total(y * y).T - x @ y.T).sqrt(),
        PAIR,
    ),
    "softmax gradient": Function(
        lambda xp, g, y: y * (g - total(g * y)),
        lambda g, y: torch.ops.aten._softmax_backward_data(g, y, -1, y.dtype),
        lambda g, y: g * y - y * total(g * y),
        lambda g, y: y * (g - mean(g * y)),
        PAIR,
    ),
    "the largest's row": Function(
        lambda xp, x, table: table[(x * 3).argmax(axis=-1)] * 0.3,
        lambda x, table: functional.embedding((x * 3).max(-1).indices, table) * 0.3,
        lambda x, table: table[63 - x.flip(1).argmax(-1)] * 0.3,
        lambda x, table: table[x.abs().argmax(-1)] * 0.3,
        [(16, 64), (64, 8)],
    ),
}
