"""The one rule for excusing: an output may be about as far out as the reference's own is."""

import math
import re

import torch
from torch import Tensor

from kerneljudge.numerics.compare import (
    Budget,
    Measure,
    errors,
    measure,
    measure_errors,
    truncated,
)
from kerneljudge.numerics.formats import widen
from kerneljudge.numerics.tensors import is_inexact

_AS_GOOD = 2  # an error up to this many times the reference's is about the same
# A truth this far below the reference's own result is 0, but for float64's rounding.
_ROUNDING_OF_TRUTH = 2.0**-16
_NUMBER = re.compile(r"\d[\d,]*\.?\d*|\bnan\b|\binf\b")


def excuse(got: Tensor, own: Tensor, budget: Budget) -> tuple[Measure, str] | None:
    """For a result that misses its budget: what is left of its error, and why the rest is let go.

    `own` is the reference's result. Needing over half of a noise budget counts against it, since
    a kernel just as accurate could then fail by chance.
    """
    if measure(own, budget).margin <= (1 if budget.spread is None else 1 / _AS_GOOD):
        return None
    own_errors = errors(own, budget)
    if budget.spread is None:  # a hard limit is there to be used up
        own_errors = own_errors.masked_fill(own_errors <= 1, 0)
    # Where the reference has a NaN or an overflow of its own, its error has no size.
    lost = own_errors.isinf() | (widen(own).isinf() & (own_errors > 1))
    mine, theirs = errors(got, budget).masked_fill(lost, 0), own_errors.masked_fill(lost, 0)
    found = measure_errors(_beyond(mine, theirs), got, budget)
    if found.mismatch:
        return None
    is_exact = budget.spread is None and budget.limit is None
    if not is_exact and truncated(got, budget):
        return (found, "the reference itself truncates") if truncated(own, budget) else None
    reasons = []
    if bool(lost.any()):
        count = f"{int(lost.sum()):,} of {lost.numel():,} elements"
        reasons.append(f"the reference itself has no usable value in {count}, which are not judged")
    margin, own_margin = (measure_errors(each, got, budget).margin for each in (mine, theirs))
    if margin > 1:
        reasons.append(
            f"the reference itself uses {own_margin:,.1f} times the limit, "
            f"and this result {margin:,.1f}"
        )
        margin = min(1.0, margin / max(1.0, _AS_GOOD * own_margin))
    return Measure(margin), "; ".join(reasons)


def is_blind(got: Tensor, own: Tensor, budget: Budget, excused: bool) -> bool:
    """For a result that passed: whether that says nothing, since zeros would have passed too.

    It does say something if the result is the reference's own, or if zeros are the right answer.
    """
    if not is_inexact(own) or not own.numel() or _agree(got, own):
        return False
    zeros = torch.zeros_like(got)
    if measure(zeros, budget).mismatch and not (excused and excuse(zeros, own, budget)):
        return False
    size, true_size = _size(widen(own)), _size(budget.truth)
    is_zero = true_size <= _ROUNDING_OF_TRUTH * size or not bool(widen(own).any())
    return not is_zero or not bool(widen(own).isfinite().all())


def _agree(got: Tensor, own: Tensor) -> bool:
    """To half of their type's bits, beside the size of the whole."""
    mine, theirs = widen(got), widen(own)
    allowed = math.sqrt(torch.finfo(own.dtype).eps) * _size(theirs)
    return torch.allclose(mine, theirs.to(mine.dtype), rtol=0, atol=allowed, equal_nan=True)


def _size(values: Tensor) -> float:
    return float(values.abs().nan_to_num(0, 0).mean())


def _beyond(ratio: Tensor, own: Tensor) -> Tensor:
    """Zero the errors that the reference matches, largest against largest.

    Comparing by rank lets the same errors fall on other elements, while a few bad elements of
    the reference excuse only a few.
    """
    mine, order = ratio.flatten().sort(descending=True)
    theirs = own.flatten().sort(descending=True).values
    ranks = torch.arange(len(mine), device=mine.device)
    left = mine.masked_fill(mine <= _AS_GOOD * theirs[ranks // _AS_GOOD], 0)
    return torch.empty_like(left).scatter_(0, order, left).view(ratio.shape)


def excuse_property(found: Measure, own: Measure) -> str | None:
    """A result that is judged by a property may miss the one that the reference misses."""
    if found.mismatch is None or own.mismatch is None or found.margin > _AS_GOOD * own.margin:
        return None
    if _NUMBER.sub("", own.mismatch.message) != _NUMBER.sub("", found.mismatch.message):
        return None
    return f"the reference itself fails the same test: {own.mismatch.message}"
