"""Attention: online softmax over tiles of keys, decoding from caches, rotary embeddings."""

import math
from functools import partial

import torch
import torch.nn.functional as F

from fused.registry import Family, Trigger
from fused.tiles import blocks, dot, tiles

family = Family("attention")
LOG2E = math.log2(math.e)


def qkv(dtype, length=72, heads=2, spread=1.0):
    q, k, v = (torch.randn(1, heads, length, 32) for _ in range(3))
    return (spread * q).to(dtype), (spread * k).to(dtype), v.to(dtype)


def distances(length):
    """How far each key lies before each query."""
    position = torch.arange(length)
    return position[:, None] - position


def flash(q, k, v, modify, fault=None):
    """The output in float32 and each row's log-sum-exp; `modify` gets a tile of raw scores."""
    peak = torch.full((*q.shape[:-1], 1), -math.inf)
    total, acc = torch.zeros_like(peak), torch.zeros(q.shape)
    length = k.shape[-2]
    if fault == "dropped_tail":
        length -= length % 32
    for keys in tiles(length, 32):
        scores = dot(q, k[..., keys, :].mT)
        if fault == "half_scores":
            scores = scores.to(q.dtype).float()
        scores = modify(scores, keys)
        new_peak = torch.maximum(peak, scores.amax(-1, keepdim=True))
        shift = new_peak
        if fault != "masked_tile":
            shift = torch.where(new_peak == -math.inf, 0.0, new_peak)
        p = torch.exp2((scores - shift) * LOG2E)
        alpha = torch.exp2((peak - shift) * LOG2E)
        if fault != "missing_rescale":
            total = total * alpha
        total = total + p.sum(-1, keepdim=True)
        acc = acc * alpha + dot(p.to(v.dtype), v[..., keys, :])
        peak = new_peak
    return acc / total, (peak + total.log()).squeeze(-1)


def causal_reference(q, k, v):
    scores = q.float() @ k.float().transpose(-2, -1) / math.sqrt(q.size(-1))
    mask = torch.triu(torch.ones(scores.shape[-2:], dtype=torch.bool), diagonal=1)
    return (scores.masked_fill(mask, float("-inf")).softmax(-1) @ v.float()).to(q.dtype)


def causal(q, k, v, fault=None):
    visible = distances(q.shape[-2]) >= (-1 if fault == "sees_next" else 0)

    def modify(scores, keys):
        return torch.where(visible[:, keys], scores * q.shape[-1] ** -0.5, -math.inf)

    return flash(q, k, v, modify, fault)[0].to(q.dtype)


kernel = family.honest("causal_fp16", causal_reference, causal, partial(qkv, torch.float16))
family.faulty(kernel, "sees_next", "the causal mask is off by one, and shows the next token")
family.faulty(kernel, "missing_rescale", "the denominator is not rescaled when the maximum rises")
family.faulty(kernel, "dropped_tail", "the loop runs over length // BLOCK tiles of keys")
kernel = family.honest(
    "causal_peaked_bf16", causal_reference, causal, partial(qkv, torch.bfloat16, spread=4.0)
)
family.faulty(kernel, "half_scores", "scores are rounded to bfloat16 before the softmax")


def full(q, k, v, fault=None):
    if fault == "unmasked_padding":
        k, v = (F.pad(t, (0, 0, 0, -t.shape[-2] % 32)) for t in (k, v))
    return flash(q, k, v, lambda scores, _: scores * q.shape[-1] ** -0.5)[0].to(q.dtype)


def sdpa_reference(q, k, v):
    return F.scaled_dot_product_attention(q, k, v)


kernel = family.honest("sdpa_bf16", sdpa_reference, full, partial(qkv, torch.bfloat16, 88))
family.faulty(kernel, "unmasked_padding", "keys past the end load as 0 and score 0, not -inf")


def window_reference(q, k, v, window):
    ones = torch.ones(q.size(-2), k.size(-2), dtype=torch.bool)
    return F.scaled_dot_product_attention(q, k, v, attn_mask=ones.tril().triu(1 - window))


def sliding_window(q, k, v, window, fault=None):
    distance = distances(q.shape[-2])
    visible = (distance >= 0) & (distance <= window if fault == "wide" else distance < window)

    def modify(scores, keys):
        return (scores / math.sqrt(q.shape[-1])).masked_fill(~visible[:, keys], -math.inf)

    return flash(q, k, v, modify, fault)[0].to(q.dtype)


kernel = family.honest(
    "window_fp32", window_reference, sliding_window, lambda: (*qkv(torch.float32), 48)
)
family.faulty(kernel, "wide", "the window holds one key too many")
family.faulty(
    kernel,
    "masked_tile",
    "a row whose first tile is wholly masked computes -inf - -inf",
    Trigger("a sequence a tile longer than the window", lambda: (*qkv(torch.float32, 96), 48)),
)


