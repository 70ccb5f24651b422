"""Convolution and pooling."""

import itertools
import math

import numpy as np
import torch
from torch.nn.functional import pad

from .common import FLOATS, array, keep_bits, quiet, tensor, wide
from .registry import faulty, honest


def _per_axis(values, count):
    values = [values] if isinstance(values, int) else list(values)
    return values * count if len(values) == 1 else values


def _pad(x, before, after, value=0):
    widths = [n for pair in reversed(list(zip(before, after, strict=True))) for n in pair]
    return pad(x, widths, value=value)


def _windows(x, kernel, stride, dilation):
    """A view of `x` whose trailing axes run over one window."""
    first = x.ndim - len(kernel)
    for axis, (k, s, d) in enumerate(zip(kernel, stride, dilation, strict=True), first):
        x = x.unfold(axis, (k - 1) * d + 1, s)[..., ::d]
    return x


def _im2col(x, weight, stride, padding, dilation, groups):
    batch, rank, kernel = len(x), x.ndim - 2, weight.shape[2:]
    windows = _windows(_pad(x, padding, padding), kernel, stride, dilation)
    size, depth = windows.shape[2 : 2 + rank], math.prod(weight.shape[1:])
    order = [0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank)]
    columns = windows.permute(order).reshape(batch, groups, depth, math.prod(size))
    filters = weight.reshape(groups, len(weight) // groups, depth)
    return tensor(array(filters) @ array(columns)).reshape(batch, len(weight), *size)


def _col2im(x, weight, stride, padding, dilation, groups, extra):
    batch, size, kernel = len(x), x.shape[2:], weight.shape[2:]
    channels, depth = weight.shape[1] * groups, len(weight) // groups
    filters = weight.reshape(groups, depth, math.prod(weight.shape[1:])).mT
    columns = array(filters) @ array(x.reshape(batch, groups, depth, math.prod(size)))
    columns = columns.reshape(batch, channels, *kernel, *size)
    spans = [(n - 1) * s + 1 for n, s in zip(size, stride, strict=True)]
    full = [n + (k - 1) * d + e for n, k, d, e in zip(spans, kernel, dilation, extra, strict=True)]
    result = np.zeros((batch, channels, *full), columns.dtype)
    for tap in itertools.product(*map(range, kernel)):
        axes = zip(tap, dilation, spans, stride, strict=True)
        target = (..., *(slice(t * d, t * d + n, s) for t, d, n, s in axes))
        result[target] += columns[(slice(None), slice(None), *tap)]
    return tensor(result[(..., *(slice(p, n - p) for p, n in zip(padding, full, strict=True)))])


@honest("aten.convolution.default", FLOATS)
@quiet
def convolution_im2col(
    input, weight, bias, stride, padding, dilation, transposed, output_padding, groups
):
    """Multiplies unfolded windows by the filters; col2im when transposed."""
    rank = weight.ndim - 2
    geometry = [_per_axis(v, rank) for v in (stride, padding, dilation)]
    if transposed:
        y = _col2im(wide(input), wide(weight), *geometry, groups, _per_axis(output_padding, rank))
    else:
        y = _im2col(wide(input), wide(weight), *geometry, groups)
    return (y if bias is None else y + bias.reshape([-1] + [1] * rank)).to(input.dtype)


@faulty("aten.convolution.default")
def convolution_tf32_inputs(
    input, weight, bias, stride, padding, dilation, transposed, output_padding, groups
):
    """Rounds the input and the filters to TF32."""
    x, w = keep_bits(input, 10), keep_bits(weight, 10)
    return convolution_im2col(
        x, w, bias, stride, padding, dilation, transposed, output_padding, groups
    )


@faulty("aten.convolution.default", "float16")
def convolution_first_group_bias(
    input, weight, bias, stride, padding, dilation, transposed, output_padding, groups
):
    """Omits the group offset when it reads the bias."""
    if bias is not None:
        bias = bias[: len(bias) // groups].repeat(groups)
    return convolution_im2col(
        input, weight, bias, stride, padding, dilation, transposed, output_padding, groups
    )


def _pool_windows(x, kernel, stride, padding, dilation, ceil_mode, fill, overhang):
    """Flattened 2-d windows; `overhang` fills what ceil_mode adds beyond the padding."""
    kernel, stride, padding, dilation = (
        _per_axis(v, 2) for v in (kernel, stride or kernel, padding, dilation)
    )
    extra = []
    for n, k, s, p, d in zip(x.shape[-2:], kernel, stride, padding, dilation, strict=True):
        slack = n + 2 * p - (k - 1) * d - 1
        last = -(-slack // s) if ceil_mode else slack // s
        if ceil_mode and last * s >= n + p:
            last -= 1
        extra.append(last * s - slack)
    padded = _pad(_pad(x, padding, padding, fill), [0, 0], extra, overhang)
    return _windows(padded, kernel, stride, dilation).flatten(-2)


def _avg_pool(x, kernel, stride, padding, ceil_mode, count_padding, count_overhang, divisor):
    geometry = (kernel, stride, padding, 1, ceil_mode)
    total = _pool_windows(wide(x), *geometry, 0, 0).sum(-1)
    counted = _pool_windows(torch.ones(x.shape[-2:]), *geometry, count_padding, count_overhang)
    return (total * (1 / (divisor or counted.sum(-1)))).to(x.dtype)


@honest("aten.avg_pool2d.default", FLOATS)
def avg_pool_by_reciprocal(
    self,
    kernel_size,
    stride=(),
    padding=0,
    ceil_mode=False,
    count_include_pad=True,
    divisor_override=None,
):
    """Multiplies window sums by the reciprocal of the count."""
    counts = (int(count_include_pad), 0)
    return _avg_pool(self, kernel_size, stride, padding, ceil_mode, *counts, divisor_override)


@faulty("aten.avg_pool2d.default")
def avg_pool_counts_overhang(
    self,
    kernel_size,
    stride=(),
    padding=0,
    ceil_mode=False,
    count_include_pad=True,
    divisor_override=None,
):
    """Counts the part of a ceil_mode window that lies beyond the padding."""
    counts = (int(count_include_pad),) * 2
    return _avg_pool(self, kernel_size, stride, padding, ceil_mode, *counts, divisor_override)


def _max_pool(x, geometry, fill):
    values = _pool_windows(wide(x), *geometry, fill, fill)
    plane = torch.arange(math.prod(x.shape[-2:])).view(x.shape[-2:])
    places = _pool_windows(plane, *geometry, -1, -1).expand(values.shape)
    best = values.amax(-1, keepdim=True)
    winners = ((values == best) | values.isnan()) & (places >= 0)
    index = places.gather(-1, winners.byte().argmax(-1, keepdim=True)).clamp_min(0)
    return best[..., 0].to(x.dtype), index[..., 0]


@honest("aten.max_pool2d_with_indices.default", FLOATS)
def max_pool_unfolded(self, kernel_size, stride=(), padding=0, dilation=1, ceil_mode=False):
    """Takes the first maximum, or the first NaN, of each unfolded window."""
    return _max_pool(self, (kernel_size, stride, padding, dilation, ceil_mode), -math.inf)


@faulty("aten.max_pool2d_with_indices.default")
def max_pool_zero_padding(self, kernel_size, stride=(), padding=0, dilation=1, ceil_mode=False):
    """Pads with 0 instead of -inf."""
    return _max_pool(self, (kernel_size, stride, padding, dilation, ceil_mode), 0)


def _adaptive_pool(x, output_size, end):
    y = wide(x)
    if 0 in output_size:
        return x.new_empty(*x.shape[:-2], *output_size)
    for axis, count in zip((-2, -1), _per_axis(output_size, 2), strict=True):
        n = y.shape[axis]
        starts = [i * n // count for i in range(count)]
        widths = [max(1, end((i + 1) * n / count) - start) for i, start in enumerate(starts)]
        parts = [y.narrow(axis, s, w).mean(axis) for s, w in zip(starts, widths, strict=True)]
        y = torch.stack(parts, axis)
    return y.to(x.dtype)


@honest("aten._adaptive_avg_pool2d.default", FLOATS)
def adaptive_pool_separable(self, output_size):
    """Averages rows, then columns."""
    return _adaptive_pool(self, output_size, math.ceil)


@faulty("aten._adaptive_avg_pool2d.default")
def adaptive_pool_floors_end(self, output_size):
    """Rounds the end of each bin down, which matters when the sizes do not divide."""
    return _adaptive_pool(self, output_size, math.floor)
