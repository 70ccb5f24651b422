"""Reductions, scans, and operators that add values into place."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call
from kerneljudge.numerics.formats import ROUNDING, Arithmetic
from kerneljudge.numerics.rules.base import ErrorOf, Kind, Rule, register
from kerneljudge.numerics.rules.exact import MOVEMENT
from kerneljudge.numerics.rules.summation import (
    FEW_TERMS,
    coherence,
    independent_noise,
    reduction_noise,
    sample_rows,
    sample_runs,
    sum_noise,
    typical_size,
)
from kerneljudge.numerics.tensors import is_inexact


def reduced_last(tensor: Tensor, dim: int | Sequence[int] | None) -> Tensor:
    """The tensor with the reduced dimensions merged into one, at the end."""
    dims = [dim] if isinstance(dim, int) else dim or range(tensor.dim())
    reduced = sorted({d % tensor.dim() for d in dims}) if tensor.dim() else []
    kept = [d for d in range(tensor.dim()) if d not in reduced]
    count = math.prod(tensor.shape[d] for d in reduced)
    return tensor.permute((*kept, *reduced)).reshape((*(tensor.shape[d] for d in kept), count))


def _terms(call: Call, truth: Tensor) -> Tensor:
    values = call["self"] if is_inexact(call["self"]) else call["self"].to(truth.dtype)
    return reduced_last(values, call.get("dim"))


def _sum(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Tensor:
    return reduction_noise(_terms(call, truth).nan_to_num(0, 0, 0), arithmetic).view(truth.shape)


def _mean(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Tensor:
    terms = _terms(call, truth)
    return (reduction_noise(terms, arithmetic) / terms.shape[-1]).view(truth.shape)


_ANY_ORDER = (
    "0.4·u·√(n+2)·√(Σterm² + result²), which admits any order. It grows where terms repeat, "
    "are sorted, or are too small to move the sum, since those errors share a sign. "
    "That growth stops at runs of 65,536 terms (or n/256), as kernels split a longer sum."
)
register("sum nansum", Rule(Kind.SUM, _ANY_ORDER, noise=_sum))
register("mean", Rule(Kind.SUM, "The sum's noise, divided by n.", noise=_mean))
register(
    "trace",
    Rule(Kind.SUM, "The diagonal's sum.", parts=lambda call: call["self"].diagonal().sum()),
)


def _positions(truth: Tensor, dim: int) -> Tensor:
    return torch.ones_like(truth, dtype=torch.float64).cumsum(dim)


def _cumsum(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Tensor:
    terms, dim = call["self"].to(truth.dtype), call["dim"]
    count = _positions(truth, dim)
    # Earlier partial sums' roundings stay in every later one, however small it is.
    squares = terms.abs().square().cumsum(dim) + truth.abs().square().cumsum(dim) / count
    factor = coherence(sample_rows(terms, dim), arithmetic) if terms.dim() else 1.0
    return independent_noise(squares, truth, count, arithmetic.u) * factor


register("cumsum", Rule(Kind.SUM, "A sum's noise for each prefix.", noise=_cumsum))


def _product_noise(truth: Tensor, count: Any, arithmetic: Arithmetic) -> Any:
    return truth.abs() * (ROUNDING * arithmetic.u * (1 + truth.is_complex())) * (count + 2) ** 0.5


def _prod(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Any:
    return _product_noise(truth, _terms(call, truth).shape[-1], arithmetic)


def _cumprod(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Any:
    return _product_noise(truth, _positions(truth, call["dim"]), arithmetic)


register("prod", Rule(Kind.SUM, "n relative roundings: 0.4·u·√(n+2)·abs(result).", noise=_prod))
register("cumprod", Rule(Kind.SUM, "A product's noise for each prefix.", noise=_cumprod))


def _logcumsumexp(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Tensor:
    running = truth.abs().nan_to_num(0, 0).add(2).square().cumsum(call["dim"])
    return running.sqrt() * arithmetic.u


register(
    "logcumsumexp",
    Rule(
        Kind.SUM,
        "Each step rounds the running value, and adds a logarithm with an absolute error near u.",
        noise=_logcumsumexp,
    ),
)


def in_place_noise(squares: Tensor, truth: Tensor, count: Any, arithmetic: Arithmetic) -> Tensor:
    """Each addition into the output's memory rounds to its type, as an atomic add does."""
    additions = torch.as_tensor(count - 1, dtype=torch.float64).clamp(0, FEW_TERMS)
    return typical_size(squares, truth) * additions.sqrt() * (ROUNDING * arithmetic.stored_u)


