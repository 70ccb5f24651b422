"""Operators whose budget is propagated through their parts.

Most use PyTorch's decompositions. Those written out here are the ones where it has none, or
where its formula is not the one that a competent kernel should be measured by.
"""

import math
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.formats import Arithmetic
from kerneljudge.numerics.rules.base import TABLE, Kind, Rule, outputs, register, stored
from kerneljudge.numerics.tensors import is_inexact
from kerneljudge.torchapi import DispatchMode, Operator, decomposition, is_view, run_chain, schema

aten = torch.ops.aten


def _decomposed(call: Call) -> Any:
    parts = decomposition(call.op)
    assert parts is not None, f"{call.op} has no decomposition"
    return parts(*call.args, **call.kwargs)


def chained(call: Call) -> Any:
    return run_chain(call.op, *call.args, **call.kwargs)


DECOMPOSED = Rule(Kind.COMPOSITE, "The noise of its parts in `torch._decomp`.", parts=_decomposed)
CHAIN = Rule(
    Kind.CHAIN,
    "PyTorch defines it as calls of other operators, each of which rounds to the result's type.",
    parts=chained,
)


def _composite(families: str, reason: str, parts: Any, **more: Any) -> None:
    register(families, Rule(Kind.COMPOSITE, reason, parts=parts, **more))


