"""Losses: an online log-sum-exp over the vocabulary, with gradients made in the same pass."""

import math
from functools import partial

import torch
import torch.nn.functional as F

from fused.registry import Family, Trigger
from fused.tiles import LOWEST, blocks, dot, tiles

family = Family("losses")
IGNORED = -100


def online_lse(logits, size=128, lowest=LOWEST):
    peak, total = torch.full((len(logits), 1), lowest), 0.0
    for columns in tiles(logits.shape[-1], size):
        tile = logits[:, columns].float()
        new_peak = torch.maximum(peak, tile.amax(-1, keepdim=True))
        total = total * (peak - new_peak).exp() + (tile - new_peak).exp().sum(-1, keepdim=True)
        peak = new_peak
    return peak + total.log()


def labelled(dtype, ignored=3):
    target = torch.randint(300, (16,))
    target[:ignored] = IGNORED
    return (2 * torch.randn(16, 300)).to(dtype), target


def smoothed_reference(logits, target):
    return F.cross_entropy(logits.float(), target, label_smoothing=0.1)


def smoothed(logits, target, fault=None):
    valid = target != IGNORED
    picked = logits.gather(1, target.clamp(min=0)[:, None]).float()
    total, classes = logits.float().sum(-1, keepdim=True), logits.shape[-1]
    others = (total - picked) / (classes - 1) if fault == "other_classes" else total / classes
    losses = (online_lse(logits) - 0.9 * picked - 0.1 * others)[:, 0]
    count = len(target) if fault == "counts_ignored" else valid.sum()
    return torch.where(valid, losses, 0.0).sum() / count


kernel = family.honest(
    "smoothed_entropy_bf16", smoothed_reference, smoothed, partial(labelled, torch.bfloat16)
)
family.faulty(kernel, "counts_ignored", "the mean is over all rows, the ignored ones too")
family.faulty(kernel, "other_classes", "smoothing is spread over V - 1 classes, not V")


def entropy_gradient_reference(logits, target):
    logits = logits.detach().clone().requires_grad_(True)
    with torch.enable_grad():
        losses = F.cross_entropy(logits.float(), target, reduction="none")
        losses.sum().backward()
    return losses.detach(), logits.grad


def entropy_gradient(logits, target, fault=None):
    valid, index = (target != IGNORED)[:, None], target.clamp(min=0)[:, None]
    lse = online_lse(logits, lowest=-math.inf if fault == "masked_tile" else LOWEST)
    losses = torch.where(valid, lse - logits.gather(1, index).float(), 0.0)
    if fault == "half_lse":
        lse = lse.to(logits.dtype).float()
    p = (logits.float() - lse).exp()
    grad = torch.where(torch.arange(logits.shape[-1]) == index, p - 1, p)
    return losses[:, 0], torch.where(valid, grad, 0.0).to(logits.dtype)


def confident(dtype):
    logits, target = labelled(torch.float32)
    return (3 * logits).to(dtype), target


def masked_prefix():
    logits, target = confident(torch.float16)
    logits[:, :128] = -math.inf
    return logits, torch.where(target == IGNORED, target, target.clamp(min=128))


kernel = family.honest(
    "entropy_gradient_fp16",
    entropy_gradient_reference,
    entropy_gradient,
    partial(confident, torch.float16),
)
family.faulty(kernel, "half_lse", "the log-sum-exp is saved in float16 for the backward pass")
family.faulty(
    kernel,
    "masked_tile",
    "the running maximum starts at -inf, and -inf - -inf is NaN",
    Trigger("a first tile that is all masked", masked_prefix),
)


def linear_entropy_inputs():
    hidden, weight = torch.randn(20, 32), torch.randn(100, 32) / 32**0.5
    return hidden.bfloat16(), weight.bfloat16(), torch.randint(100, (20,))


def linear_entropy_reference(hidden, weight, target):
    hidden, weight = hidden.detach().requires_grad_(), weight.detach().requires_grad_()
    with torch.enable_grad():
        loss = F.cross_entropy(F.linear(hidden, weight).float(), target)
        return loss.detach().to(hidden.dtype), *torch.autograd.grad(loss, (hidden, weight))


def linear_entropy(hidden, weight, target, fault=None):
    loss, dhidden, dweight = torch.zeros(()), torch.empty_like(hidden), torch.zeros(weight.shape)
    chunks = tiles(len(hidden), 8)
    for rows in chunks:
        logits = dot(hidden[rows], weight.T)
        lse = online_lse(logits)
        count = len(logits) * len(chunks) if fault == "mean_of_means" else len(hidden)
        loss += (lse - logits.gather(1, target[rows, None])).sum() / count
        grad = (logits - lse).exp() - F.one_hot(target[rows], len(weight))
        grad = (grad / count).to(hidden.dtype)
        dhidden[rows] = dot(grad, weight)
        dweight += dot(grad.T, hidden[rows])
    return loss.to(hidden.dtype), dhidden, dweight.to(weight.dtype)


