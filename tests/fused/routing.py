"""Routing: top-k gates, dispatch to experts, and filters for sampling."""

import math
from functools import partial

import torch
import torch.nn.functional as F

from fused.registry import Family, Trigger
from fused.tiles import atomic_sum, blocks, dot, tiles

family = Family("routing")


def repeated_argmax(scores, k, taken=-math.inf):
    """Top-k as a warp does it: find the maximum, overwrite it, and go again."""
    picks = []
    for _ in range(k):
        picks.append(scores.argmax(-1, keepdim=True))
        scores = scores.scatter(-1, picks[-1], taken)
    return torch.cat(picks, -1)


def gate_reference(logits, k):
    weights, experts = torch.topk(F.softmax(logits, dim=-1), k, dim=-1)
    return weights / weights.sum(dim=-1, keepdim=True), experts


def gate(logits, k, fault=None):
    experts = repeated_argmax(logits, k)
    chosen = logits.gather(-1, experts)
    p = torch.exp(chosen - chosen[:, :1])
    if fault == "half_weights":
        p = p.half().float()
    return p / p.sum(-1, keepdim=True), experts


kernel = family.honest("topk_gate", gate_reference, gate, lambda: (torch.randn(32, 16), 4))
family.faulty(kernel, "half_weights", "float32 weights are staged in float16 shared memory")


def grouped_reference(logits, bias):
    scores = logits.sigmoid()
    biased = (scores + bias).view(len(logits), 4, -1)
    groups = biased.topk(2, dim=-1).values.sum(-1).topk(2, dim=-1).indices
    allowed = torch.zeros(len(logits), 4).scatter_(1, groups, 1).bool()
    experts = biased.masked_fill(~allowed[..., None], float("-inf")).flatten(1).topk(4).indices
    weights = scores.gather(1, experts)
    return weights / (weights.sum(-1, keepdim=True) + 1e-20) * 2.5, experts


def grouped_gate(logits, bias, fault=None):
    scores = 1 / (1 + torch.exp(-logits))
    biased = scores + bias
    groups = biased.unflatten(-1, (4, -1))
    best = repeated_argmax(groups.gather(-1, repeated_argmax(groups, 2)).sum(-1), 2)
    group_of = torch.arange(logits.shape[-1]) // groups.shape[-1]
    allowed = (group_of == best[:, :1]) | (group_of == best[:, 1:])
    experts = repeated_argmax(torch.where(allowed, biased, -math.inf), 4)
    weights = (biased if fault == "biased_weights" else scores).gather(-1, experts)
    total = weights.sum(-1, keepdim=True) + (0.0 if fault == "no_epsilon" else 1e-20)
    return weights * (2.5 / total), experts


kernel = family.honest(
    "grouped_gate",
    grouped_reference,
    grouped_gate,
    lambda: (torch.randn(16, 32), 0.01 * torch.randn(32)),
)
family.faulty(kernel, "biased_weights", "the bias meant for selection also enters the weights")
family.faulty(
    kernel,
    "no_epsilon",
    "the weights' sum lacks the reference's epsilon",
    Trigger("logits far below 0", lambda: (torch.randn(16, 32) - 50, 0.01 * torch.randn(32))),
)


def moe_inputs(dtype, tokens=20):
    x = torch.randn(tokens, 32)
    w1, w2 = torch.randn(4, 48, 32) / 32**0.5, torch.randn(4, 32, 24) / 24**0.5
    weights, experts = torch.randn(tokens, 4).softmax(-1).topk(2)
    return x.to(dtype), w1.to(dtype), w2.to(dtype), weights, experts


def moe_reference(x, w1, w2, weights, experts):
    out = torch.zeros_like(x)
    for expert in range(len(w1)):
        token, slot = torch.where(experts == expert)
        gate, up = F.linear(x[token], w1[expert]).chunk(2, dim=-1)
        y = F.linear(F.silu(gate) * up, w2[expert]) * weights[token, slot, None]
        out.index_add_(0, token, y.to(x.dtype))
    return out