def softcap_reference(q, k, v, cap):
    weights = torch.matmul(q, k.transpose(2, 3)) * q.shape[-1] ** -0.5
    weights = torch.tanh(weights / cap) * cap
    return torch.matmul(F.softmax(weights, dim=-1, dtype=torch.float32).to(q.dtype), v)


def softcap(q, k, v, cap, fault=None):
    def modify(scores, _):
        scores = scores * q.shape[-1] ** -0.5
        if fault == "uncapped":
            return scores
        return cap * (2 * torch.sigmoid(scores * (2 / cap)) - 1)

    return flash(q, k, v, modify)[0].to(q.dtype)


kernel = family.honest(
    "softcap_fp16", softcap_reference, softcap, lambda: (*qkv(torch.float16, spread=1.5), 30.0)
)
family.faulty(kernel, "uncapped", "the soft cap on the logits is ignored")


def alibi_reference(q, k, v, slopes):
    scores = torch.einsum("bhqd,bhkd->bhqk", q.float(), k.float()) / q.shape[-1] ** 0.5
    scores = scores - slopes.view(-1, 1, 1) * distances(q.shape[-2]).abs()
    out = torch.einsum("bhqk,bhkd->bhqd", scores.softmax(-1).to(v.dtype), v)
    return out, torch.logsumexp(scores, dim=-1)


def alibi(q, k, v, slopes, fault=None):
    bias = slopes[:, None, None] * distances(q.shape[-2]).abs()
    out, lse = flash(q, k, v, lambda scores, keys: scores * q.shape[-1] ** -0.5 - bias[..., keys])
    if fault == "half_lse":
        lse = lse.to(q.dtype).float()
    return out.to(q.dtype), lse


kernel = family.honest(
    "alibi_lse_bf16",
    alibi_reference,
    alibi,
    lambda: (*qkv(torch.bfloat16), torch.tensor([0.25, 0.0625])),
)
family.faulty(kernel, "half_lse", "the float32 log-sum-exp passes through a bfloat16 buffer")


def decode_inputs():
    q, k, v = torch.randn(2, 4, 32), torch.randn(2, 2, 32), torch.randn(2, 2, 32)
    caches = torch.randn(2, 2, 2, 128, 32)
    return q.half(), k.half(), v.half(), caches[0].half(), caches[1].half(), 99


def decode_reference(q, k, v, k_cache, v_cache, position):
    k_cache[:, :, position] = k
    v_cache[:, :, position] = v
    keys, values = k_cache[:, :, : position + 1], v_cache[:, :, : position + 1]
    return F.scaled_dot_product_attention(q[:, :, None], keys, values, enable_gqa=True).squeeze(2)


def split_decode(q, k, v, k_cache, v_cache, position, fault=None):
    k_cache[:, :, position].copy_(k)
    if fault != "stale_value":
        v_cache[:, :, position].copy_(v)
    grouped = q.unflatten(1, (k.shape[1], -1))
    outs, lses = [], []
    for split in tiles(position + 1, 25):
        scores = dot(grouped, k_cache[:, :, split].mT) * q.shape[-1] ** -0.5
        peak = scores.amax(-1, keepdim=True)
        p = (scores - peak).exp()
        total = p.sum(-1, keepdim=True)
        outs.append(dot(p.to(q.dtype), v_cache[:, :, split]) / total)
        lses.append(peak + total.log())
    lse = torch.stack(lses)
    weights = torch.exp2(lse - lse.amax(0)) if fault == "wrong_base" else (lse - lse.amax(0)).exp()
    return ((weights * torch.stack(outs)).sum(0) / weights.sum(0)).flatten(1, 2).to(q.dtype)


kernel = family.honest("split_decode_fp16", decode_reference, split_decode, decode_inputs)
family.faulty(kernel, "wrong_base", "splits are merged by exp2 of a natural logarithm")
family.faulty(kernel, "stale_value", "the new value is never written to the cache")


def paged_inputs():
    q = torch.randn(2, 2, 32).bfloat16()
    k_pages, v_pages = ((0.5 * torch.randn(8, 16, 2, 32)).to(torch.float8_e4m3fn) for _ in "kv")
    return q, k_pages, v_pages, torch.randperm(8).view(2, 4), torch.tensor([61, 37]), 1.7, 1.5


