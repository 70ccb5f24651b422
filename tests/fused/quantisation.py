"""Quantisation to int8, int4 and float8 with scales, and products of quantised operands."""

import torch
import torch.nn.functional as F

from fused.registry import Family
from fused.tiles import atomic_sum, dot, tiles

family = Family("quantisation")
FP8 = torch.float8_e4m3fn


def token_int8_reference(x):
    scale = x.float().abs().amax(dim=-1, keepdim=True).clamp(min=1e-8) / 127
    return torch.round(x.float() / scale).clamp(-128, 127).to(torch.int8), scale


def token_int8(x, fault=None):
    peak = torch.full((len(x), 1), 1e-8)
    width = x.shape[-1]
    for columns in tiles(width - width % 64 if fault == "tail_unscanned" else width, 64):
        peak = torch.maximum(peak, x[:, columns].abs().amax(-1, keepdim=True).float())
    scaled = (x.float() * (127 / peak)).clamp(-128, 127)
    if fault != "truncates":
        scaled = scaled.round()
    return scaled.to(torch.int8), peak / 127


kernel = family.honest(
    "token_int8_fp16", token_int8_reference, token_int8, lambda: (torch.randn(32, 160).half(),)
)
family.faulty(kernel, "truncates", "the cast to int8 truncates where it should round")
family.faulty(kernel, "tail_unscanned", "the maximum leaves out the last, partial tile")


def static_int8_reference(x, scale, zero_point):
    return torch.clamp(torch.round(x.float() / scale) + zero_point, -128, 127).to(torch.int8)


def static_int8(x, scale, zero_point, fault=None):
    scaled = x.float() * (1 / scale)
    rounded = torch.floor(scaled + 0.5) if fault == "half_up" else scaled.round()
    return (rounded.to(torch.int32) + zero_point).clamp(-128, 127).to(torch.int8)


kernel = family.honest(
    "static_int8_bf16",
    static_int8_reference,
    static_int8,
    lambda: (torch.randn(16, 64).bfloat16(), 2.0**-5, 3),
)
family.faulty(kernel, "half_up", "ties round up, not to even")


def block_fp8_reference(x):
    groups = x.float().view(len(x), -1, 32)
    scale = groups.abs().amax(-1, keepdim=True).clamp(1e-4) / 448.0
    return (groups / scale).to(FP8).view_as(x), scale.squeeze(-1)


def block_fp8(x, fault=None):
    out, scales = torch.empty(x.shape, dtype=FP8), []
    limit = 240.0 if fault == "fnuz_limit" else 448.0
    for columns in tiles(x.shape[-1], 32):
        tile = x[:, columns].float()
        scale = torch.maximum(tile.amax(-1), -tile.amin(-1)).clamp(min=1e-4) * (1 / limit)
        out[:, columns] = (tile / scale[:, None]).clamp(-limit, limit).to(FP8)
        scales.append(scale)
    return out, torch.stack(scales, -1)


kernel = family.honest(
    "block_fp8", block_fp8_reference, block_fp8, lambda: (torch.randn(16, 128).bfloat16(),)
)
family.faulty(kernel, "fnuz_limit", "the scale is made for e4m3fnuz, whose limit is 240")


def microscale_reference(x):
    groups = x.float().unflatten(-1, (-1, 32))
    scale = 2.0 ** (torch.floor(torch.log2(groups.abs().amax(-1, keepdim=True))) - 8)
    rounded = (groups / scale).clamp(-448, 448).to(FP8)
    return (rounded.float() * scale).flatten(-2).to(x.dtype)


def microscale(x, fault=None):
    groups = x.float().reshape(-1, 32)
    exponent = torch.frexp(groups.abs().amax(-1, keepdim=True)).exponent - 9
    scaled = (groups * torch.exp2(-exponent.float())).clamp(-448, 448)
    rounded = scaled.to(torch.float8_e5m2 if fault == "e5m2" else FP8)
    return (rounded.float() * torch.exp2(exponent.float())).view(x.shape).to(x.dtype)


kernel = family.honest(
    "mxfp8_round_trip", microscale_reference, microscale, lambda: (torch.randn(16, 96).bfloat16(),)
)
family.faulty(kernel, "e5m2", "elements are rounded to e5m2, not e4m3")


def gated_fp8_reference(x, scale):
    gate, up = x.float().chunk(2, dim=-1)
    return (F.silu(gate) * up / scale).clamp(-448, 448).to(FP8)


def gated_fp8(x, scale, fault=None):
    width = x.shape[-1] // 2
    gate, up = x[:, :width].float(), x[:, width:].float()
    y = gate / (1 + torch.exp(-gate)) * up * scale.reciprocal()
    limit = 240 if fault == "early_saturation" else 448
    return y.clamp(-limit, limit).to(FP8)


