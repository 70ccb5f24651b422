"""The verdict on one tensor: its error against its budget."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from kerneljudge.numerics.formats import ulp, widen
from kerneljudge.numerics.tensors import is_inexact, same_values

WORST_LIMIT = 16.0
RMS_LIMIT = 3.0


@dataclass(frozen=True)
class Budget:
    """The true values, and the error allowed: none at all if `limit` and `spread` are None."""

    truth: Tensor
    limit: Tensor | None = None  # a hard bound on each element's error
    spread: Tensor | None = None  # the standard deviation of honest rounding noise


@dataclass(frozen=True)
class Mismatch:
    message: str
    output: str | None = None
    element: tuple[int, ...] | None = None
    got: str | None = None
    due: str | None = None
    error_ulps: float | None = None
    allowed_ulps: float | None = None
    allclose_accepts: bool | None = None

    def __str__(self) -> str:
        text = f"{self.output}: {self.message}" if self.output else self.message
        if self.element is not None:
            text += f"; at {list(self.element)} got {self.got}, due {self.due}"
        if self.error_ulps is not None and self.allowed_ulps is not None:
            text += f" ({self.error_ulps:,.1f} ULPs off, {self.allowed_ulps:,.1f} allowed)"
        return text


def rms_limit(count: int) -> float:
    """Few elements cannot average out a large draw, so the limit loosens: 8 for one element."""
    return RMS_LIMIT + 5 / math.sqrt(count)


def compare(got: Tensor, budget: Budget) -> Mismatch | None:
    """Judge values whose shape is already known to be right."""
    if got.numel() == 0:
        return None
    if budget.spread is not None:
        return _within_noise(got, budget.truth, budget.spread)
    if budget.limit is not None:
        return _within_limit(got, budget.truth, budget.limit)
    return exactly(got, budget.truth)


def exactly(got: Tensor, due: Tensor) -> Mismatch | None:
    if got.dtype == torch.complex32:  # it has no comparisons
        got, due = widen(got), widen(due)
    if got.itemsize > 1 and torch.equal(got, due):
        return None
    return wherever(~same_values(got, due), "must be exact", got, due)


def wherever(wrong: Tensor, message: str, got: Tensor, due: Tensor) -> Mismatch | None:
    """The first wrong element, if there is one."""
    count = int(wrong.sum())
    if count == 0:
        return None
    message = f"{message}; {count:,} of {got.numel():,} elements differ"
    return _at(wrong.to(torch.uint8), message, got, due, torch.zeros((), device=got.device))


def excess(got: Tensor, truth: Tensor, allowance: Tensor) -> Tensor:
    """Each element's error as a multiple of its allowance; infinite for a misplaced NaN."""
    wide: Tensor = widen(got).to(truth.dtype)
    ratio = (wide - truth).abs() / allowance
    if bool(ratio.sum().isfinite()):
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


def _within_limit(got: Tensor, truth: Tensor, limit: Tensor) -> Mismatch | None:
    ratio = excess(got, truth, limit)
    if float(ratio.max()) <= 1:
        return _truncated(got, truth)
    message = f"{int((ratio > 1).sum()):,} of {got.numel():,} elements are past the ULP limit"
    return _at(ratio, message, got, truth, limit)


def _within_noise(got: Tensor, truth: Tensor, spread: Tensor) -> Mismatch | None:
    ratio = excess(got, truth, spread)
    if float(ratio.max()) > WORST_LIMIT:
        count = int((ratio > WORST_LIMIT).sum())
        message = f"{count:,} of {got.numel():,} elements are past their error budget"
        return _at(ratio, message, got, truth, spread * WORST_LIMIT)
    # Masked and padded elements are exact in any kernel, and must not dilute the rest.
    count = max(1, int(((truth != 0) | (ratio != 0)).sum()))
    rms, limit = float(torch.linalg.vector_norm(ratio)) / math.sqrt(count), rms_limit(count)
    if rms > limit:
        message = f"the RMS error is {rms:.1f} budgets (limit {limit:.1f}): a lower precision?"
        return _at(ratio, message, got, truth, spread * limit)
    return _truncated(got, truth)


def _truncated(got: Tensor, truth: Tensor) -> Mismatch | None:
    """Catch a narrow result that was cut, not rounded: under 1 ULP off, but always short."""
    if not got.is_floating_point() or got.itemsize > 2 or got.numel() < 256:
        return None
    spacing = ulp(truth, got.dtype)
    short = ((truth.abs() - widen(got).abs()) / spacing).nan_to_num(0.0, 0.0, 0.0)
    far = short > 0.6
    # Rounding errs upwards as often as downwards. Repeated values would prove nothing.
    if 50 * int((short < -0.1).sum()) >= int(far.sum()) or float(short.max()) > 1.1:
        return None
    if truth[far][:4096].unique().numel() < 64:
        return None
    return _at(short, "results are truncated, not rounded to nearest", got, truth, spacing / 2)


def _at(score: Tensor, message: str, got: Tensor, due: Tensor, allowed: Tensor) -> Mismatch:
    """Describe the element with the highest score."""
    flat = int(score.flatten().argmax())
    element = tuple(flat // math.prod(got.shape[d + 1 :]) % n for d, n in enumerate(got.shape))
    came, truth = widen(got[element]), widen(due[element])
    error = allowance = None
    if is_inexact(got) and bool(came.isfinite()) and bool(truth.isfinite()):
        spacing = float(ulp(truth, got.dtype))
        error = float((came - truth).abs()) / spacing
        allowance = float(allowed.expand(got.shape)[element]) / spacing
    return Mismatch(message, None, element, _show(came), _show(truth), error, allowance)


def _show(value: Tensor) -> str:
    return f"{value.item():.10g}" if is_inexact(value) else str(value.item())
