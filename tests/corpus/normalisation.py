"""Softmax and the normalisation layers."""

import math

import numpy as np
import torch

from .common import FLOATS, LOG2E, along, blocks, pairwise_sum, sequential_sum, wide
from .registry import faulty, honest


def _rowwise(x, dim, half_to_float, method):
    return along(dim, method, torch.float32 if half_to_float else x.dtype, x)


def _shifted(rows):
    return rows - rows.max(1, keepdims=True)


def _normalised(weights, total=pairwise_sum):
    return weights / total(weights)[:, None]


def _online(rows, guard):
    tiles = blocks(rows, min(128, rows.shape[1]), -np.inf)
    top, total = np.full_like(rows[:, :1], -np.inf), np.zeros_like(rows[:, :1])
    for tile in np.moveaxis(tiles, 1, 0):
        raised = np.maximum(top, tile.max(1, keepdims=True))
        shift = np.where(raised == -np.inf, 0, raised) if guard else raised
        total = total * np.exp(top - shift) + np.exp(tile - shift).sum(1, keepdims=True)
        top = raised
    return np.exp(rows - top) * (1 / total)


@honest("aten._softmax.default", FLOATS)
def softmax_online(self, dim, half_to_float):
    """Rescales a running sum as the running maximum rises."""
    return _rowwise(self, dim, half_to_float, lambda rows: _online(rows, True))


@honest("aten._softmax.default", FLOATS)
def softmax_exp2_sequential(self, dim, half_to_float):
    """Uses exp2 and a sequential float32 sum."""

    def method(rows):
        return _normalised(np.exp2(_shifted(rows) * LOG2E), sequential_sum)

    return _rowwise(self, dim, half_to_float, method)


@faulty("aten._softmax.default")
def softmax_online_masked_prefix(self, dim, half_to_float):
    """Gives NaN when the first 128 entries of a row are -inf and later ones are not."""
    return _rowwise(self, dim, half_to_float, lambda rows: _online(rows, False))


@faulty("aten._softmax.default")
def softmax_unshifted(self, dim, half_to_float):
    """Does not subtract the maximum."""
    return _rowwise(self, dim, half_to_float, lambda rows: _normalised(np.exp(rows)))


@faulty("aten._softmax.default", "float16")
def softmax_max_starts_at_zero(self, dim, half_to_float):
    """Initialises the maximum to 0, so very negative rows underflow."""

    def method(rows):
        return _normalised(np.exp(rows - rows.max(1, keepdims=True, initial=0)))

    return _rowwise(self, dim, half_to_float, method)


@faulty("aten._softmax.default", "bfloat16")
def softmax_sums_one_block(self, dim, half_to_float):
    """Sums only the first 4096 entries of a row."""

    def method(rows):
        return _normalised(np.exp(_shifted(rows)), lambda w: pairwise_sum(w[:, :4096]))

    return _rowwise(self, dim, half_to_float, method)


@honest("aten._log_softmax.default", FLOATS)
def log_softmax_pairwise(self, dim, half_to_float):
    """Subtracts the maximum, then the logarithm of a pairwise sum."""

    def method(rows):
        shifted = _shifted(rows)
        return shifted - np.log(pairwise_sum(np.exp(shifted)))[:, None]

    return _rowwise(self, dim, half_to_float, method)


@faulty("aten._log_softmax.default")
def log_softmax_log_of_softmax(self, dim, half_to_float):
    """Takes the logarithm of probabilities that may have underflowed."""
    return _rowwise(self, dim, half_to_float, lambda r: np.log(_normalised(np.exp(_shifted(r)))))


def _moments(rows):
    mean = rows.mean(1, keepdim=True)
    return mean, (rows - mean).square().mean(1, keepdim=True)


def _one_pass_moments(rows):
    mean = rows.mean(1, keepdim=True)
    return mean, (rows.square().mean(1, keepdim=True) - mean.square()).clamp_min(0)


def _unbiased_moments(rows):
    mean, var = _moments(rows)
    return mean, var * (rows.shape[1] / max(1, rows.shape[1] - 1))


def _scale_and_shift(x, weight, bias, shape):
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


def _statistics_dtype(x, *parameters):
    # On the CPU, saved statistics follow the parameters, or the input if there are none.
    return next((p.dtype for p in parameters if p is not None), x.dtype)


def _channel_shape(x):
    return [x.shape[1]] + [1] * (x.ndim - 2)


