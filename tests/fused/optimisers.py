"""Optimiser steps: one pass that updates parameters and their state in place."""

import math
from functools import partial

import torch

from fused.registry import Family, Trigger
from fused.tiles import blocks

family = Family("optimisers")
LR, BETA1, BETA2, EPS, DECAY = 1e-3, 0.9, 0.999, 1e-8, 0.1


def adam_inputs(dtype=torch.float32, step=10, gradient=1e-2):
    param, grad = 0.02 * torch.randn(1000), gradient * torch.randn(1000)
    m = 0.3 * gradient * torch.randn(1000)
    v = gradient**2 * (1 - BETA2**step) * (0.5 + torch.rand(1000))
    return param.to(dtype), grad.to(dtype), m, v, step


def adamw_reference(param, grad, m, v, step):
    param.mul_(1 - LR * DECAY)
    m.lerp_(grad.float(), 1 - BETA1)
    v.mul_(BETA2).addcmul_(grad.float(), grad.float(), value=1 - BETA2)
    denominator = (v.sqrt() / math.sqrt(1 - BETA2**step)).add_(EPS)
    return param.addcdiv_(m, denominator, value=-LR / (1 - BETA1**step))


def adamw(param, grad, m, v, step, fault=None):
    p, g = param.float(), grad.float()
    m.copy_(BETA1 * m + (1 - BETA1) * g)
    v.copy_(BETA2 * v + (1 - BETA2) * g * g)
    if fault == "step_off_by_one":
        step += 1
    m_hat = m if fault == "uncorrected_mean" else m / (1 - BETA1**step)
    v_hat = v / (1 - BETA2**step)
    root = (v_hat + EPS).sqrt() if fault == "epsilon_inside" else v_hat.sqrt() + EPS
    if fault == "epsilon_uncorrected":
        root = (v.sqrt() + EPS) / math.sqrt(1 - BETA2**step)
    return param.copy_(p - LR * (m_hat / root + DECAY * p))


kernel = family.honest("adamw", adamw_reference, adamw, adam_inputs)
family.faulty(kernel, "epsilon_inside", "epsilon is added under the square root")
family.faulty(kernel, "step_off_by_one", "the bias corrections use the next step's number")
kernel = family.honest(
    "adamw_small_gradients", adamw_reference, adamw, partial(adam_inputs, gradient=1e-5)
)
family.faulty(kernel, "epsilon_uncorrected", "epsilon is added before the bias correction")
kernel = family.honest(
    "adamw_late_bf16", adamw_reference, adamw, partial(adam_inputs, torch.bfloat16, 1000)
)
family.faulty(
    kernel,
    "uncorrected_mean",
    "the first moment has no bias correction",
    Trigger("one of the first steps", partial(adam_inputs, torch.bfloat16, 2)),
)


def master_inputs():
    master = 0.05 * torch.randn(1000)
    return master.half(), master, (30 * torch.randn(1000)).half(), 0.03 * torch.randn(1000), 1000.0


def nesterov_reference(param, master, grad, momentum, loss_scale):
    grad = (grad.float() / loss_scale).add(master, alpha=1e-4)
    momentum.mul_(0.9).add_(grad)
    master.add_(grad.add(momentum, alpha=0.9), alpha=-0.01)
    return param.copy_(master)


def nesterov(param, master, grad, momentum, loss_scale, fault=None):
    g = grad.float() * (1 / loss_scale)
    if fault == "half_unscale":
        g = g.half().float()
    p = param.float() if fault == "reads_half_copy" else master
    g = g + 1e-4 * p
    momentum.copy_(0.9 * momentum + g)
    master.copy_(p - 0.01 * (g + 0.9 * momentum))
    return param.copy_(master)


kernel = family.honest("nesterov_master_fp16", nesterov_reference, nesterov, master_inputs)
family.faulty(kernel, "half_unscale", "gradients are unscaled in float16")
family.faulty(kernel, "reads_half_copy", "the step starts from the float16 copy, not the master")


