"""Random operators are judged by their distribution, whatever generator they use.

Each draw is mapped through its own distribution function. Right draws then look uniform and
independent, and every test here rejects those less than once in 10^9 cases.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call
from kerneljudge.numerics.compare import Budget, Finding, Mismatch, compare, exactly, wherever
from kerneljudge.numerics.formats import roundoff, ulp, widen
from kerneljudge.numerics.rules.base import Kind, Property, Rule, register
from kerneljudge.numerics.tensors import is_inexact

Distribution = Callable[[Call, Tensor], Tensor]  # P(draw <= x), for a float64 call

_LOG_ODDS = math.log(1e11)
_TAILS = (0.0003, 0.003, 0.01, 0.03, 0.1, 0.2, 0.35)
_QUANTILES = (*_TAILS, 0.5, *(1 - share for share in _TAILS))
_CORRELATION_LIMIT = 8.5  # standard errors, over every lag at once


def bernstein(variance: float, largest: float) -> float:
    """How far a sum of independent terms may lie from its mean, by Bernstein's inequality."""
    return math.sqrt(2 * variance * _LOG_ODDS) + 2 * largest * _LOG_ODDS / 3


def _within(low: Tensor, high: Tensor) -> Tensor:
    """A point of each interval, chosen at random so that lumpy distributions come out uniform."""
    shares = torch.rand(low.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return low + (high - low) * shares.to(low.device)


def _uniform(low: Tensor, high: Tensor, resolution: float = 0.0) -> Mismatch | None:
    """Judge draws whose probability levels are known to lie between `low` and `high`."""
    count = low.numel()
    for level in _QUANTILES:
        slack = bernstein(count * level * (1 - level), 1)
        least, most = int((high < level).sum()), int((low <= level).sum())
        if max(least - count * level, count * level - most) > slack + count * resolution:
            seen = (least + most) / (2 * count)
            return Mismatch(f"{seen:.2%} of {count:,} draws fall below the {level:.2%} quantile")
    if count < 4096:
        return None
    levels = _within(low, high).flatten()
    spectrum = torch.fft.rfft(levels - levels.mean(), 2 * count)
    covariance = torch.fft.irfft(spectrum.abs().square())[:count]
    correlation, lag = (covariance[1:] / covariance[0]).abs().max(0)
    if float(correlation) * math.sqrt(count) > _CORRELATION_LIMIT:
        return Mismatch(f"draws {int(lag) + 1} apart are correlated by {float(correlation):.2f}")
    return None


def _continuous(distribution: Distribution) -> Property:
    def check(call: Call, got: list[Any], expected: list[Any]) -> Mismatch | None:
        draws, wide = widen(got[0]), call.map(widen)
        if draws.is_complex():
            draws, mean = torch.view_as_real(draws), wide.get("mean", 0.0)
            if distribution is _normal:  # each part has half the variance
                draws = (draws - mean) * math.sqrt(2) + mean
        step = ulp(draws, got[0].dtype)
        low, high = distribution(wide, draws - step), distribution(wide, draws + step)
        # A draw comes from a uniform number with no more bits than its type has.
        return _possible(wide, draws, expected[0]) or _uniform(
            low, high, 2 * roundoff(got[0].dtype)
        )

    return check


def _possible(call: Call, draws: Tensor, sample: Tensor) -> Mismatch | None:
    least = call.get("from", 0 if sample.numel() and _positive(call) else -math.inf)
    most = call.get("to", 1 if "rand." in str(call.op) or "rand_like" in str(call.op) else math.inf)
    ends = widen(torch.tensor([least, most], dtype=torch.float64).to(sample.dtype.to_real()))
    outside = ~((draws >= min(least, ends[0])) & (draws <= max(most, ends[1])))
    return Mismatch(f"a draw is NaN or outside [{least}, {most}]") if bool(outside.any()) else None


def _positive(call: Call) -> bool:
    return any(name in str(call.op) for name in ("exponential", "log_normal", "rand.", "rand_like"))


def _discrete(distribution: Distribution) -> Property:
    def check(call: Call, got: list[Any], expected: list[Any]) -> Mismatch | None:
        draws, wide = got[0].double(), call.map(widen)
        low, high = distribution(wide, draws - 1), distribution(wide, draws)
        # Far in a tail both levels round to 1, and the draw is merely unlikely.
        impossible = (draws != draws.floor()) | ~((high > low) | (low > 1 - 1e-12) & (draws > 1))
        impossible |= distribution(wide, draws - 2) == 1
        levels = _within(low, high)
        resolution = max((roundoff(t.dtype) for t in call.tensors() if is_inexact(t)), default=0.0)
        wrong = wherever(impossible, "a draw is impossible", got[0], expected[0])
        return wrong or _uniform(levels, levels, 2 * resolution)

    return check


def _normal(call: Call, x: Tensor) -> Any:
    scores = (x - call.get("mean", 0.0)) / call.get("std", 1.0)
    return torch.special.ndtr(scores.nan_to_num(0))


def _flat(call: Call, x: Tensor) -> Any:
    low, high = call.get("from", 0.0), call.get("to", 1.0)
    return ((x - low) / (high - low)).nan_to_num(0).clamp(0, 1)


def _bernoulli(call: Call, x: Tensor) -> Any:
    return (x >= 0) * (1 - (x < 1).double() * call.get("p", call["self"]))


def _integers(call: Call, x: Tensor) -> Any:
    low = call.get("low", 0)
    return ((x - low + 1) / (call["high"] - low)).clamp(0, 1)


def _poisson(call: Call, x: Tensor) -> Any:
    return torch.special.gammaincc(x.clamp(min=0) + 1, call["self"]) * (x >= 0)


def _categorical(call: Call, x: Tensor) -> Any:
    totals = torch.nn.functional.pad(call["self"].cumsum(-1), (1, 0))
    return (totals / totals[..., -1:]).gather(-1, (x.long() + 1).clamp(0, totals.shape[-1] - 1))


def _distinct(indices: Tensor) -> Mismatch | None:
    repeated = indices.sort(-1).values.diff(dim=-1) == 0
    return Mismatch("a value is drawn twice") if bool(repeated.any()) else None


def _multinomial(call: Call, got: list[Any], expected: list[Any]) -> Finding:
    draws, check = got[0], _discrete(_categorical)
    if wrong := exactly(draws, draws.clamp(0, call["self"].shape[-1] - 1)):
        return wrong
    if call["replacement"]:
        return check(call, got, expected)
    return _distinct(draws) or check(call, [draws[..., :1]], [expected[0][..., :1]])


def _permutation(call: Call, got: list[Any], expected: list[Any]) -> Mismatch | None:
    count, draws = call["n"], got[0].double()
    wrong = exactly(got[0].sort().values, expected[0].sort().values)
    return wrong or _uniform(draws[: count // 2] / count, (draws[: count // 2] + 1) / count)


def _scaled(got: Tensor, truth: Tensor) -> Mismatch | None:
    # The scale may be rounded to the type, or divided by, before the product is rounded.
    return compare(got, Budget(truth, limit=2.5 * ulp(truth, got.dtype)))


def _dropout(call: Call, got: list[Any], expected: list[Any]) -> Finding:
    kept = 1 - call["p"] if call.get("train", True) else 1.0
    mask = Call(torch.ops.aten.bernoulli.p, (call["input"], kept))
    truth = widen(call["input"]) * widen(got[1]) * (1 / kept if kept else 0)
    return _discrete(_bernoulli)(mask, got[1:], expected[1:]) or _scaled(got[0], truth)


def _rrelu(call: Call, got: list[Any], expected: list[Any]) -> Finding:
    x, lower, upper = widen(call["self"]), call["lower"], call["upper"]
    if not call["training"]:
        return _scaled(got[0], torch.where(x > 0, x, x * (lower + upper) / 2))
    slopes = got[-1][x < 0]
    flat = Call(torch.ops.aten.uniform.default, (slopes, lower, upper))
    wrong = _continuous(_flat)(flat, [slopes], [slopes])
    return wrong or _scaled(got[0], torch.where(x > 0, x, x * widen(got[-1])))


def _random(families: str, law: str, check: Property) -> None:
    register(families, Rule(Kind.RANDOM, f"Draws are independent and {law}.", check=check))


_random("uniform rand rand_like", "uniform", _continuous(_flat))
_random("normal normal_functional randn randn_like", "normal", _continuous(_normal))
_random("log_normal", "log-normal", _continuous(lambda c, x: _normal(c, x.clamp(min=0).log())))
_random(
    "exponential",
    "exponential",
    _continuous(lambda c, x: -torch.expm1(-c["lambd"] * x.clamp(min=0))),
)
_random(
    "cauchy",
    "Cauchy",
    _continuous(lambda c, x: 0.5 + torch.atan((x - c["median"]) / c["sigma"]) / math.pi),
)
_random("bernoulli", "Bernoulli", _discrete(_bernoulli))
_random("geometric", "geometric", _discrete(lambda c, x: 1 - (1 - c["p"]) ** x.clamp(min=0)))
_random("randint randint_like", "uniform integers", _discrete(_integers))
_random("poisson", "Poisson", _discrete(_poisson))
_random("multinomial", "follow the weights; without replacement, distinct", _multinomial)
_random("randperm", "form a permutation", _permutation)
_random("native_dropout", "the kept values are scaled by 1 / (1 - p)", _dropout)
_random("rrelu_with_noise", "the slopes uniform, and applied to negative values", _rrelu)


def _like_pytorch(call: Call, got: list[Any], expected: list[Any]) -> Mismatch | None:
    mine, theirs = (side[0].double().flatten().sort().values for side in (got, expected))
    if not len(mine):
        return None
    step = 2 * ulp(mine, got[0].dtype) if got[0].is_floating_point() else 0
    ranks = torch.arange(len(mine), device=mine.device)
    below = torch.searchsorted(theirs, mine - step) - ranks
    above = ranks + 1 - torch.searchsorted(theirs, mine + step, right=True)
    distance = float(torch.maximum(below, above).max()) / len(mine)
    if distance > math.sqrt(_LOG_ODDS / len(mine)):  # the two-sample DKW inequality
        return Mismatch(f"the distribution differs from PyTorch's by {distance:.1%}")
    return None


LIKE_PYTORCH = Rule(
    Kind.GENERIC,
    "A random operator with no law in the table: its draws are compared with PyTorch's.",
    check=_like_pytorch,
)