def scattered(*names: str) -> ErrorOf:
    """For an operator that sums the named arguments' elements, the last giving most terms.

    Run on squares it gives Σterm², and run on ones it counts the terms.
    """

    def noise(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Tensor:
        given = {name: call[name] for name in names if name in call.named}
        plain = call.replace(scale_grad_by_freq=False, alpha=1)
        weight = max(1.0, abs(call.get("alpha", 1)) ** 2)
        squared = {name: value * 0 + abs(value) ** 2 * weight for name, value in given.items()}
        ones = {n: torch.ones_like(v) if isinstance(v, Tensor) else 1 for n, v in given.items()}
        squares, count = (plain.replace(**values).run().abs() for values in (squared, ones))
        most = int(count.max()) if count.numel() else 0
        source = torch.as_tensor([*given.values()][-1])
        factor = coherence(sample_runs(source, most), arithmetic) if is_inexact(source) else 1.0
        noise = independent_noise(squares, truth, count, arithmetic.u) * factor
        return noise + in_place_noise(squares, truth, count, arithmetic)

    return noise


_INTO_PLACE = (
    "A sum's noise, with the terms that land on each element. "
    f"Up to {FEW_TERMS} of the additions may be stored, as atomic adds are."
)
ACCUMULATED = register(
    "index_add scatter_add _unsafe_masked_index_put_accumulate",
    Rule(Kind.SUM, _INTO_PLACE, noise=scattered("self", "src", "source", "values", "value")),
)
register("col2im", Rule(Kind.SUM, _INTO_PLACE, noise=scattered("self")))
register("unfold_backward", Rule(Kind.SUM, _INTO_PLACE, noise=scattered("grad_in")))
register(
    """adaptive_max_pool2d_backward adaptive_max_pool3d_backward embedding_dense_backward
    fractional_max_pool2d_backward fractional_max_pool3d_backward max_pool2d_with_indices_backward
    max_pool3d_with_indices_backward reflection_pad1d_backward reflection_pad2d_backward
    reflection_pad3d_backward replication_pad1d_backward replication_pad2d_backward
    replication_pad3d_backward upsample_nearest1d_backward upsample_nearest2d_backward
    upsample_nearest3d_backward _upsample_nearest_exact1d_backward
    _upsample_nearest_exact2d_backward _upsample_nearest_exact3d_backward""",
    Rule(Kind.SUM, _INTO_PLACE, noise=scattered("grad_output")),
)


def _reduced_into_place(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Any:
    """Products and means, for which no count an element is at hand: take the largest."""
    if "index" in call.named:
        index = torch.atleast_1d(call["index"])
        count = index.shape[call["dim"]] if index.dim() > 1 else len(index)
    else:
        count = call["data"].shape[call["axis"]]
    names = ("self", "src", "source", "data", "initial")
    sizes = {name: abs(call[name]) for name in names if call.get(name) is not None}
    real = call.replace(**{k: v + 0j if truth.is_complex() else v for k, v in sizes.items()})
    size = real.run().abs()
    return _product_noise(size, count, arithmetic) + in_place_noise(
        0 * size, size, count, arithmetic
    )


REDUCED_INTO_PLACE = Rule(
    Kind.SUM, "n roundings, each relative to the result on magnitudes.", noise=_reduced_into_place
)


def _by_reduction(call: Call) -> Rule | None:
    if call["reduce"] in ("amax", "amin", "max", "min"):
        return MOVEMENT
    return ACCUMULATED if call["reduce"] == "sum" and "src" in call.named else None


register(
    "scatter_reduce index_reduce segment_reduce",
    Rule(
        Kind.SUM,
        "Maxima and minima are exact. Otherwise n roundings, relative to the result on magnitudes.",
        noise=_reduced_into_place,
        unless=_by_reduction,
    ),
)


def variance_noise(values: Tensor, divisor: float, arithmetic: Arithmetic) -> Tensor:
    """Over the last dimension. Admits two passes and Welford's update, not E[x²] - E[x]²."""
    count = values.shape[-1]
    mean = values.mean(-1, keepdim=True)
    squares = (values - mean).abs().square_()
    variance = squares.mean(-1)
    # Welford's running mean is rounded at the size of the mean, and enters every deviation.
    running = arithmetic.u * (mean.squeeze(-1).abs() * variance.sqrt() + variance)
    # Two passes see the mean's own error only squared. A large draw of it is three deviations.
    shifted = (sum_noise(values, arithmetic) / count).square() * 3
    return (sum_noise(squares, arithmetic) + count * (running + shifted)) / divisor


def _var(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Tensor:
    values = reduced_last(call["self"], call.get("dim"))
    correction = call.get("correction", int(call.get("unbiased", True)))
    divisor = max(values.shape[-1] - correction, 0)
    return variance_noise(values, divisor, arithmetic).view(truth.shape)


register(
    "var",
    Rule(
        Kind.SUM,
        "The noise of summing squared deviations, plus u·abs(mean)·std for Welford's running "
        "mean. E[x²] - E[x]² errs by u·mean², and fails on offset data.",
        noise=_var,
    ),
)