def lion_reference(param, grad, m):
    update = torch.sign(0.9 * m + 0.1 * grad.float())
    param.copy_(param.float() * (1 - LR * DECAY) - LR * update)
    m.mul_(0.99).add_(grad.float(), alpha=0.01)
    return param


def lion(param, grad, m, fault=None):
    p, g = param.float(), grad.float()
    new_m = m + 0.01 * (g - m)
    direction = 0.9 * (new_m if fault == "new_momentum" else m) + 0.1 * g
    m.copy_(new_m)
    return param.copy_(p - LR * DECAY * p - LR * direction.sign())


kernel = family.honest("lion_bf16", lion_reference, lion, lambda: adam_inputs(torch.bfloat16)[:3])
family.faulty(kernel, "new_momentum", "the sign is taken after the momentum is updated")


def clip_reference(first, second, max_norm):
    norm = torch.linalg.vector_norm(torch.stack([g.float().norm() for g in (first, second)]))
    coefficient = torch.clamp(max_norm / (norm + 1e-6), max=1.0)
    first.mul_(coefficient)
    second.mul_(coefficient)
    return norm


def clip(first, second, max_norm, fault=None):
    partials = []
    for grad in (first, second):
        flat = grad.flatten().float()
        if fault == "vector_tail":
            flat = flat[: len(flat) // 8 * 8]
        partials.append(blocks(flat * flat, 256).sum(-1))
    norm = torch.cat(partials).sum().sqrt()
    coefficient = (max_norm / (norm + 1e-6)).clamp(max=1.0)
    for grad in (first, second):
        grad.copy_(grad.float() * coefficient)
    return norm


kernel = family.honest(
    "clip_norm_bf16",
    clip_reference,
    clip,
    lambda: (torch.randn(40, 50).bfloat16(), torch.randn(50).bfloat16(), 1.0),
)
family.faulty(kernel, "vector_tail", "loads of eight elements leave the last few out of the norm")


def adafactor_inputs():
    return (
        0.02 * torch.randn(24, 40),
        torch.randn(24, 40),
        0.2 + torch.rand(24),
        0.2 + torch.rand(40),
    )


def adafactor_reference(param, grad, row, column):
    squares = grad**2 + 1e-30
    row.mul_(0.8).add_(squares.mean(dim=1), alpha=0.2)
    column.mul_(0.8).add_(squares.mean(dim=0), alpha=0.2)
    update = grad / torch.outer(row / row.mean(), column).sqrt()
    update = update / (update.norm() / update.numel() ** 0.5).clamp(min=1.0)
    return param.sub_(update, alpha=LR)


def adafactor(param, grad, row, column, fault=None):
    squares = grad * grad + 1e-30
    before = column.clone()
    row += 0.2 * (squares.sum(1) / len(column) - row)
    column += 0.2 * (squares.sum(0) / len(row) - column)
    column_factor = torch.rsqrt(before if fault == "stale_columns" else column)
    update = grad * torch.rsqrt(row / row.mean())[:, None] * column_factor
    rms = (blocks(update.flatten().square(), 128).sum(-1).sum() / update.numel()).sqrt()
    param -= update * (LR / rms.clamp(min=1.0))
    return param


kernel = family.honest("adafactor", adafactor_reference, adafactor, adafactor_inputs)
family.faulty(kernel, "stale_columns", "the columns' statistics are read before their update")


def average(ema, param, decay, fault=None):
    if fault == "half_decay":
        decay = torch.tensor(decay).to(param.dtype).item()
    return ema.copy_(ema * decay + param.float() * (1 - decay))


kernel = family.honest(
    "moving_average_fp16",
    lambda ema, param, decay: ema.lerp_(param.float(), 1 - decay),
    average,
    lambda: (torch.randn(1000), torch.randn(1000).half(), 0.999),
)
family.faulty(kernel, "half_decay", "the decay is passed in the parameters' float16")
