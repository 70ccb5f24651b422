"""Scans and recurrences: a parallel pass within each chunk, and a state carried between them."""

import math

import torch
import torch.nn.functional as F

from fused.registry import Family
from fused.tiles import LOWEST, blocks, dot, tiles

family = Family("scans")


def cumsum_reference(x):
    return torch.cumsum(x.float(), dim=-1).to(x.dtype)


def chunked_cumsum(x, fault=None):
    local = blocks(x.float(), 16).cumsum(-1)
    carry = torch.zeros(len(x), 1)
    out = []
    for chunk in local.unbind(1):
        out.append(chunk + carry)
        carry = out[-1][:, -1:]
        if fault == "half_carry":
            carry = carry.to(x.dtype).float()
    return torch.cat(out, -1)[:, : x.shape[-1]].to(x.dtype)


kernel = family.honest(
    "cumsum_fp16", cumsum_reference, chunked_cumsum, lambda: (torch.rand(8, 4088).half(),)
)
family.faulty(kernel, "half_carry", "the carry between chunks is read back from the float16 output")


def affine_scan(a, b, fault=None):
    """Hillis and Steele's scan of h = a * h + b along the last axis: the products, and h."""
    steps = math.ceil(math.log2(a.shape[-1]))
    if fault == "floor_log":
        steps = int(math.log2(a.shape[-1]))
    for step in range(steps):
        shift = 2**step
        b = b + a * F.pad(b[..., :-shift], (shift, 0))
        a = a * F.pad(a[..., :-shift], (shift, 0), value=1.0)
    return a, b


def recurrence_reference(gates, x, h):
    states = []
    for t in range(x.shape[-1]):
        h = gates[..., t] * h + x[..., t]
        states.append(h)
    return torch.stack(states, dim=-1)


def recurrence(gates, x, h, fault=None):
    first = x[..., :1] + gates[..., :1] * h[..., None]
    return affine_scan(gates, torch.cat([first, x[..., 1:]], -1), fault)[1]


kernel = family.honest(
    "linear_recurrence",
    recurrence_reference,
    recurrence,
    lambda: (torch.sigmoid(torch.randn(4, 8, 20)), torch.randn(4, 8, 20), torch.randn(4, 8)),
)
family.faulty(kernel, "floor_log", "the scan takes floor(log2 n) steps, and forgets early terms")


def ssd_inputs():
    x, b, c = (torch.randn(2, 20, 16).bfloat16() for _ in range(3))
    return x, torch.randn(2, 20) - 2, -0.5 - torch.rand(2), b, c


def ssd_reference(x, dt, a, b, c):
    dt = F.softplus(dt)
    decay = torch.exp(dt * a[:, None])
    update = torch.einsum("ht,htn,htp->htnp", dt, b.float(), x.float())
    state, states = torch.zeros_like(update[:, 0]), []
    for t in range(x.shape[1]):
        state = decay[:, t, None, None] * state + update[:, t]
        states.append(state)
    return torch.einsum("htn,htnp->htp", c.float(), torch.stack(states, 1)).to(x.dtype)


def ssd(x, dt, a, b, c, fault=None):
    dt = torch.where(dt <= 20, torch.log1p(dt.exp()), dt)
    state = torch.zeros(len(x), b.shape[-1], x.shape[-1])
    out = torch.empty_like(x)
    for t in tiles(x.shape[1], 8):
        steps = dt[:, t] * a[:, None]
        log_decay = steps.cumsum(-1)
        decay = (log_decay[:, :, None] - log_decay[:, None]).clamp(max=0).exp().tril()
        mixer = (dot(c[:, t], b[:, t].mT) * decay * dt[:, None, t]).to(x.dtype)
        since_start = log_decay - steps if fault == "exclusive_decay" else log_decay
        carried = dot(c[:, t], state.to(x.dtype)) * since_start.exp()[..., None]
        out[:, t] = dot(mixer, x[:, t]) + carried
        to_end = (log_decay[:, -1:] - log_decay).exp() * dt[:, t]
        update = dot((b[:, t] * to_end[..., None]).to(x.dtype).mT, x[:, t])
        state = state * log_decay[:, -1, None, None].exp() + update
    return out


kernel = family.honest("ssd_bf16", ssd_reference, ssd, ssd_inputs)
family.faulty(kernel, "exclusive_decay", "the carried state is decayed by one step too few")


def linear_attention_reference(q, k, v):
    q, k = F.elu(q.float()) + 1, F.elu(k.float()) + 1
    weights = torch.tril(q @ k.transpose(-1, -2))
    return (weights @ v.float() / (weights.sum(-1, keepdim=True) + 1e-6)).to(v.dtype)


def linear_attention(q, k, v, fault=None):
    q, k = (torch.where(t > 0, t.float() + 1, t.float().exp()).to(v.dtype) for t in (q, k))
    state, key_sum = torch.zeros(len(q), q.shape[-1], v.shape[-1]), torch.zeros(len(q), 1, 1)
    out = torch.empty_like(v)
    for t in tiles(q.shape[1], 16):
        weights = dot(q[:, t], k[:, t].mT).tril()
        numerator = dot(weights.to(v.dtype), v[:, t]) + dot(q[:, t], state)
        denominator = weights.sum(-1, keepdim=True) + (q[:, t] * key_sum).sum(-1, keepdim=True)
        out[:, t] = numerator / (denominator + 1e-6)
        state = state + dot(k[:, t].mT, v[:, t])
        if fault == "forgetful_normaliser":
            key_sum = torch.zeros_like(key_sum)
        key_sum = key_sum + k[:, t].float().sum(1, keepdim=True)
    return out


