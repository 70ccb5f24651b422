"""Seeded stand-ins for rounding errors."""

import math
import random
from functools import cache

import torch
from torch import Tensor

_POOL = 1 << 19
_STEP = _POOL // 2
_LEAST_POOLED = 64


@cache
def _pool(device: torch.device) -> Tensor:
    values = torch.empty(_POOL, dtype=torch.float64, device="cpu")
    bound = math.sqrt(3)  # uniform, as rounding errors are, with unit variance
    return values.uniform_(-bound, bound, generator=torch.Generator().manual_seed(0)).to(device)


class Noise:
    """Slices of one pool, since drawing afresh would cost more than the operators do."""

    def __init__(self, seed: int) -> None:
        self._offsets = random.Random(seed)

    def added(self, value: Tensor, deviation: Tensor) -> Tensor:
        draws = self._draws(value)
        if value.is_complex():
            return value + deviation * torch.complex(draws, self._draws(value))
        return torch.addcmul(value, deviation, draws)

    def add_to(self, value: Tensor, deviation: Tensor) -> Tensor:
        """As `added`, but it may overwrite `value`: new memory costs more than the arithmetic."""
        plain = value.is_contiguous() and deviation.is_contiguous() and not value.is_complex()
        if not plain or value.numel() <= _STEP:
            return self.added(value, deviation)
        pieces = (tensor.view(-1).split(_STEP) for tensor in (value, deviation))
        for values, deviations in zip(*pieces, strict=True):
            values.addcmul_(deviations, self._draws(values))
        return value

    def rounding(self, value: Tensor, dtype: torch.dtype) -> Tensor:
        """An error of rounding to `dtype`. Equal values get equal errors, as they really do."""
        scale = self._offsets.uniform(0.5, 1)
        scaled = value * scale
        return scaled.to(dtype).double().sub_(scaled).div_(scale).nan_to_num_(0, 0, 0)

    def sign(self) -> int:
        return self._offsets.choice((-1, 1))

    def _draws(self, like: Tensor) -> Tensor:
        pool, count, step = _pool(like.device), like.numel(), _STEP
        lengths = [min(step, count - start) for start in range(0, count, step)] or [0]
        pieces = [pool.narrow(0, self._offsets.randrange(step), length) for length in lengths]
        return (pieces[0] if len(pieces) == 1 else torch.cat(pieces)).view(like.shape)


def moderated(spread: Tensor, samples: int) -> Tensor:
    """Lift the spreads that are small by chance, as few samples leave some among very many.

    A James-Stein estimate of their logarithms: each moves towards the mean by the share of
    their variance that sampling explains. Where true spreads differ widely, hardly at all.
    """
    known = (spread > 0) & spread.isfinite()
    if int(known.sum()) < _LEAST_POOLED:
        return spread
    logs = spread.log()
    variance, mean = torch.var_mean(logs[known])
    sampling = torch.special.polygamma(1, torch.tensor(samples / 2)).item() / 4
    share = min(1.0, sampling / max(float(variance), sampling))
    return torch.where(known, logs.add_((mean - logs).clamp_(min=0), alpha=share).exp_(), spread)