class _Stepwise(DispatchMode):
    def dispatch(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = Call(op, args, kwargs)
        result, rule = call.run(), TABLE.get(family(op))
        exact = is_view(op) or (rule is not None and rule.kind == Kind.EXACT)
        return stored(result) if is_inexact(result) and not exact and not call.written() else result


def _stepwise(call: Call) -> Any:
    with _Stepwise():
        return _decomposed(call)


_composite(
    """addr binary_cross_entropy binary_cross_entropy_with_logits linalg_cross logit logsumexp
    soft_margin_loss""",
    "PyTorch defines these as a short formula of whole-tensor steps, so each step may be stored.",
    _stepwise,
)


def shifted_down(values: Tensor, dim: Any) -> tuple[Tensor, Tensor]:
    top = values.amax(dim, keepdim=True).nan_to_num(0, 0, 0)
    return values - top, top


def _softmax(call: Call) -> Tensor:
    powers = shifted_down(call["self"], call["dim"])[0].exp()
    result = powers / powers.sum(call["dim"], keepdim=True)
    return result.nan_to_num(0) if family(call.op) == "_safe_softmax" else result


def _log_softmax(call: Call) -> Any:
    shifted = shifted_down(call["self"], call["dim"])[0]
    return shifted - stored(stored(shifted.exp().sum(call["dim"], keepdim=True)).log())


_composite("_softmax _safe_softmax", "Subtract the maximum, exp, sum and divide.", _softmax)
_composite(
    "_log_softmax",
    "Subtract the maximum, exp, sum, log and subtract. A row's sum and log may be stored.",
    _log_softmax,
)
_composite("sigmoid", "exp, add and divide.", lambda call: 1 / (1 + (call["self"] * -1).exp()))


def _gelu_truth(call: Call, arithmetic: Arithmetic) -> Any:
    x = call["self"]
    if call["approximate"] == "tanh":
        return x * torch.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
    return x * torch.erfc(-x / math.sqrt(2)) / 2


_composite(
    "gelu",
    "The noise of its parts. The truth avoids 1 + erf, which cancels even in float64.",
    _decomposed,
    truth=_gelu_truth,
)
_composite(
    "log_sigmoid_forward",
    "The noise of its parts; the buffer is private to a backend.",
    _decomposed,
    scratch=outputs(1),
)


def _log_sigmoid_backward(call: Call) -> Any:
    return call["grad_output"] * (1 - torch.sigmoid(call["self"]))


_composite("log_sigmoid_backward", "The gradient times 1 - sigmoid.", _log_sigmoid_backward)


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
_composite("native_layer_norm", _NORM, _layer_norm, statistics=(1, 2))
_composite("native_group_norm", _NORM, _group_norm, statistics=(1, 2))
_composite(
    """native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training
    _batch_norm_with_update _batch_norm_no_update""",
    f"{_NORM} A second pass applies them, so they may be stored.",
    _batch_norm,
    statistics=(1, 2),
    scratch=lambda call: (3,) if _training(call) else (1, 2, 3),
)


_composite(
    "cudnn_batch_norm miopen_batch_norm",
    f"{_NORM} As the native operator, whose parts give the truth too.",
    _batch_norm,
    truth=_batch_norm_truth,
    statistics=(1, 2),
    scratch=lambda call: (3,) if _training(call) else (1, 2, 3),
)
_composite(
    "cudnn_batch_norm_backward miopen_batch_norm_backward",
    "As `native_batch_norm_backward`.",
    _batch_norm_backward,
    truth=lambda call, arithmetic: _batch_norm_backward(call),
)


def _deviation(call: Call) -> Any:
    dim, keepdim = call.get("dim"), call.get("keepdim", False)
    correction = call.get("correction", int(call.get("unbiased", True)))
    spread = aten.var.correction(call["self"], dim, correction=correction, keepdim=keepdim).abs()
    if family(call.op).startswith("std"):
        spread = spread.sqrt()
    if family(call.op).endswith("_mean"):
        return spread, aten.mean.dim(call["self"], dim, keepdim)
    return spread


_composite("std std_mean var_mean", "The noise of `var`, `sqrt` and `mean`.", _deviation)
_composite(
    "nll_loss_forward nll_loss2d_forward",
    "The noise of its parts. Unreduced, the total weight is unused and differs by backend.",
    _decomposed,
    scratch=lambda call: () if call["reduction"] else (1,),
)


def _distances(first: Tensor, second: Tensor, p: float) -> Any:
    return torch.linalg.vector_norm(first.unsqueeze(-2) - second.unsqueeze(-3), p, dim=-1)


def _pdist(call: Call) -> Any:
    points = call["self"]
    rows, columns = torch.triu_indices(len(points), len(points), 1, device=points.device)
    return torch.linalg.vector_norm(points[rows] - points[columns], call["p"], dim=-1)


def _cdist(call: Call) -> Any:
    first, second = call["x1"], call["x2"]
    mode, many = call.get("compute_mode", 0), max(first.shape[-2], second.shape[-2]) > 25
    if family(call.op) != "_euclidean_dist" and not (
        call["p"] == 2 and (mode == 1 or (mode == 0 and many))
    ):
        return _distances(first, second, call["p"])
    norms = (first * first).sum(-1).unsqueeze(-1) + (second * second).sum(-1).unsqueeze(-2)
    return (norms - 2 * first @ second.mT).abs().sqrt()


_composite("_pdist_forward", "The norms of differences.", _pdist)
_composite(
    "_cdist_forward _euclidean_dist",
    "The norms of differences, or x² + y² - 2xy where the compute mode asks for it.",
    _cdist,
)


def _along_differences(
    gradient: Tensor, first: Tensor, second: Tensor, p: float, norm: Tensor
) -> Any:
    gaps, norm = first.unsqueeze(-2) - second.unsqueeze(-3), norm.unsqueeze(-1)
    if p == math.inf:  # the saved norm is rounded, and equals no exact difference
        slopes = gaps.sign() * (gaps.abs() == gaps.abs().amax(-1, keepdim=True))
    else:
        slopes = gaps.sign() * gaps.abs() ** (p - 1) / norm ** (p - 1) * (p != 0)
        slopes = slopes.masked_fill((gaps == 0) | (norm == 0), 0)
    return (gradient.unsqueeze(-1) * slopes).sum(-2)


def _distance_backward(call: Call) -> Any:
    if "cdist" in call.named:
        return _along_differences(call["grad"], call["x1"], call["x2"], call["p"], call["cdist"])
    points = call["self"]
    pairs = tuple(torch.triu_indices(len(points), len(points), 1, device=points.device))
    halves = (
        points.new_zeros(len(points), len(points)).index_put(pairs, call[name])
        for name in ("grad", "pdist")
    )
    gradient, norm = (half + half.mT for half in halves)
    return _along_differences(gradient, points, points, call["p"], norm)


_composite(
    "_cdist_backward _pdist_backward",
    "A sum of each norm's slopes along the differences.",
    _distance_backward,
    truth=lambda call, arithmetic: (
        _distance_backward(call) if call["p"] == math.inf and call["grad"].numel() else call.run()
    ),
)


def _embedding_bag(call: Call) -> tuple[Tensor]:
    weight, indices, offsets = call["weight"], call["indices"], call["offsets"]
    bags = len(offsets) - call["include_last_offset"]
    bag = torch.bucketize(torch.arange(len(indices), device=weight.device), offsets, right=True) - 1
    kept = (indices != call["padding_idx"]) & (bag < bags)
    rows, bag = weight[indices[kept]], bag[kept]
    if call["per_sample_weights"] is not None:
        rows = rows * call["per_sample_weights"][kept].unsqueeze(1)
    empty = weight.new_zeros(bags, weight.shape[1])
    if call["mode"] == 2:
        return (empty.index_reduce(0, bag, rows, "amax", include_self=False),)
    total = empty.index_add(0, bag, rows)
    sizes = torch.bincount(bag, minlength=bags).clamp(min=1).unsqueeze(1)
    return (total / sizes if call["mode"] == 1 else total,)


_composite(
    "_embedding_bag _embedding_bag_forward_only",
    "A sum into each bag. The other outputs are private to a backend.",
    _embedding_bag,
    scratch=outputs(1, 2, 3),
)
