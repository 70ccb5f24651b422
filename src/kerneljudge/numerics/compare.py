"""The verdict on one tensor: its error against its budget."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from kerneljudge.numerics.formats import in_ulps, ulp, widen
from kerneljudge.numerics.mismatch import Mismatch as Mismatch
from kerneljudge.numerics.tensors import is_inexact, same_values

WORST_LIMIT = 16.0
RMS_LIMIT = 3.0


@dataclass(frozen=True)
class Total:
    """The sum of the elements that close choices move, which shows if they all follow from one."""

    among: Tensor
    due: float
    allowed: float

    def check(self, got: Tensor) -> Mismatch | None:
        found = float(got[self.among].double().sum())
        if math.isfinite(self.due) and abs(found - self.due) > self.allowed:
            return Mismatch(
                "it takes both sides of a tie, or neither: the elements that ties decide "
                f"add up to {found:.6g}, due {self.due:.6g}"
            )
        return None


@dataclass(frozen=True)
class Budget:
    """The true values, and the error allowed: none at all if `limit` and `spread` are None."""

    truth: Tensor
    limit: Tensor | None = None  # a hard bound on each element's error
    spread: Tensor | None = None  # the standard deviation of honest rounding noise
    alternative: Tensor | None = None  # the truth if a close decision goes the other way
    also_right: Callable[[Tensor], Tensor] | None = None  # which elements may miss an exact truth
    computed: Tensor | None = None  # the elements that arithmetic went into, if not all
    total: Total | None = None
    loose: int = 0  # how many elements several close decisions leave all but open
    doubt: float = 1.0  # by what factor a later stage of sampling might yet widen it
    follows_slack: bool = False  # it is all float32 noise, and so grows as slack does


@dataclass(frozen=True)
class Measure:
    margin: float  # the share of the limit that was used
    mismatch: Mismatch | None = None
    ulps: float | None = None  # the error of the element that used the most of it


Finding = Measure | Mismatch | None  # of a test of a property; only some have a size


def as_measure(found: Finding) -> Measure:
    if isinstance(found, Measure):
        return found
    return Measure(math.inf, found) if found else Measure(0.0)


def rms_limit(count: int) -> float:
    """Few elements cannot average out a large draw, so the limit loosens: 8 for one element."""
    return RMS_LIMIT + 5 / math.sqrt(count)


def compare(got: Tensor, budget: Budget) -> Mismatch | None:
    """Judge values whose shape is already known to be right."""
    return measure(got, budget).mismatch


def measure(got: Tensor, budget: Budget) -> Measure:
    is_exact = budget.spread is None and budget.limit is None
    if got.numel() == 0 or (is_exact and _identical(got, budget.truth)):
        return Measure(0.0, ulps=0.0 if is_inexact(got) else None)
    ratio = errors(got, budget)
    found = measure_errors(ratio, got, budget)
    if found.mismatch is None and not is_exact and (cut := truncated(got, budget)):
        return Measure(2.0, cut)  # a whole ULP, for the half that rounding takes
    if found.mismatch is None and budget.total and (torn := budget.total.check(got)):
        return Measure(math.inf, torn)
    return Measure(found.margin, found.mismatch, _ulps_at(_highest(ratio, got), got, budget))


def _ulps_at(element: tuple[int, ...], got: Tensor, budget: Budget) -> float | None:
    if not is_inexact(got):
        return None
    came = got[element].item()
    right = (one for one in (budget.truth, budget.alternative) if one is not None)
    truths = [one.expand(got.shape)[element].item() for one in right]
    ulps = min(in_ulps(came, truth, got.dtype) for truth in truths)
    return ulps if math.isfinite(ulps) else None


def _highest(score: Tensor, got: Tensor) -> tuple[int, ...]:
    flat = int(score.argmax())
    return tuple(flat // math.prod(got.shape[d + 1 :]) % n for d, n in enumerate(got.shape))


def errors(got: Tensor, budget: Budget) -> Tensor:
    """Each element's error, in spreads or in hard limits. Infinite where it had to be exact."""
    allowance = budget.limit if budget.spread is None else budget.spread
    if allowance is not None:
        return excess(got, nearest_truth(got, budget), allowance)
    right = same_values(got, budget.truth)
    if budget.also_right is not None:
        right |= budget.also_right(got)
    return torch.where(right, 0.0, math.inf)


def measure_errors(ratio: Tensor, got: Tensor, budget: Budget) -> Measure:
    if budget.spread is not None:
        return _within_noise(ratio, got, budget, budget.spread)
    worst = float(ratio.max())
    if worst <= 1:
        return Measure(worst)
    if budget.limit is not None:
        message = f"{int((ratio > 1).sum()):,} of {got.numel():,} elements are past the ULP limit"
        return Measure(worst, _at(ratio, message, got, budget.truth, budget.limit))
    demand = "must be exact" if budget.also_right is None else "must be exact but for near ties"
    return Measure(worst, wherever(ratio > 1, demand, got, budget.truth))