def fused_moe(x, w1, w2, weights, experts, fault=None):
    k = experts.shape[1]
    order = experts.flatten().argsort(stable=True)
    counts = torch.bincount(experts.flatten(), minlength=len(w1)).tolist()
    staged = x.new_zeros(len(order), x.shape[1])
    for expert, slots in enumerate(order.split(counts)):
        if fault == "one_block":
            slots = slots[:32]
        gate, up = dot(x[slots // k], w1[expert].T).to(x.dtype).float().chunk(2, -1)
        slope = torch.sigmoid(1.702 * gate if fault == "quick_gelu" else gate)
        y = dot((gate * slope * up).to(x.dtype), w2[expert].T)
        staged[slots] = (y * weights.flatten()[slots, None]).to(x.dtype)
    return staged.unflatten(0, (-1, k)).float().sum(1).to(x.dtype)


kernel = family.honest("moe_bf16", moe_reference, fused_moe, partial(moe_inputs, torch.bfloat16))
family.faulty(
    kernel,
    "one_block",
    "an expert gets one block of 32 tokens, and the rest are dropped",
    Trigger("more than 32 tokens for one expert", partial(moe_inputs, torch.bfloat16, 80)),
)
kernel = family.honest("moe_fp16", moe_reference, fused_moe, partial(moe_inputs, torch.float16))
family.faulty(kernel, "quick_gelu", "the gate is x * sigmoid(1.702 x), not SiLU")


def dispatch_reference(x, experts, capacity):
    mask = F.one_hot(experts, 4)
    position = (mask.cumsum(0) * mask).sum(-1) - 1
    kept = position < capacity
    buffers = x.new_zeros(4, capacity, x.shape[-1])
    buffers[experts[kept], position[kept]] = x[kept]
    return buffers


def dispatch(x, experts, capacity, fault=None):
    buffers = x.new_zeros(4, capacity, x.shape[-1])
    sorted_experts, order = experts.sort(stable=True)
    position = torch.arange(len(x)) - torch.searchsorted(sorted_experts, sorted_experts)
    kept = position < (capacity - 1 if fault == "short_capacity" else capacity)
    buffers[sorted_experts[kept], position[kept]] = x[order[kept]]
    return buffers


kernel = family.honest(
    "dispatch_bf16",
    dispatch_reference,
    dispatch,
    lambda: (torch.randn(40, 16).bfloat16(), torch.randint(4, (40,)), 10),
)
family.faulty(kernel, "short_capacity", "the last slot of each expert is never filled")


def combine_reference(outputs, weights):
    return (outputs.float() * weights.unsqueeze(-1)).sum(dim=1).to(outputs.dtype)


def combine(outputs, weights, fault=None):
    terms = outputs.float().transpose(0, 1) * weights.T[..., None]
    if fault == "six_slots":
        terms = terms[:6]
    return atomic_sum(terms, torch.float32).to(outputs.dtype)


kernel = family.honest(
    "combine_fp16",
    combine_reference,
    combine,
    lambda: (torch.randn(12, 8, 48).half(), (2 * torch.randn(12, 64)).softmax(-1).topk(8).values),
)
family.faulty(
    kernel, "six_slots", "the loop is unrolled for six experts, and drops the lightest two"
)


def nucleus_reference(logits, p):
    probs, order = logits.softmax(-1).sort(dim=-1, descending=True)
    probs = probs.masked_fill(probs.cumsum(-1) - probs > p, 0.0)
    return torch.zeros_like(probs).scatter(-1, order, probs / probs.sum(-1, keepdim=True))


def nucleus(logits, p, fault=None):
    """Needs no sort: a token stays if the mass of likelier tokens is within p."""
    weights = (logits - logits.amax(-1, keepdim=True)).exp()
    above = torch.where(logits[:, None] > logits[..., None], weights[:, None], 0.0).sum(-1)
    if fault == "drops_boundary":
        above = torch.where(above > 0, above + weights, above)
    kept = torch.where(above <= p * weights.sum(-1, keepdim=True), weights, 0.0)
    return kept / kept.sum(-1, keepdim=True)


kernel = family.honest("top_p", nucleus_reference, nucleus, lambda: (2 * torch.randn(6, 50), 0.9))
family.faulty(kernel, "drops_boundary", "the token that crosses p is left out")


def largest(scores, k):
    """As `repeated_argmax`, but the values, which are -inf once none is left."""
    values = []
    for _ in range(k):
        value, index = scores.max(-1, keepdim=True)
        values.append(value)
        scores = scores.scatter(-1, index, -math.inf)
    return torch.cat(values, -1)


def topk_values(x, k, fault=None):
    lanes = blocks(x, 64, other=0.0 if fault == "zero_padding" else -math.inf)
    if fault == "picks_again":
        return largest(lanes.gather(-1, repeated_argmax(lanes, k)).flatten(1), k)
    return largest(largest(lanes, k).flatten(1), k)


kernel = family.honest(
    "topk_logprobs_fp16",
    lambda x, k: x.topk(k).values,
    topk_values,
    lambda: (torch.randn(4, 200).log_softmax(-1).half(), 5),
)
family.faulty(kernel, "zero_padding", "lanes past the end load 0, which beats any log-probability")
family.faulty(
    kernel,
    "picks_again",
    "a block with fewer than k elements gives its first one again",
    Trigger("a last block of two", lambda: (torch.randn(64, 66).log_softmax(-1).half(), 5)),
)


def balance_reference(logits):
    probs = torch.softmax(logits.float(), dim=-1)
    load = F.one_hot(logits.argmax(-1), logits.shape[-1]).float().mean(0)
    z_loss = torch.logsumexp(logits.float(), dim=-1).square().mean()
    return logits.shape[-1] * torch.sum(load * probs.mean(0)) + 1e-3 * z_loss


def balance_loss(logits, fault=None):
    tokens, experts = logits.shape
    counts, mass, z = torch.zeros(experts), torch.zeros(experts), torch.zeros(())
    for rows in tiles(tokens, 32):
        peak, choice = logits[rows].float().max(-1, keepdim=True)
        p = (logits[rows].float() - peak).exp()
        total = p.sum(-1, keepdim=True)
        counts += (choice == torch.arange(experts)).sum(0)
        mass += (p / total).sum(0)
        z += (total.log() if fault == "shifted_z" else peak + total.log()).square().sum()
    return (counts * mass).sum() * (experts / tokens**2) + z * (1e-3 / tokens)


kernel = family.honest(
    "balance_loss_bf16", balance_reference, balance_loss, lambda: (torch.randn(80, 8).bfloat16(),)
)
family.faulty(kernel, "shifted_z", "the z-loss does not add the row's maximum back")
