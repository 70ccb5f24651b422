"""The checks that other harnesses make, so that their answer can be shown beside ours.

They compare with the reference's own result, at a fixed tolerance. None decides a verdict.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kerneljudge.core.records import OwnFault
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.numerics.results import aligned

_CHUNK = 1 << 20  # elements compared at once
_LEAST_DIVISOR = 1e-8


@dataclass(frozen=True)
class Comparison:
    fault: OwnFault | None = None
    absolute_error: float | None = None  # the largest; None unless it is finite
    relative_error: float | None = None


@dataclass(frozen=True)
class OwnRule:
    harness: str
    text: str  # "allclose at 1e-2"
    compare: Callable[[Expectation, Outcome], Comparison]
    itemised: bool = False  # each case's result is stored


@dataclass(frozen=True)
class Closeness:
    """A rule of the usual kind: so many of the elements within `atol` and `rtol`."""

    atol: float
    rtol: float
    adds: bool = True  # as `allclose` does; otherwise either tolerance suffices
    share: float = 1.0  # of each result's elements
    cap: float = math.inf  # on any one error
    matching: tuple[str, ...] = ("inf", "-inf")  # the values that are right where they are due
    only_finite: bool = False  # any other that is not finite fails, whatever the share
    same_dtype: bool = False
    refuses_zeros: bool = False  # all zeros fail, however small the values that are due

    def __call__(self, expectation: Expectation, outcome: Outcome) -> Comparison:
        return self.compare(results_of(expectation, outcome), expectation.own_results)

    def compare(self, got: Sequence[Any], due: Sequence[Any]) -> Comparison:
        if len(got) != len(due):
            return Comparison(OwnFault.SHAPE)
        found = [self._one(*pair) for pair in zip(got, due, strict=True)]
        return Comparison(
            next((one.fault for one in found if one.fault), None),
            _largest([one.absolute_error for one in found]),
            _largest([one.relative_error for one in found]),
        )

    def _one(self, got: Any, due: Any) -> Comparison:
        if not all(isinstance(value, Tensor | int | float | complex) for value in (got, due)):
            same = type(got) is type(due) and got == due
            return Comparison(None, 0.0, 0.0) if same else Comparison(OwnFault.VALUES)
        got, due = _as_tensor(got), _as_tensor(due)
        if got.shape != due.shape:
            return Comparison(OwnFault.SHAPE)
        if self.same_dtype and got.dtype != due.dtype:
            return Comparison(OwnFault.DTYPE)
        if not due.numel():
            return Comparison(None, 0.0, 0.0)
        wide = torch.complex128 if got.is_complex() or due.is_complex() else torch.float64
        missed, absolute, relative = 0, [], []
        for pair in zip(got.reshape(-1).split(_CHUNK), due.reshape(-1).split(_CHUNK), strict=True):
            mine, theirs = (part.cpu().to(wide) for part in pair)
            matched, size = self._matched(mine, theirs), theirs.abs().nan_to_num(0, 0)
            error = (mine - theirs).abs().masked_fill(matched, 0)
            scaled = self.rtol * size
            allowed = scaled + self.atol if self.adds else scaled.clamp(min=self.atol)
            missed += len(error) - int((error <= allowed).sum())
            absolute.append(float(error.max()))
            relative.append(float((error / size.clamp(min=_LEAST_DIVISOR)).max()))
        worst = _largest(absolute)
        fails = (due.numel() - missed) / due.numel() < self.share
        fails = fails or (self.only_finite if worst is None else worst > self.cap)
        if self.refuses_zeros and not fails:
            fails = bool(due.float().any()) and not bool(got.float().any())
        return Comparison(OwnFault.VALUES if fails else None, worst, _largest(relative))

    def _matched(self, got: Tensor, due: Tensor) -> Tensor:
        matched = torch.zeros_like(got, dtype=torch.bool)
        if not bool(due.isfinite().all()):
            for value in map(float, self.matching):
                if math.isnan(value):
                    matched |= got.isnan() & due.isnan()
                else:
                    matched |= (got == value) & (due == value)
        return matched


def results_of(expectation: Expectation, outcome: Outcome) -> list[Any]:
    """In the order of the reference's."""
    named = expectation.reference.result
    if isinstance(named, dict):
        return list(aligned(outcome.result, list(named)).values())
    return outcome.results


def _as_tensor(value: Tensor | complex) -> Tensor:
    if isinstance(value, Tensor):
        return value.detach().to_dense()
    return torch.tensor(complex(value), dtype=torch.complex128)


def _largest(errors: Sequence[float | None]) -> float | None:
    finite = [error for error in errors if error is not None and math.isfinite(error)]
    return max(finite, default=0.0) if len(finite) == len(errors) else None