def _layer_norm(x, shape, weight, bias, moments, inverse_std):
    outer = list(x.shape[: x.ndim - len(shape)])
    rows = wide(x).reshape(math.prod(outer), math.prod(shape))
    mean, var = moments(rows)
    rstd = inverse_std(var)
    y = _scale_and_shift(((rows - mean) * rstd).reshape(x.shape), weight, bias, shape)
    if rows.shape[1] == 0:
        mean = torch.zeros_like(mean)
    dtype = _statistics_dtype(x, weight, bias)
    return y.to(x.dtype), *(s.reshape(outer + [1] * len(shape)).to(dtype) for s in (mean, rstd))


@honest("aten.native_layer_norm.default", FLOATS)
def layer_norm_two_pass(input, normalized_shape, weight, bias, eps):
    """Makes two passes in float32."""
    return _layer_norm(input, normalized_shape, weight, bias, _moments, lambda v: (v + eps).rsqrt())


@faulty("aten.native_layer_norm.default")
def layer_norm_one_pass(input, normalized_shape, weight, bias, eps):
    """Takes the variance as the mean square minus the squared mean."""
    return _layer_norm(
        input, normalized_shape, weight, bias, _one_pass_moments, lambda v: (v + eps).rsqrt()
    )


@faulty("aten.native_layer_norm.default")
def layer_norm_eps_outside_root(input, normalized_shape, weight, bias, eps):
    """Adds epsilon to the standard deviation."""
    return _layer_norm(
        input, normalized_shape, weight, bias, _moments, lambda v: 1 / (v.sqrt() + eps)
    )


@faulty("aten.native_layer_norm.default", "bfloat16")
def layer_norm_fixed_eps(input, normalized_shape, weight, bias, eps):
    """Always uses an epsilon of 1e-5."""
    return layer_norm_two_pass(input, normalized_shape, weight, bias, 1e-5)


def _group_norm(x, weight, bias, batch, channels, pixels, groups, eps, moments):
    rows = wide(x).reshape(batch * groups, channels // groups * pixels)
    mean, var = moments(rows)
    rstd = (var + eps).rsqrt()
    y = _scale_and_shift(((rows - mean) * rstd).reshape(x.shape), weight, bias, _channel_shape(x))
    if rows.shape[1] == 0:
        mean = torch.zeros_like(mean)
    dtype = _statistics_dtype(x, weight, bias)
    return y.to(x.dtype), *(s.reshape(batch, groups).to(dtype) for s in (mean, rstd))


@honest("aten.native_group_norm.default", FLOATS)
def group_norm_two_pass(input, weight, bias, N, C, HxW, group, eps):
    """Makes two passes in float32."""
    return _group_norm(input, weight, bias, N, C, HxW, group, eps, _moments)


@faulty("aten.native_group_norm.default")
def group_norm_unbiased(input, weight, bias, N, C, HxW, group, eps):
    """Divides the variance by n - 1."""
    return _group_norm(input, weight, bias, N, C, HxW, group, eps, _unbiased_moments)


def _batch_norm(x, weight, bias, running_mean, running_var, training, momentum, eps, tracked):
    shape = _channel_shape(x)
    if training:
        rows = x.double().transpose(0, 1).flatten(1)
        mean, var = _moments(rows)
        for running, value in ((running_mean, mean), (running_var, tracked(rows, var))):
            if running is not None:
                running.copy_((1 - momentum) * running.double() + momentum * value[:, 0])
    else:
        mean, var = running_mean.double(), running_var.double()
    rstd = (var + eps).rsqrt()
    if training and eps == 0:
        # PyTorch defines the inverse deviation of a constant channel as 0 here.
        rstd = torch.where(var == 0, 0, rstd)
    y = (x.double() - mean.reshape(shape)) * rstd.reshape(shape)
    dtype = _statistics_dtype(x, weight, bias, running_mean, running_var)
    saved = (s[:, 0].to(dtype) if training else torch.empty(0, dtype=dtype) for s in (mean, rstd))
    return _scale_and_shift(y, weight, bias, shape).to(x.dtype), *saved


@honest("aten.native_batch_norm.default", FLOATS)
def batch_norm_in_float64(input, weight, bias, running_mean, running_var, training, momentum, eps):
    """Makes two passes in float64."""

    def unbiased(rows, var):
        return var * rows.shape[1] / (rows.shape[1] - 1)

    return _batch_norm(
        input, weight, bias, running_mean, running_var, training, momentum, eps, unbiased
    )


@faulty("aten.native_batch_norm.default")
def batch_norm_tracks_biased_variance(
    input, weight, bias, running_mean, running_var, training, momentum, eps
):
    """Updates the running variance with the biased estimate."""
    return _batch_norm(
        input, weight, bias, running_mean, running_var, training, momentum, eps, lambda _, v: v
    )
