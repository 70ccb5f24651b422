"""Normalisations: Welford's merge, blocked sums, fused residuals and backward passes."""

from functools import partial

import torch
import torch.nn.functional as F

from fused.registry import Family, Trigger
from fused.tiles import atomic_sum, blocks, tiles

family = Family("norms")


def rows(dtype, width=320, mean=0.0, spread=1.0, count=8):
    x = mean + spread * torch.randn(count, width)
    weight, bias = 1 + 0.1 * torch.randn(width), 0.1 * torch.randn(width)
    return x.to(dtype), weight.to(dtype), bias.to(dtype)


def welford(x, size, fault=None):
    """The mean and the sum of squared deviations, merged tile by tile."""
    count, mean, m2 = 0, 0.0, 0.0
    for columns in tiles(x.shape[-1], size):
        tile = x[..., columns].float()
        n = tile.shape[-1]
        tile_mean = tile.sum(-1, keepdim=True) / n
        delta = tile_mean - mean
        m2 = m2 + (tile - tile_mean).square().sum(-1, keepdim=True)
        if fault != "no_cross_term":
            m2 = m2 + delta * delta * (count * n / (count + n))
        mean = mean + delta * (n / (count + n))
        count += n
    return mean, m2


def layer_norm_reference(x, weight, bias):
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps=1e-5)


def layer_norm(x, weight, bias, fault=None):
    n = x.shape[-1]
    mean, m2 = welford(x, 128, fault)
    variance = m2 / (n - 1 if fault == "unbiased" else n)
    if fault == "one_pass":
        variance = x.float().square().mean(-1, keepdim=True) - mean * mean
    rstd = torch.rsqrt(variance + 1e-5)
    return ((x.float() - mean) * rstd * weight.float() + bias.float()).to(x.dtype)


kernel = family.honest("welford", layer_norm_reference, layer_norm, partial(rows, torch.float32))
family.faulty(kernel, "no_cross_term", "Welford's merge omits the term for the tiles' means")
kernel = family.honest(
    "welford_offset", layer_norm_reference, layer_norm, partial(rows, torch.float32, mean=100.0)
)
family.faulty(kernel, "one_pass", "E[x^2] - E[x]^2 cancels on rows far from zero")
kernel = family.honest(
    "welford_fp16", layer_norm_reference, layer_norm, partial(rows, torch.float16, 160)
)
family.faulty(kernel, "unbiased", "the variance is divided by n - 1")


def rms_reference(x, weight):
    hidden = x.to(torch.float32)
    hidden = hidden * torch.rsqrt(hidden.pow(2).mean(-1, keepdim=True) + 1e-5)
    return weight * hidden.to(x.dtype)


def rms_norm(x, weight, fault=None):
    lanes = blocks(x.float(), 64)
    mean_square = (lanes * lanes).sum(-2).sum(-1, keepdim=True) / x.shape[-1]
    if fault == "epsilon_outside":
        rstd = 1 / (mean_square.sqrt() + 1e-5)
    else:
        rstd = 1 / torch.sqrt(mean_square + (1e-6 if fault == "default_epsilon" else 1e-5))
    return (x.float() * rstd * weight.float()).to(x.dtype)


def rms_inputs(dtype, spread):
    return rows(dtype, spread=spread)[:2]


kernel = family.honest(
    "rms_bf16", rms_reference, rms_norm, partial(rms_inputs, torch.bfloat16, 1.0)
)
family.faulty(
    kernel,
    "default_epsilon",
    "epsilon is 1e-6 where the model has 1e-5",
    Trigger("activations of about 0.003", partial(rms_inputs, torch.bfloat16, 0.003)),
)
kernel = family.honest(
    "rms_embeddings_fp16", rms_reference, rms_norm, partial(rms_inputs, torch.float16, 0.02)
)
family.faulty(kernel, "epsilon_outside", "epsilon is added after the square root")


def add_rms_inputs(spread=1.0):
    x, weight, _ = rows(torch.float16)
    return x, (spread * torch.randn(x.shape)).half(), weight


def add_rms_reference(x, residual, weight):
    residual.add_(x)
    x.copy_(F.rms_norm(residual.float(), weight.shape, weight.float(), eps=1e-6))
    return x


def add_rms_norm(x, residual, weight, fault=None):
    hidden = x.float() + residual.float()
    if fault != "residual_unwritten":
        residual.copy_(hidden)
    squares = hidden * hidden
    if fault == "half_squares":
        squares = squares.half().float()
    rstd = torch.rsqrt(blocks(squares, 32).sum(-1).sum(-1, keepdim=True) / x.shape[-1] + 1e-6)
    return x.copy_((hidden * rstd).to(x.dtype) * weight)