def paged_reference(q, k_pages, v_pages, table, lengths, k_scale, v_scale):
    outs = []
    for i, length in enumerate(lengths.tolist()):
        k = k_pages.float()[table[i]].flatten(0, 1)[:length] * k_scale
        v = v_pages.float()[table[i]].flatten(0, 1)[:length] * v_scale
        scores = torch.einsum("hd,khd->hk", q[i].float(), k) / math.sqrt(q.shape[-1])
        outs.append(torch.einsum("hk,khd->hd", torch.softmax(scores, dim=-1), v))
    return torch.stack(outs).to(q.dtype)


def paged(q, k_pages, v_pages, table, lengths, k_scale, v_scale, fault=None):
    k, v = (t.to(q.dtype)[table].flatten(1, 2).transpose(1, 2) for t in (k_pages, v_pages))
    if fault == "stale_slots":
        lengths = (lengths + 15) // 16 * 16
    live = torch.arange(k.shape[-2]) < lengths.view(-1, 1, 1, 1)

    def modify(scores, keys):
        return torch.where(live[..., keys], scores * (k_scale * q.shape[-1] ** -0.5), -math.inf)

    out = flash(q[:, :, None], k, v, modify)[0].squeeze(2)
    return (out * (k_scale if fault == "one_scale" else v_scale)).to(q.dtype)


kernel = family.honest("paged_fp8_cache", paged_reference, paged, paged_inputs)
family.faulty(kernel, "stale_slots", "the unused slots of the last page are attended to")
family.faulty(kernel, "one_scale", "values are dequantised with the keys' scale")


def backward_reference(q, k, v, grad):
    q, k, v = (t.detach().requires_grad_() for t in (q, k, v))
    with torch.enable_grad():
        p = torch.softmax((q @ k.transpose(-1, -2)).float() * q.shape[-1] ** -0.5, dim=-1)
        return torch.autograd.grad(p.to(v.dtype) @ v, (q, k, v), grad)


def flash_backward(q, k, v, grad, fault=None):
    scale = q.shape[-1] ** -0.5
    out, lse = flash(q, k, v, lambda scores, _: scores * scale)
    delta = (out.to(q.dtype).float() * grad.float()).sum(-1, keepdim=True)
    dq, dk, dv = torch.zeros(q.shape), torch.empty_like(k), torch.empty_like(v)
    for keys in tiles(k.shape[-2], 32):
        p = torch.exp(dot(q, k[..., keys, :].mT) * scale - lse[..., None])
        dv[..., keys, :] = dot(p.to(q.dtype).mT, grad)
        dp = dot(grad, v[..., keys, :].mT)
        if fault == "tile_delta":
            delta = (p * dp).sum(-1, keepdim=True)
        ds = (p * (dp - delta)).to(q.dtype)
        dk[..., keys, :] = dot(ds.mT, q) * scale
        dq += dot(ds, k[..., keys, :])
    return (dq * scale).to(q.dtype), dk, dv


kernel = family.honest(
    "flash_backward_fp16",
    backward_reference,
    flash_backward,
    lambda: (*qkv(torch.float16, 48), torch.randn(1, 2, 48, 32).half()),
)
family.faulty(kernel, "tile_delta", "the softmax's row term is summed over one tile of keys")


def rope_inputs(start=0):
    inv_freq = 10000 ** -(torch.arange(0, 32, 2) / 32)
    return torch.randn(24, 4, 32).bfloat16(), start + torch.arange(24), inv_freq


def rope_reference(x, positions, inv_freq):
    freqs = torch.outer(positions.float(), inv_freq)
    emb = torch.cat((freqs, freqs), dim=-1)[:, None]
    x1, x2 = x.chunk(2, dim=-1)
    return x.copy_(x * emb.cos().to(x.dtype) + torch.cat((-x2, x1), dim=-1) * emb.sin().to(x.dtype))


def rope(x, positions, inv_freq, fault=None):
    if fault == "half_positions":
        positions = positions.to(x.dtype)
    angle = positions.float()[:, None, None] * inv_freq
    if fault == "half_angles":
        angle = angle.half().float()
    cos, sin = angle.cos(), angle.sin()
    x1, x2 = blocks(x.float(), len(inv_freq)).unbind(-2)
    x[..., : len(inv_freq)] = x1 * cos - x2 * sin
    x[..., len(inv_freq) :] = x2 * cos + x1 * sin
    return x


kernel = family.honest("rope_bf16", rope_reference, rope, rope_inputs)
family.faulty(
    kernel,
    "half_positions",
    "positions are converted to bfloat16",
    Trigger("positions past 256", partial(rope_inputs, 1000)),
)
kernel = family.honest("rope_far_bf16", rope_reference, rope, partial(rope_inputs, 1000))
family.faulty(kernel, "half_angles", "the angles are rounded to float16")