def exactly(got: Tensor, expected: Tensor) -> Mismatch | None:
    return compare(got, Budget(expected))


def wherever(wrong: Tensor, message: str, got: Tensor, expected: Tensor) -> Mismatch | None:
    """The first wrong element, if there is one."""
    count = int(wrong.sum())
    if count == 0:
        return None
    message = f"{message}; {count:,} of {got.numel():,} elements differ"
    return _at(wrong.to(torch.uint8), message, got, expected, torch.zeros((), device=got.device))


def excess(got: Tensor, truth: Tensor, allowance: Tensor) -> Tensor:
    """Each element's error as a multiple of its allowance; infinite for a misplaced NaN."""
    wide: Tensor = widen(got).to(truth.dtype)
    ratio = (wide - truth).abs() / allowance
    if math.isfinite(ratio.sum().item()):
        return ratio
    error = (wide - truth).abs()
    if got.is_complex():  # which part of an infinite complex number is NaN is not specified
        same = ~wide.isfinite() & ~truth.to(got.dtype).isfinite()
    else:
        same = same_values(wide, truth)
        if got.is_floating_point():
            # Infinity stands for everything that rounds past the largest finite number.
            top = torch.finfo(got.dtype).max
            overflowed = wide.isinf() & truth.isfinite()
            error = torch.where(overflowed, (top - truth * wide.sign()).clamp(min=0), error)
    # An infinite allowance: honest rounding alone can leave the function's domain here.
    fine = same | (error == 0) | (allowance.isinf() & truth.isfinite())
    return (error / allowance).nan_to_num(math.inf, math.inf).masked_fill(fine, 0.0)


def truncated(got: Tensor, budget: Budget) -> Mismatch | None:
    """Catch a narrow result that was cut, not rounded: under 1 ULP off, but always short."""
    if not got.is_floating_point() or got.itemsize > 2 or got.numel() < 256:
        return None
    truth = nearest_truth(got, budget)
    spacing = ulp(truth, got.dtype)
    short = ((truth.abs() - widen(got).abs()) / spacing).nan_to_num(0.0, 0.0, 0.0)
    far = short > 0.6
    # Rounding errs upwards as often as downwards. Repeated values would prove nothing.
    if 50 * int((short < -0.1).sum()) >= int(far.sum()) or float(short.max()) > 1.1:
        return None
    if truth[far][:4096].unique().numel() < 64:
        return None
    return _at(short, "results are truncated, not rounded to nearest", got, truth, spacing / 2)


def _identical(got: Tensor, expected: Tensor) -> bool:
    """The quick test. Float8 and complex32 have no comparisons."""
    comparable = got.itemsize > 1 and got.dtype != torch.complex32
    return comparable and got.dtype == expected.dtype and torch.equal(got, expected)


def nearest_truth(got: Tensor, budget: Budget) -> Tensor:
    if budget.alternative is None:
        return budget.truth
    wide = widen(got)
    nearer = (wide - budget.alternative).abs() < (wide - budget.truth).abs()
    return torch.where(nearer, budget.alternative, budget.truth)


def _within_noise(ratio: Tensor, got: Tensor, budget: Budget, spread: Tensor) -> Measure:
    worst = float(ratio.max()) / WORST_LIMIT
    # Masked, padded and copied elements are exact in any kernel, and must not dilute the rest.
    computed = budget.truth != 0
    if budget.computed is not None:
        computed &= budget.computed
    count = max(1, int((computed | (ratio != 0)).sum()))
    rms, limit = float(torch.linalg.vector_norm(ratio)) / math.sqrt(count), rms_limit(count)
    margin = max(worst, rms / limit)
    if margin <= 1:
        return Measure(margin)
    if worst > 1:
        past, limit = int((ratio > WORST_LIMIT).sum()), WORST_LIMIT
        message = f"{past:,} of {got.numel():,} elements are past their error budget"
    else:
        message = f"the RMS error is {rms:.1f} budgets (limit {limit:.1f})"
    return Measure(margin, _at(ratio, message, got, budget.truth, spread * limit))


def _at(score: Tensor, message: str, got: Tensor, expected: Tensor, allowed: Tensor) -> Mismatch:
    """Describe the element with the highest score."""
    element = _highest(score, got)
    came, truth = widen(got[element]), widen(expected[element])
    error = allowance = None
    if is_inexact(got) and bool(came.isfinite()) and bool(truth.isfinite()):
        spacing = float(ulp(truth, got.dtype))
        error = float((came - truth).abs()) / spacing
        allowance = float(allowed.expand(got.shape)[element]) / spacing
    return Mismatch(
        message,
        element=element,
        got=_show(came),
        due=_show(truth),
        error_ulps=error,
        allowed_ulps=allowance,
    )


def _show(value: Tensor) -> str:
    return f"{value.item():.10g}" if is_inexact(value) else str(value.item())
