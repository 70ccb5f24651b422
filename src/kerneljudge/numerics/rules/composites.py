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
from kerneljudge.torchapi import DispatchMode, Operator, decomposition, is_view, run_chain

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


def register_composite(families: str, reason: str, parts: Any, **more: Any) -> None:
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


register_composite(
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


register_composite("_softmax _safe_softmax", "Subtract the maximum, exp, sum and divide.", _softmax)
register_composite(
    "_log_softmax",
    "Subtract the maximum, exp, sum, log and subtract. A row's sum and log may be stored.",
    _log_softmax,
)
register_composite(
    "sigmoid", "exp, add and divide.", lambda call: 1 / (1 + (call["self"] * -1).exp())
)


def _gelu_truth(call: Call, arithmetic: Arithmetic) -> Any:
    x = call["self"]
    if call["approximate"] == "tanh":
        return x * torch.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
    return x * torch.erfc(-x / math.sqrt(2)) / 2


register_composite(
    "gelu",
    "The noise of its parts. The truth avoids 1 + erf, which cancels even in float64.",
    _decomposed,
    truth=_gelu_truth,
)
register_composite(
    "log_sigmoid_forward",
    "The noise of its parts; the buffer is private to a backend.",
    _decomposed,
    scratch=outputs(1),
)


def _log_sigmoid_backward(call: Call) -> Any:
    return call["grad_output"] * (1 - torch.sigmoid(call["self"]))


register_composite("log_sigmoid_backward", "The gradient times 1 - sigmoid.", _log_sigmoid_backward)


def _deviation(call: Call) -> Any:
    dim, keepdim = call.get("dim"), call.get("keepdim", False)
    correction = call.get("correction", int(call.get("unbiased", True)))
    spread = aten.var.correction(call["self"], dim, correction=correction, keepdim=keepdim).abs()
    if family(call.op).startswith("std"):
        spread = spread.sqrt()
    if family(call.op).endswith("_mean"):
        return spread, aten.mean.dim(call["self"], dim, keepdim)
    return spread


register_composite("std std_mean var_mean", "The noise of `var`, `sqrt` and `mean`.", _deviation)
register_composite(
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


register_composite("_pdist_forward", "The norms of differences.", _pdist)
register_composite(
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


register_composite(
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


register_composite(
    "_embedding_bag _embedding_bag_forward_only",
    "A sum into each bag. The other outputs are private to a backend.",
    _embedding_bag,
    scratch=outputs(1, 2, 3),
)