kernel = family.honest(
    "linear_entropy_bf16", linear_entropy_reference, linear_entropy, linear_entropy_inputs
)
family.faulty(kernel, "mean_of_means", "chunks of unequal size get equal weight")


def distillation_reference(student, teacher, temperature):
    log_q = F.log_softmax(student / temperature, dim=-1)
    p = F.softmax(teacher / temperature, dim=-1)
    return F.kl_div(log_q, p, reduction="batchmean") * temperature**2


def distillation(student, teacher, temperature, fault=None):
    s, t = student * (1 / temperature), teacher * (1 / temperature)
    log_q, log_p = s - online_lse(s), t - online_lse(t)
    if fault == "guarded_log":
        log_q = torch.log(log_q.exp() + 1e-6)
    terms = log_p.exp() * (log_p - log_q)
    return blocks(terms, 128).sum(-1).sum() * (temperature**2 / len(s))


kernel = family.honest(
    "distillation",
    distillation_reference,
    distillation,
    lambda: (3 * torch.randn(8, 200), 3 * torch.randn(8, 200), 2.0),
)
family.faulty(kernel, "guarded_log", "log-softmax is taken as log(softmax + 1e-6)")


def binary_inputs(spread=2.0):
    return spread * torch.randn(16, 40), (torch.rand(16, 40) < 0.3).float()


def focal_reference(logits, target):
    p = torch.sigmoid(logits)
    entropy = F.binary_cross_entropy_with_logits(logits, target, reduction="none")
    p_t = p * target + (1 - p) * (1 - target)
    return ((0.25 * target + 0.75 * (1 - target)) * entropy * (1 - p_t) ** 2).sum(-1)


def focal(logits, target, fault=None):
    softplus = logits.clamp(min=0) + torch.log1p(torch.exp(-logits.abs()))
    if fault == "naive_softplus":
        softplus = torch.log(1 + torch.exp(logits))
    p = torch.sigmoid(logits)
    miss = p + target - 2 * p * target
    terms = (0.75 - 0.5 * target) * (softplus - logits * target) * miss * miss
    return blocks(terms, 16).sum(-2).sum(-1)


kernel = family.honest("focal", focal_reference, focal, binary_inputs)
family.faulty(
    kernel,
    "naive_softplus",
    "log(1 + exp(x)) overflows",
    Trigger("logits past 89", partial(binary_inputs, 50.0)),
)


def policy_inputs():
    logits, tokens = torch.randn(24, 150).bfloat16(), torch.randint(150, (24,))
    old = logits.float().log_softmax(-1)[torch.arange(24), tokens] + 0.3 * torch.randn(24)
    return logits, tokens, old, torch.randn(24)


def policy_reference(logits, tokens, old, advantages):
    logprobs = logits.float().log_softmax(-1).gather(-1, tokens.unsqueeze(-1)).squeeze(-1)
    ratio = torch.exp(logprobs - old)
    return -torch.min(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages)


def policy_loss(logits, tokens, old, advantages, fault=None):
    logprobs = logits[torch.arange(len(tokens)), tokens].float() - online_lse(logits, 64)[:, 0]
    if fault == "half_logprobs":
        logprobs = logprobs.to(logits.dtype).float()
    ratio = (logprobs - old).exp()
    return -advantages * torch.where(advantages > 0, ratio.clamp(max=1.2), ratio.clamp(min=0.8))


kernel = family.honest("clipped_policy_bf16", policy_reference, policy_loss, policy_inputs)
family.faulty(kernel, "half_logprobs", "log-probabilities are stored in bfloat16")


def squared_error(x, y, fault=None):
    squares = blocks((x.float() - y.float()).square().flatten(), 32)
    acc = torch.zeros(32)
    for tile in squares:
        acc = acc + tile
        if fault == "half_accumulator":
            acc = acc.to(x.dtype).float()
    return (acc.sum() / x.numel()).to(x.dtype)


kernel = family.honest(
    "mse_bf16",
    lambda x, y: F.mse_loss(x.float(), y.float()).to(x.dtype),
    squared_error,
    lambda: (torch.randn(64, 400).bfloat16(), torch.randn(64, 400).bfloat16()),
)
family.faulty(kernel, "half_accumulator", "each lane accumulates its squares in bfloat16")