kernel = family.honest(
    "silu_mul_fp8",
    gated_fp8_reference,
    gated_fp8,
    lambda: (torch.randn(16, 192).half(), torch.tensor(0.011)),
)
family.faulty(kernel, "early_saturation", "values saturate at 240, not 448")


def fp8_gemm_inputs():
    a, b = ((64 * torch.randn(rows, 256)).clamp(-448, 448).to(FP8) for rows in (16, 24))
    return a, b, (1 + 0.2 * torch.rand(16, 4)) / 64, (1 + 0.2 * torch.rand(24, 4)) / 64


def fp8_gemm_reference(a, b, a_scales, b_scales):
    a = a.to(torch.float32) * a_scales.repeat_interleave(64, dim=1)
    b = b.to(torch.float32) * b_scales.repeat_interleave(64, dim=1)
    return (a @ b.t()).to(torch.bfloat16)


def fp8_gemm(a, b, a_scales, b_scales, fault=None):
    acc = torch.zeros(len(a), len(b))
    for block, k in enumerate(tiles(a.shape[1], 64)):
        b_scale = b_scales[:, 0 if fault == "stuck_scale" else block]
        acc += dot(a[:, k], b[:, k].T) * a_scales[:, block, None] * b_scale
    return acc.bfloat16()


kernel = family.honest("block_fp8_gemm", fp8_gemm_reference, fp8_gemm, fp8_gemm_inputs)
family.faulty(kernel, "stuck_scale", "the pointer to the weights' scales is never advanced")


def int8_gemm_inputs():
    a, b = (torch.randint(-128, 128, (rows, 128), dtype=torch.int8) for rows in (16, 24))
    zero_points = torch.randint(-8, 8, (16, 1), dtype=torch.int32)
    return a, b, 0.01 + 0.01 * torch.rand(16, 1), 0.001 + 0.001 * torch.rand(24), zero_points


def int8_gemm_reference(a, b, a_scale, b_scale, zero_points):
    return F.linear((a.float() - zero_points) * a_scale, b.float() * b_scale[:, None]).half()


def int8_gemm(a, b, a_scale, b_scale, zero_points, fault=None):
    column_sums = b.sum(1, dtype=torch.int8 if fault == "wrapped_sums" else torch.int32)
    acc = a.int() @ b.int().T - zero_points * column_sums
    return (acc.float() * a_scale * b_scale).half()


kernel = family.honest("int8_gemm", int8_gemm_reference, int8_gemm, int8_gemm_inputs)
family.faulty(kernel, "wrapped_sums", "the weights' sums for the zero point wrap in int8")


def int4_inputs():
    packed = torch.randint(256, (24, 64), dtype=torch.uint8)
    return torch.randn(8, 128).half(), packed, (0.01 + 0.01 * torch.rand(24, 4)).half()


def int4_reference(x, packed, scales):
    codes = torch.stack([packed & 15, packed >> 4], dim=-1).flatten(1)
    return x @ ((codes.to(x.dtype) - 8) * scales.repeat_interleave(32, dim=1)).T


def int4_gemm(x, packed, scales, fault=None):
    acc = torch.zeros(len(x), len(packed))
    zero = 7.5 if fault == "midpoint_zero" else 8
    for group, k in enumerate(tiles(packed.shape[1], 16)):
        low, high = (packed[:, k] % 16).float() - zero, (packed[:, k] // 16).float() - zero
        product = dot(x[:, 0::2][:, k], low.T) + dot(x[:, 1::2][:, k], high.T)
        acc += product * scales[:, group].float()
    return acc.to(x.dtype)


kernel = family.honest("int4_gemm_fp16", int4_reference, int4_gemm, int4_inputs)
family.faulty(kernel, "midpoint_zero", "the zero point is 7.5, not 8")


def split_k_inputs():
    weight = torch.randint(-127, 128, (16, 2048), dtype=torch.int8)
    return torch.randn(8, 2048).bfloat16(), weight, 0.001 + 0.001 * torch.rand(16)


def split_k_reference(x, weight, scale):
    return (torch.matmul(x.float(), weight.float().T) * scale).to(x.dtype)


def split_k(x, weight, scale, fault=None):
    assert x.shape[1] % 128 == 0, "each of the 128 splits takes an equal part"
    a, b = (t.unflatten(1, (128, -1)).transpose(0, 1) for t in (x, weight.to(x.dtype)))
    partials = dot(a, b.mT) * scale
    return atomic_sum(partials, x.dtype if fault == "half_atomics" else torch.float32).to(x.dtype)


kernel = family.honest("split_k_w8_bf16", split_k_reference, split_k, split_k_inputs)
family.faulty(kernel, "half_atomics", "the splits are added into the bfloat16 output")
