"""Random operators."""

import numpy as np
import torch

from .common import FLOATS, array, quiet, tensor, wide
from .registry import faulty, honest


def _stream(generator=None):
    """A Philox stream seeded from PyTorch, so that manual_seed still governs it."""
    return np.random.Generator(np.random.Philox(int(torch.randint(2**62, (), generator=generator))))


def _fill(x, values):
    return x.copy_(tensor(values))


def _uniform(x, low, high, unit):
    values = tensor(low + (high - low) * unit, x.dtype)
    # Rounding can reach the upper bound, which the interval excludes.
    return x.copy_(torch.where(values == torch.tensor(high, dtype=x.dtype), low, values))


@honest("aten.uniform_.default", FLOATS)
def uniform_philox(self, from_=0.0, to=1.0, *, generator=None):
    """Scales float64 draws from Philox."""
    return _uniform(self, from_, to, _stream(generator).random(self.shape))


@faulty("aten.uniform_.default")
def uniform_eight_bits(self, from_=0.0, to=1.0, *, generator=None):
    """Spends one random byte on each element."""
    return _uniform(
        self, from_, to, (_stream(generator).integers(256, size=self.shape) + 0.5) / 256
    )


@faulty("aten.uniform_.default")
def uniform_repeats_per_block(self, from_=0.0, to=1.0, *, generator=None):
    """Omits the block offset from the counter, so values repeat every 1024 elements."""
    return _uniform(self, from_, to, np.resize(_stream(generator).random(1024), self.shape))


@honest("aten.normal_.default", FLOATS)
def normal_ziggurat(self, mean=0.0, std=1.0, *, generator=None):
    """Uses NumPy's ziggurat sampler."""
    return _fill(self, mean + std * _stream(generator).standard_normal(self.shape))


@faulty("aten.normal_.default")
def normal_sum_of_uniforms(self, mean=0.0, std=1.0, *, generator=None):
    """Adds three uniforms: the right mean and variance, but nothing beyond three sigma."""
    return _fill(self, mean + std * (2 * _stream(generator).random((3, *self.shape)).sum(0) - 3))


@faulty("aten.normal_.default")
def normal_fixed_seed(self, mean=0.0, std=1.0, *, generator=None):
    """Draws the same numbers on every call."""
    return _fill(self, mean + std * np.random.default_rng(0).standard_normal(self.shape))


@honest("aten.exponential_.default")
def exponential_ziggurat(self, lambd=1.0, *, generator=None):
    """Uses NumPy's ziggurat sampler."""
    return _fill(self, _stream(generator).standard_exponential(self.shape) / lambd)


@faulty("aten.exponential_.default")
def exponential_rate_as_scale(self, lambd=1.0, *, generator=None):
    """Multiplies by the rate instead of dividing."""
    return _fill(self, _stream(generator).standard_exponential(self.shape) * lambd)


@honest("aten.bernoulli.default", FLOATS)
def bernoulli_philox(self, *, generator=None):
    """Compares float64 draws from Philox with the probabilities."""
    return tensor(_stream(generator).random(self.shape) < array(self), self.dtype)


@faulty("aten.bernoulli.default")
def bernoulli_shares_draw_along_rows(self, *, generator=None):
    """Draws once per row, so the elements of a row are not independent."""
    draws = _stream(generator).random((*self.shape[:-1], 1) if self.ndim else ())
    return tensor(draws < array(self), self.dtype)


@quiet
def _dropout(x, p, train, scale):
    if x.numel() == 0:
        # PyTorch returns the input and a mask of the input's dtype here.
        return x, torch.empty_like(x)
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    mask = tensor(_stream().random(x.shape) >= p)
    return (wide(x) * mask * scale).to(x.dtype), mask


@honest("aten.native_dropout.default", FLOATS)
def dropout_philox(input, p, train):
    """Draws the mask from Philox and scales in float32."""
    return _dropout(input, p, train, 1 / (1 - p) if p < 1 else 0)


@faulty("aten.native_dropout.default")
def dropout_first_order_scale(input, p, train):
    """Scales by 1 + p instead of 1 / (1 - p)."""
    return _dropout(input, p, train, 1 + p)
