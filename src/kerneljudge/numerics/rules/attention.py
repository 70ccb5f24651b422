"""Fused attention, forward and backward, on the CPU and in CUDA's three forms."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call
from kerneljudge.numerics.compare import Mismatch, wherever
from kerneljudge.numerics.rules.base import Kind, Rule, outputs, register, stored
from kerneljudge.numerics.rules.composites import shifted_down


def _scores(call: Call) -> tuple[Tensor, Tensor, Tensor, float]:
    """Attention's masked scores, with keys and values repeated for grouped queries."""
    query = call["query"]
    key, value = (
        call[name].repeat_interleave(query.shape[-3] // call[name].shape[-3], -3)
        for name in ("key", "value")
    )
    scale = call.get("scale", query.shape[-1] ** -0.5)
    scores = query @ key.mT * scale
    if call["is_causal"]:
        seen = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
        scores = scores.masked_fill(~seen, -math.inf)
    mask = call.get("attn_mask", call.get("attn_bias"))
    return scores if mask is None else scores + mask, key, value, scale


def _attention(call: Call) -> tuple[Tensor, Tensor]:
    scores, _, value, _ = _scores(call)
    shifted, top = shifted_down(scores, -1)
    powers = shifted.exp()
    total = powers.sum(-1, keepdim=True)
    total = total.masked_fill(total == 0, 1)  # a fully masked row gives zeros
    return stored(powers / total) @ value, (top + total.log()).squeeze(-1)


def _attention_backward(call: Call) -> tuple[Tensor, ...]:
    scores, key, value, scale = _scores(call)
    gradient = call.get("grad_out", call.get("grad_out_"))
    # The efficient kernel pads it to a multiple of 32 queries, and cuDNN adds a dimension.
    logsumexp = call["logsumexp"].flatten(scores.dim() - 2)[..., : scores.shape[-2]]
    weights = (scores - logsumexp.unsqueeze(-1)).exp()
    spread = gradient @ value.mT - (gradient * call["out"]).sum(-1, keepdim=True)
    to_scores = stored(weights * spread * scale)
    to_key, to_value = (
        part.unflatten(-3, (call["key"].shape[-3], -1)).sum(-3)
        for part in (to_scores.mT @ call["query"], stored(weights).mT @ gradient)
    )
    if "grad_input_mask" not in call.named or not call["grad_input_mask"][3]:
        return to_scores @ key, to_key, to_value
    return (
        to_scores @ key,
        to_key,
        to_value,
        (weights * spread).sum_to_size(call["attn_bias"].shape),
    )


def _finite(call: Call, got: list[Any], expected: list[Any]) -> Mismatch | None:
    wrong = expected[0].isfinite() & ~got[0].isfinite()
    return wherever(wrong, "must be finite", got[0], expected[0])


_WITH_DROPOUT = Rule(
    Kind.RANDOM,
    "Which weights are dropped is private to a backend.",
    check=_finite,
    unchecked="Attention with dropout is checked only for shapes and finite values.",
)
_ON_CPU = Rule(
    Kind.COMPOSITE,
    "Two products around a softmax, whose weights are rounded to the inputs' type. "
    "With dropout, only shapes and finite values are checked.",
    parts=_attention,
    operands=("query", "key", "value", "grad_out", "grad_out_"),
    unless=lambda call: _WITH_DROPOUT if call["dropout_p"] else None,
)
_ON_GPU = replace(
    _ON_CPU, reason=f"{_ON_CPU.reason} These have no float64 form, so the parts give the truth too."
)
_GPU_FORMS = [f"_scaled_dot_product_{name}_attention" for name in ("flash", "efficient", "cudnn")]

register("_scaled_dot_product_flash_attention_for_cpu", _ON_CPU)
register(
    "_scaled_dot_product_flash_attention_for_cpu_backward",
    replace(_ON_CPU, parts=_attention_backward),
)
register(
    " ".join(_GPU_FORMS),
    replace(
        _ON_GPU, truth=lambda call, arithmetic: _attention(call), scratch=outputs(*range(1, 9))
    ),
)
register(
    " ".join(f"{name}_backward" for name in _GPU_FORMS),
    replace(
        _ON_GPU,
        parts=_attention_backward,
        truth=lambda call, arithmetic: _attention_backward(call),
        scratch=lambda call: tuple(
            p for p, wanted in enumerate(call.get("grad_input_mask", ())) if not wanted
        ),
    ),
)
