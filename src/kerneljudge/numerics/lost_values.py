"""A NaN or an infinity that even the truth has only through rounding or overflow.

`log(1 - sigmoid(40))` and `log(1 + exp(800))` are finite, but not in float64. A probing run finds
such elements: there noise, or a power that stops short of overflow, leads to a finite value. The
reference then has no usable value in them, and is excused as it is for its own overflows.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.compare import Budget
from kerneljudge.numerics.samples import Sample

_POWERS = frozenset(("exp", "exp2", "expm1", "sinh", "cosh"))
_SHORT_OF_OVERFLOW = 2.0**500  # and still so when it is squared


def probed(call: Call, lanes: Sequence[Tensor], from_exact: bool) -> Sequence[Tensor]:
    """The lanes of one step in a probing run. `from_exact`: no argument was rounded."""
    truth, *noisy = lanes
    if not truth.is_floating_point():
        return lanes
    if family(call.op) in _POWERS:
        overflows = truth.isinf() & call["self"].isfinite()
        huge = truth.sign() * _SHORT_OF_OVERFLOW
        return [truth, *(torch.where(overflows, huge, lane) for lane in noisy)]
    if from_exact:  # then a zero or a pole is the function's own
        is_own = (truth == 0) | ~truth.isfinite()
        return [truth, *(torch.where(is_own, truth, lane) for lane in noisy)]
    # Where noise outweighs the value, only one sign of it may lead back into a function's domain.
    is_lost = (noisy[0] - truth).abs() > truth.abs()
    return [truth, noisy[0], torch.where(is_lost, -noisy[0], noisy[1]), *noisy[2:]]


def with_found_values(budget: Budget | None, probe: Sample | None) -> Budget | None:
    """With a probe's finite values in place of the truth's lost ones, and no room around them."""
    if not budget or budget.spread is None or not probe:
        return budget
    truth = budget.truth
    for lane in probe.lanes[1:]:
        if lane.shape == truth.shape:
            is_found = ~truth.isfinite() & lane.to(probe.dtype).to(lane.dtype).isfinite()
            truth = torch.where(is_found, lane, truth)
    found = truth.isfinite() & ~budget.truth.isfinite()
    return replace(budget, truth=truth, spread=budget.spread.masked_fill(found, 0))