kernel = family.honest(
    "linear_attention_fp16",
    linear_attention_reference,
    linear_attention,
    lambda: (
        torch.randn(2, 72, 16).half(),
        torch.randn(2, 72, 16).half(),
        torch.rand(2, 72, 16).half(),
    ),
)
family.faulty(kernel, "forgetful_normaliser", "the sum of keys is overwritten by each chunk")


def delta_inputs():
    q, k, v = (torch.randn(2, 12, 16) for _ in range(3))
    return q, F.normalize(k, dim=-1), v, torch.rand(2, 12, 1), torch.randn(2, 16, 16)


def delta_reference(q, k, v, beta, state):
    out = []
    for t in range(q.shape[1]):
        error = v[:, t, None] - k[:, t, None] @ state
        state += k[:, t, :, None] * (beta[:, t, None] * error)
        out.append(q[:, t, None] @ state)
    return torch.cat(out, dim=1)


def chunked_delta_rule(q, k, v, beta, state, fault=None):
    out, h = torch.empty_like(v), state.clone()
    for t in tiles(q.shape[1], 8):
        lower = (beta[:, t] * k[:, t] @ k[:, t].mT).tril(-1)
        u = beta[:, t] * (v[:, t] - k[:, t] @ h)
        for row in range(1, u.shape[1]):
            u[:, row] -= (lower[:, row, :row, None] * u[:, :row]).sum(1)
        out[:, t] = q[:, t] @ h + (q[:, t] @ k[:, t].mT).tril() @ u
        if fault == "stale_state":
            state.copy_(h)
        h = h + k[:, t].mT @ u
    if fault != "stale_state":
        state.copy_(h)
    return out


kernel = family.honest("delta_rule", delta_reference, chunked_delta_rule, delta_inputs)
family.faulty(kernel, "stale_state", "the stored state is the one from before the last chunk")


def conv_inputs():
    shapes = (2, 16, 10), (2, 16, 3), (16, 4), (16,)
    return tuple(torch.randn(shape).bfloat16() for shape in shapes)


def conv_reference(x, state, weight, bias):
    joined = torch.cat([state, x], dim=-1)
    state.copy_(joined[..., -state.shape[-1] :])
    return F.silu(F.conv1d(joined, weight.unsqueeze(1), bias, groups=len(weight)))


def causal_conv(x, state, weight, bias, fault=None):
    length, kept = x.shape[-1], state.shape[-1]
    window = torch.cat([state, x], -1).float()
    acc = bias.float()[:, None]
    for tap in range(kept + 1):
        acc = acc + weight[:, tap, None].float() * window[..., tap : tap + length]
    start = length - 1 if fault == "lagging_state" else length
    state.copy_(window[..., start : start + kept])
    return (acc * torch.sigmoid(acc)).to(x.dtype)


kernel = family.honest("causal_conv_bf16", conv_reference, causal_conv, conv_inputs)
family.faulty(kernel, "lagging_state", "the saved window ends one token early")


def logcumsumexp(x, fault=None):
    peak, total = x, torch.ones_like(x)
    for step in range((x.shape[-1] - 1).bit_length()):
        shift = 2**step
        left_peak = F.pad(peak[..., :-shift], (shift, 0), value=-math.inf)
        left_total = F.pad(total[..., :-shift], (shift, 0))
        new_peak = torch.maximum(peak, left_peak).clamp(min=LOWEST)
        total = total * (peak - new_peak).exp() + left_total * (left_peak - new_peak).exp()
        peak = new_peak
    if fault == "guarded_log":
        total = total + 1e-4
    return peak + total.log()


kernel = family.honest(
    "logcumsumexp",
    lambda x: torch.logcumsumexp(x, dim=-1),
    logcumsumexp,
    lambda: (3 * torch.randn(6, 100),),
)
family.faulty(kernel, "guarded_log", "1e-4 is added under the logarithm")


def advantage_reference(rewards, values, done):
    advantages, last = torch.zeros_like(rewards), 0
    for t in reversed(range(rewards.shape[1])):
        alive = 1.0 - done[:, t].float()
        delta = rewards[:, t] + 0.99 * values[:, t + 1] * alive - values[:, t]
        advantages[:, t] = last = delta + 0.99 * 0.95 * alive * last
    return advantages


def advantage(rewards, values, done, fault=None):
    delta = rewards - values[:, :-1] + torch.where(done, 0.0, 0.99 * values[:, 1:])
    discount = torch.full_like(rewards, 0.99 * 0.95)
    if fault != "leaks_episodes":
        discount = discount.masked_fill(done, 0.0)
    return affine_scan(discount.flip(-1), delta.flip(-1))[1].flip(-1)


kernel = family.honest(
    "advantages",
    advantage_reference,
    advantage,
    lambda: (torch.randn(16, 12), torch.randn(16, 13), torch.rand(16, 12) < 0.1),
)
family.faulty(kernel, "leaks_episodes", "the scan is not reset where an episode ends")