kernel = family.honest("add_rms_fp16", add_rms_reference, add_rms_norm, add_rms_inputs)
family.faulty(kernel, "residual_unwritten", "the sum is not stored back into the residual")
family.faulty(
    kernel,
    "half_squares",
    "squares are taken in float16, and overflow",
    Trigger("a residual with values past 256", partial(add_rms_inputs, 200.0)),
)


def group_inputs():
    x = 0.5 + torch.randn(2, 8, 7, 7)
    return x.half(), (1 + 0.1 * torch.randn(8)).half(), (0.1 * torch.randn(8)).half()


def group_reference(x, weight, bias):
    return F.silu(F.group_norm(x, 2, weight, bias))


def group_norm_silu(x, weight, bias, fault=None):
    groups = x.float().reshape(len(x), 2, -1)
    n = groups.shape[-1]
    mean = groups.sum(-1, keepdim=True) / n
    deviations = blocks(groups - mean, 32)
    if fault == "padded_variance":
        deviations = blocks(groups, 32) - mean[..., None]
    rstd = torch.rsqrt(deviations.square().sum((-1, -2)) / n + 1e-5)
    y = ((groups - mean) * rstd[..., None]).view(x.shape)
    y = y * weight.float()[:, None, None] + bias.float()[:, None, None]
    return (y / (1 + torch.exp(-y))).to(x.dtype)


kernel = family.honest("group_silu_fp16", group_reference, group_norm_silu, group_inputs)
family.faulty(kernel, "padded_variance", "masked lanes add (0 - mean)^2 to the variance")


def batch_inputs():
    return torch.randn(8, 6, 50) * 2 + 1, torch.randn(6), 0.5 + torch.rand(6)


def batch_reference(x, running_mean, running_var):
    return F.batch_norm(x, running_mean, running_var, training=True, momentum=0.1)


def batch_norm(x, running_mean, running_var, fault=None):
    channels = x.transpose(0, 1).flatten(1)
    n = channels.shape[1]
    mean, m2 = welford(channels, 128)
    running_mean += 0.1 * (mean[:, 0] - running_mean)
    running_var += 0.1 * (m2[:, 0] / (n if fault == "biased" else n - 1) - running_var)
    return (x - mean) * torch.rsqrt(m2 / n + 1e-5)


kernel = family.honest("batch_training", batch_reference, batch_norm, batch_inputs)
family.faulty(kernel, "biased", "the running variance takes the biased estimate")


def backward_inputs(dtype, count, width):
    x, weight, _ = rows(dtype, width, count=count)
    return x, weight, torch.randn(x.shape).to(dtype)


def layer_backward_reference(x, weight, grad):
    x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
    with torch.enable_grad():
        F.layer_norm(x, weight.shape, weight).backward(grad)
    return x.grad, weight.grad


def layer_backward(x, weight, grad, fault=None):
    n = x.shape[-1]
    mean, m2 = welford(x, 64)
    rstd = torch.rsqrt(m2 / n + 1e-5)
    normed, scaled = (x - mean) * rstd, grad * weight
    c1 = (normed * scaled).sum(-1, keepdim=True) / n
    c2 = (grad if fault == "unweighted_mean" else scaled).sum(-1, keepdim=True) / n
    partials = blocks((grad * normed).T, 8).sum(-1)
    return (scaled - (normed * c1 + c2)) * rstd, atomic_sum(partials.T, x.dtype)


kernel = family.honest(
    "layer_backward",
    layer_backward_reference,
    layer_backward,
    partial(backward_inputs, torch.float32, 36, 96),
)
family.faulty(kernel, "unweighted_mean", "the mean term of dx leaves out the weight")


def rms_backward_reference(x, weight, grad):
    x32, weight32 = x.float().detach().requires_grad_(), weight.float().detach().requires_grad_()
    with torch.enable_grad():
        y = x32 / torch.sqrt((x32**2).mean(-1, keepdim=True) + 1e-6) * weight32
        dx, dweight = torch.autograd.grad(y, (x32, weight32), grad.float())
    return dx.to(x.dtype), dweight.to(weight.dtype)


def rms_backward(x, weight, grad, fault=None):
    rstd = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6)
    normed, scaled = x.float() * rstd, grad.float() * weight.float()
    dx = rstd * (scaled - normed * (scaled * normed).mean(-1, keepdim=True))
    partials = blocks((grad.float() * normed).T, 2).sum(-1).T
    dweight = atomic_sum(partials, x.dtype if fault == "half_atomics" else torch.float32)
    return dx.to(x.dtype), dweight.to(weight.dtype)


kernel = family.honest(
    "rms_backward_bf16",
    rms_backward_reference,
    rms_backward,
    partial(backward_inputs, torch.bfloat16, 384, 32),
)
family.faulty(kernel, "half_atomics", "the weight's gradient is accumulated in bfloat16")
