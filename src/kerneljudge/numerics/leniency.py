"""What honest kernels disagree on, at inputs that were invented to look for breakage."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.compare import nearest_truth
from kerneljudge.numerics.expectation import Assessment
from kerneljudge.numerics.functions import FunctionExpectation
from kerneljudge.numerics.semantics import as_tensor
from kerneljudge.numerics.tensors import as_real, deep_copy, is_inexact, same_values, without_float8
from kerneljudge.torchapi import outside_modes

# From an output's number, the kernel's values and the reference's: the elements not held to it.
Waiver = Callable[[int, Tensor, Tensor], Tensor]

_HALF_THE_BITS = 2.0**-12
_FEW_ROUNDINGS = 2.0**-21


@dataclass
class LenientExpectation(FunctionExpectation):
    """An outcome that fails is judged again, with the true values where it is waived."""

    waivers: list[Waiver] = field(default_factory=list)

    def assess(self, outcome: Outcome, *, excusing: bool = True) -> Assessment:
        found = super().assess(outcome, excusing=excusing)
        in_values = found.mismatch.element is not None if found.mismatch else found.excuses
        if not (self.waivers and in_values):
            return found
        with outside_modes(), torch.no_grad():
            mended = self._mended(self.flat(outcome))
        return super().assess(mended, excusing=excusing)

    def _mended(self, outcome: Outcome) -> Outcome:
        args, kwargs = deep_copy((outcome.args, outcome.kwargs))
        outcome = replace(outcome, args=args, kwargs=kwargs)
        result = dict(outcome.result)
        budgets = self._latest_budgets()
        for number, (output, budget) in enumerate(zip(self.outputs, budgets, strict=True)):
            got, expected = output.of(outcome), output.of(self.reference)
            if not (output.judged and isinstance(got, Tensor) and got.numel()):
                continue
            waived = torch.zeros_like(got, dtype=torch.bool)
            for waiver in self.waivers:
                waived |= waiver(number, got, expected).to(got.device)
            right = expected
            # At a close choice it stays on the reference's side, so that all elements share one.
            if budget and budget.truth.shape == got.shape and not budget.also_right:
                right = nearest_truth(expected, budget)
            mended = torch.where(waived, right.to(got.dtype), got)
            if output.result is None:
                got.copy_(mended)
            else:
                result[list(result)[output.result]] = mended
        return replace(outcome, result=result)


def typical_size(tensor: object) -> float:
    if not isinstance(tensor, Tensor) or not is_inexact(tensor):
        return 0.0
    sizes = as_real(tensor).flatten()[:: 1 + tensor.numel() // 4096 | 1].abs()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    return float(sizes.median()) if len(sizes) else 0.0


def half_eps(inputs: Iterable[Tensor]) -> float:
    """That of the coarser half type among them, or 0."""
    halves = (t.dtype for t in inputs if t.is_floating_point() and t.itemsize == 2)
    return max((torch.finfo(dtype).eps for dtype in halves), default=0.0)


def negligible(usual_sizes: list[float], eps: float) -> Waiver:
    """An error that is small beside the output as a whole, or beside its size on the given inputs.

    A tanh made from a sigmoid keeps no relative accuracy near 0, nor `log(1 + exp(x))` far below
    it. Neither is broken. `eps` is the inputs' `half_eps`.
    """

    def waiver(number: int, got: Tensor, expected: Tensor) -> Tensor:
        if not got.is_floating_point() or got.itemsize == 8:
            return torch.tensor(False)
        usual = usual_sizes[number] if number < len(usual_sizes) else 0.0
        wide = expected.double()
        overall = float(wide.nan_to_num(0, 0, 0).square().mean().sqrt())
        allowed = max(max(_HALF_THE_BITS, eps) * overall, _FEW_ROUNDINGS * usual)
        return (got.double() - wide).abs() <= allowed

    return waiver


def indeterminate(
    with_finite: Callable[[], list[list[object]]], has_nan: bool, masks: bool, chooses: bool
) -> Waiver:
    """Around a NaN or an infinity among the inputs.

    `with_finite` gives the outputs with each of two finite values in its place. `masks`: the
    function gives an infinity a meaning. `chooses`: it sorts or quantises, which leaves a NaN's
    fate open.
    """

    def waiver(number: int, got: Tensor, expected: Tensor) -> Tensor:
        got, expected = without_float8(got), without_float8(expected)
        others = [as_tensor(outputs[number]) for outputs in with_finite()]
        others = [without_float8(other) for other in others if other.shape == got.shape]
        if len(others) < 2:
            return torch.ones_like(got, dtype=torch.bool)
        broken, undefined = ~got.isfinite(), expected.isnan()
        moved = ~same_values(*others)
        touched = moved | ~same_values(others[0], expected)
        spread = _spread(touched)
        if chooses and (has_nan or not masks or not is_inexact(got)):
            return spread
        if has_nan:
            # It must show wherever its value counts. 0 x NaN is NaN only if it is computed.
            return (spread & broken) | (undefined & ~moved)
        if not masks or bool(undefined.any()):
            return (spread & broken) | (spread & undefined.any())
        return expected.isinf() & broken

    return waiver


def _spread(touched: Tensor) -> Tensor:
    """Along every dimension that the reference mixes. A blocked or transformed algorithm takes
    a NaN further along those, but never into another row of the batch."""
    spread = touched
    for dim in range(touched.dim()):
        slices = touched.movedim(dim, 0).reshape(touched.shape[dim], -1).any(1)
        if int(slices.sum()) > 1:
            spread = spread.any(dim, keepdim=True)
    return spread.expand(touched.shape)
