"""Losses and backward operators."""

import math

import numpy as np
import torch

from .common import FLOATS, along, array, binary, pairwise_sum, quiet, tensor, wide
from .registry import faulty, honest

NONE, MEAN, SUM = range(3)


@quiet
def _reduced(losses, reduction):
    if reduction == NONE:
        return losses
    total = tensor(pairwise_sum(array(losses).reshape(1, losses.numel()))[0])
    return total / losses.numel() if reduction == MEAN else total


@honest("aten.mse_loss.default", FLOATS)
def mse_pairwise(self, target, reduction=MEAN):
    """Adds float32 squares in a tree."""
    return binary(self, target, lambda a, b: _reduced((a - b).square(), reduction))


@faulty("aten.mse_loss.default")
def mse_expanded_square(self, target, reduction=MEAN):
    """Expands the square, which cancels when the prediction is near the target."""
    return binary(self, target, lambda a, b: _reduced(a * a - 2 * a * b + b * b, reduction))


def _smooth_l1(x, target, reduction, beta, offset):
    def formula(a, b):
        gap = (a - b).abs()
        return _reduced(torch.where(gap < beta, 0.5 * gap * (gap / beta), gap - offset), reduction)

    return binary(x, target, formula)


@honest("aten.smooth_l1_loss.default", FLOATS)
def smooth_l1_pairwise(self, target, reduction=MEAN, beta=1.0):
    """Adds float32 terms in a tree."""
    return _smooth_l1(self, target, reduction, beta, 0.5 * beta)


@faulty("aten.smooth_l1_loss.default")
def smooth_l1_fixed_offset(self, target, reduction=MEAN, beta=1.0):
    """Subtracts 0.5, not 0.5 * beta, on the linear branch."""
    return _smooth_l1(self, target, reduction, beta, 0.5)


def _cross_entropy(x, target, weight, reduction, floor):
    p, t = wide(x), wide(target).reshape(x.shape)
    losses = -t * p.log().clamp_min(floor) - (1 - t) * (-p).log1p().clamp_min(floor)
    return _reduced(losses if weight is None else losses * weight, reduction).to(x.dtype)


@honest("aten.binary_cross_entropy.default", FLOATS)
def bce_clamped_logs(self, target, weight=None, reduction=MEAN):
    """Clamps the logarithms at -100, as documented, and adds in a tree."""
    return _cross_entropy(self, target, weight, reduction, -100)


@faulty("aten.binary_cross_entropy.default")
def bce_clamped_probabilities(self, target, weight=None, reduction=MEAN):
    """Clamps the probabilities at 1e-7."""
    return _cross_entropy(self, target, weight, reduction, math.log(1e-7))


def _nll(x, target, weight, reduction, ignore_index, count_ignored):
    rows, labels = torch.atleast_2d(wide(x)), target.reshape(-1).long()
    kept = labels != ignore_index
    labels = torch.where(kept, labels, 0)
    weights = torch.where(kept, 1 if weight is None else wide(weight)[labels], 0).to(rows.dtype)
    losses = torch.where(kept, -rows.gather(1, labels[:, None])[:, 0] * weights, 0)
    if reduction == NONE and x.ndim == 2:
        return losses.to(x.dtype), x.new_zeros(())
    total, total_weight = _reduced(losses, SUM), _reduced(weights, SUM)
    if reduction == MEAN:
        total = total / (total_weight + (~kept).sum() if count_ignored else total_weight)
    return total.to(x.dtype), total_weight.to(x.dtype)


@honest("aten.nll_loss_forward.default", FLOATS)
def nll_gathered(self, target, weight, reduction, ignore_index):
    """Gathers the losses and adds them in a float32 tree."""
    return _nll(self, target, weight, reduction, ignore_index, False)


@faulty("aten.nll_loss_forward.default")
def nll_counts_ignored_targets(self, target, weight, reduction, ignore_index):
    """Counts ignored targets in the denominator of the mean."""
    return _nll(self, target, weight, reduction, ignore_index, True)


def _softmax_backward(grad, output, dim, limit):
    def method(g, y):
        return y * (g - pairwise_sum((g * y)[:, :limit])[:, None])

    return along(dim, method, grad.dtype, grad, output)


@honest("aten._softmax_backward_data.default", FLOATS)
def softmax_backward_pairwise(grad_output, output, dim, input_dtype):
    """Forms the inner product in a float32 tree."""
    return _softmax_backward(grad_output, output, dim, None)


@faulty("aten._softmax_backward_data.default")
def softmax_backward_one_block(grad_output, output, dim, input_dtype):
    """Forms the inner product over the first 1024 entries only."""
    return _softmax_backward(grad_output, output, dim, 1024)


@faulty("aten.threshold_backward.default")
def threshold_backward_passes_boundary(grad_output, self, threshold):
    """Lets the gradient through where the input equals the threshold."""
    return torch.where(self < threshold, 0, grad_output).to(torch.result_type(grad_output, self))


@honest("aten.tanh_backward.default", FLOATS)
def tanh_backward_factored(grad_output, output):
    """Factors 1 - y * y as (1 - y) * (1 + y)."""
    return binary(grad_output, output, lambda g, y: g * ((1 - y) * (1 + y)))


@faulty("aten.tanh_backward.default", "bfloat16")
def tanh_backward_rounds_square(grad_output, output):
    """Rounds y * y to bfloat16 before subtracting it from 1."""
    return binary(grad_output, output, lambda g, y: g * (1 - (y * y).to(output.dtype).to(y.dtype)))


@quiet
def _embedding_backward(grad, indices, count, padding_idx, by_frequency):
    labels = array(indices).reshape(-1)
    rows = array(grad).reshape(len(labels), grad.shape[-1])
    result = np.zeros((count, grad.shape[-1]), rows.dtype)
    kept = labels != padding_idx
    np.add.at(result, labels[kept][::-1], rows[kept][::-1])
    if by_frequency:
        result /= np.maximum(np.bincount(labels, minlength=count), 1)[:, None]
    return tensor(result, grad.dtype)


@honest("aten.embedding_dense_backward.default", FLOATS)
def embedding_backward_reversed(grad_output, indices, num_weights, padding_idx, scale_grad_by_freq):
    """Adds rows last to first in float32 and scales by frequency once."""
    return _embedding_backward(grad_output, indices, num_weights, padding_idx, scale_grad_by_freq)


@faulty("aten.embedding_dense_backward.default")
def embedding_backward_trains_padding(
    grad_output, indices, num_weights, padding_idx, scale_grad_by_freq
):
    """Gives the padding row a gradient."""
    return _embedding_backward(grad_output, indices, num_weights, -1, scale_grad_by_freq)
