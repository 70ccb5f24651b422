"""Fused attention, forward and backward, on the CPU and in CUDA's three forms."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call
from kerneljudge.numerics.compare import Mismatch, wherever
from kerneljudge.numerics.formats import roundoff, widen
from kerneljudge.numerics.rules.base import Kind, Rule, outputs, register, stored
from kerneljudge.numerics.rules.composites import shifted_down
from kerneljudge.numerics.rules.random import bernstein
from kerneljudge.numerics.tensors import is_finite

_RATE_STEP = 2.0**-8  # a kernel may draw one byte for each weight
_TELLING_DROPS = 400  # from so many, the variance is known to a twentieth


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


def _dropped(call: Call, got: list[Any], expected: list[Any]) -> Mismatch | None:
    """Each weight is kept by chance, which gives the result a known mean and variance."""
    rate, wide = call["dropout_p"], call.map(widen)
    scores, _, value, _ = _scores(wide)
    weights = scores.softmax(-1).nan_to_num(0)
    mean = weights @ value
    wrong = _finite(call, got, expected)
    if wrong or rate == 1 or not mean.numel() or not is_finite(mean):
        return wrong
    gap, odds = widen(got[0]) - mean, rate / (1 - rate)
    # Along the mean, the gap is a sum of one independent term for each weight.
    terms = weights * (mean @ value.mT)
    bias, size = float((gap * mean).sum()), float(mean.square().sum())
    allowed = bernstein(odds * float(terms.square().sum()), float(terms.abs().max()) / (1 - rate))
    if abs(bias) > allowed + size * (_RATE_STEP / (1 - rate) + roundoff(got[0].dtype)):
        return Mismatch(f"on average it is {1 + bias / size:.3f} times the result without dropout")
    variances = odds * (weights.square() @ value.square()).sum(-1)
    rows = float(variances.sum().square() / variances.square().sum())
    ratio = float(gap.square().sum() / variances.sum())
    if rows * rate * (1 - rate) > _TELLING_DROPS and rate > 4 * _RATE_STEP and not 0.5 < ratio < 2:
        return Mismatch(f"it varies {ratio:.2g} times as much as this rate of dropout makes it")
    return None


_WITH_DROPOUT = Rule(
    Kind.RANDOM, "Its mean and variance are known.", check=_dropped, scratch=outputs(*range(1, 9))
)
_AFTER_DROPOUT = Rule(
    Kind.RANDOM,
    "Which weights were dropped is private to a backend.",
    check=_finite,
    unchecked="Gradients of attention with dropout are checked only for shapes and finite values.",
)


def _if_dropping(call: Call) -> Rule | None:
    if not call["dropout_p"]:
        return None
    return _AFTER_DROPOUT if "out" in call.named else _WITH_DROPOUT


_ON_CPU = Rule(
    Kind.COMPOSITE,
    "Two products around a softmax, whose weights are rounded to the inputs' type. "
    "With dropout, the result's mean and variance are tested, and gradients must be finite.",
    parts=_attention,
    operands=("query", "key", "value", "grad_out", "grad_out_"),
    unless=_if_dropping,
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
