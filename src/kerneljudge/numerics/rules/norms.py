"""Layer, group and batch norms, whose budget is propagated through their parts."""

import math
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.formats import Arithmetic
from kerneljudge.numerics.rules.base import stored
from kerneljudge.numerics.rules.composites import register_composite
from kerneljudge.torchapi import schema

aten = torch.ops.aten


def _moments(values: Tensor, dims: list[int]) -> tuple[Tensor, Tensor]:
    variance = aten.var.correction(values, dims, correction=0, keepdim=True)
    return values.mean(dims, keepdim=True), variance.abs()


def _normalise(call: Call, mean: Tensor, rstd: Tensor, shape: Any) -> Tensor:
    result: Tensor = (call["input"] - mean) * rstd
    if call["weight"] is not None:
        result = result * call["weight"].reshape(shape)
    return result if call["bias"] is None else result + call["bias"].reshape(shape)


def _layer_norm(call: Call) -> tuple[Tensor, ...]:
    shape = call["normalized_shape"]
    mean, variance = _moments(call["input"], list(range(-len(shape), 0)))
    rstd = (variance + call["eps"]).rsqrt()
    return _normalise(call, mean, rstd, shape), mean, rstd


def _channels(call: Call) -> list[int]:
    return [1, -1] + [1] * (call["input"].dim() - 2)


def _group_norm(call: Call) -> tuple[Tensor, ...]:
    batch, channels, groups = call["N"], call["C"], call["group"]
    mean, variance = _moments(call["input"].reshape(batch, groups, -1), [2])
    rstd = (variance + call["eps"]).rsqrt()
    each = [
        statistic.expand(batch, groups, channels // groups).reshape(batch, *_channels(call)[1:])
        for statistic in (mean, rstd)
    ]
    return _normalise(call, each[0], each[1], _channels(call)), mean.squeeze(2), rstd.squeeze(2)


def _epsilon_and_momentum(call: Call) -> tuple[float, float]:
    """cuDNN's and MIOpen's schemas have names of their own for them."""
    if "epsilon" in call.named:
        return call["epsilon"], call["exponential_average_factor"]
    return call["eps"], call["momentum"]


def _training(call: Call) -> bool:
    return bool(call.get("training", family(call.op) == "_batch_norm_with_update"))


def _batch_norm(call: Call) -> tuple[Tensor, ...]:
    values, shape = call["input"], _channels(call)
    eps, momentum = _epsilon_and_momentum(call)
    if not _training(call):
        rstd = (call["running_var"] + eps).rsqrt().reshape(shape)
        return (_normalise(call, call["running_mean"].reshape(shape), rstd, shape),)
    mean, variance = _moments(values, [0, *range(2, values.dim())])
    count = values.numel() // values.shape[1]
    unbiased = variance * (count / (count - 1) if count > 1 else math.nan)
    for name, new in (("running_mean", mean), ("running_var", unbiased)):
        if (running := call.get(name)) is not None:
            running.copy_(stored(running * (1 - momentum)) + stored(new.flatten() * momentum))
    rstd = (variance + eps).rsqrt()
    return _normalise(call, stored(mean), stored(rstd), shape), mean.flatten(), rstd.flatten()


def _batch_norm_truth(call: Call, arithmetic: Arithmetic) -> tuple[Tensor | None, ...]:
    results = _batch_norm(call)
    return *results, *[None] * (len(schema(call.op).returns) - len(results))


def _batch_norm_backward(call: Call) -> Any:
    """cuDNN's `save_var` is the reciprocal of the deviation, as the native operator saves."""
    saved = (call[name] for name in ("running_mean", "running_var", "save_mean", "save_var"))
    given = call["grad_output"], call["input"], call["weight"], *saved
    return aten.native_batch_norm_backward(*given, True, call["epsilon"], [True] * 3)


_NORM = "Mean, variance, rsqrt and the affine map. Saved statistics may stay in float32."
register_composite("native_layer_norm", _NORM, _layer_norm, statistics=(1, 2))
register_composite("native_group_norm", _NORM, _group_norm, statistics=(1, 2))
register_composite(
    """native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training
    _batch_norm_with_update _batch_norm_no_update""",
    f"{_NORM} A second pass applies them, so they may be stored.",
    _batch_norm,
    statistics=(1, 2),
    scratch=lambda call: (3,) if _training(call) else (1, 2, 3),
)


register_composite(
    "cudnn_batch_norm miopen_batch_norm",
    f"{_NORM} As the native operator, whose parts give the truth too.",
    _batch_norm,
    truth=_batch_norm_truth,
    statistics=(1, 2),
    scratch=lambda call: (3,) if _training(call) else (1, 2, 3),
)
register_composite(
    "cudnn_batch_norm_backward miopen_batch_norm_backward",
    "As `native_batch_norm_backward`.",
    _batch_norm_backward,
    truth=lambda call, arithmetic: _batch_norm_backward(call),
)
