"""A coarse budget for a huge problem whose rows are not independent, such as a loss or a norm.

Its truth is a plain run in float64, which takes a small part of the memory that following it
does. Each result gets the noise of one sum over the whole of the largest input.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from kerneljudge.core.case import Function
from kerneljudge.errors import InputError
from kerneljudge.formats.kernelbench.slices import Expect, Inputs, Slices
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.compare import Budget, measure
from kerneljudge.numerics.expectation import Assessment, combined
from kerneljudge.numerics.formats import ROUNDING, Tolerance, roundoff, widen
from kerneljudge.numerics.functions import ESTIMATED, FunctionExpectation
from kerneljudge.numerics.nested import leaves
from kerneljudge.numerics.results import named_leaves
from kerneljudge.numerics.tensors import map_tensors, pieces, tensors

_SAMPLED_ELEMENTS = 1 << 20
# A reference that uses more of the budget is ill-conditioned, and a right kernel might exceed it.
_OWN_MARGIN = 0.1
_MOST_IF_EXTREME = 0.01  # the slack of extreme cases, times so long a sum's noise, admits anything
_UNFIT = (
    "it is too large for a derived budget, and too ill-conditioned for a coarse one. "
    "Resize it with --shrink or --set NAME=VALUE."
)


def first_rows(inputs: Inputs, least_count: float, expect: Expect) -> Slices | None:
    """A cut on which the reference runs, and gives one float32 result without close decisions.

    Memory demands `least_count` slices.
    """
    given = {p: t for p, t in enumerate(leaves(inputs)) if isinstance(t, Tensor) and t.dim()}
    if not given:
        return None
    largest = max(given.values(), key=Tensor.numel)
    rows = len(largest)
    if least_count > rows:
        return None
    step = max(1, int(rows / max(least_count, largest.numel() / _SAMPLED_ELEMENTS)))
    long = tuple(position for position, tensor in given.items() if len(tensor) == rows)
    alike = tuple(position for position in long if given[position].shape == largest.shape)
    for positions in dict.fromkeys((long, alike)):
        cut = Slices(positions, rows, step)
        if (part := expect(cut.inputs(inputs, 0))) and _has_plain_budget(part):
            return cut
    return None


def assess_coarsely(
    in_float64: Function, own: Outcome, whole: Outcome, tolerance: Tolerance, excusing: bool
) -> Assessment:
    """`own` is the reference's outcome, with the inputs as they were given."""
    terms = max(tensor.numel() for tensor in own.arrays)
    of_sum = ROUNDING * roundoff(torch.float32) * math.sqrt(2 * (terms + 2))
    share = max(of_sum * tolerance.slack, min(of_sum * tolerance.noise_factor, _MOST_IF_EXTREME))
    args, kwargs = map_tensors(widen, (own.args, own.kwargs))
    truth = tensors(named_leaves(in_float64(*args, **kwargs)))[0]
    del args, kwargs
    found = _assess(whole.results[0], truth, share)
    if found.mismatch and _assess(own.results[0], truth, share).margin > _OWN_MARGIN:
        raise InputError(_UNFIT)
    note = f"Too large for a derived budget: its noise is put at {of_sum:.0e} of its size."
    return replace(found, labels=(ESTIMATED,), notes=(note,))


def _has_plain_budget(part: FunctionExpectation) -> bool:
    dtypes = [getattr(result, "dtype", None) for result in part.reference.results]
    if part.writable or dtypes != [torch.float32]:
        return False
    (budget,) = next(part.budgets())
    return budget is not None and budget.spread is not None and budget.alternative is None


def _assess(got: Tensor, truth: Tensor, share: float) -> Assessment:
    mean_square, start, found = _mean_square(truth), 0, []
    for mine, due in zip(pieces(got), pieces(truth), strict=True):
        spread = share * (due.nan_to_num(0, 0, 0).square() + mean_square).sqrt()
        measured = measure(mine, Budget(due, spread=spread))
        if (wrong := measured.mismatch) and wrong.element:
            element = np.unravel_index(start + wrong.element[0], got.shape)
            wrong = replace(wrong, element=tuple(map(int, element)))
        found.append(Assessment(wrong, measured.margin))
        start += len(mine)
    return combined(found)


def _mean_square(values: Tensor) -> float:
    squares = (float(part.nan_to_num(0, 0, 0).square().sum()) for part in pieces(values))
    return sum(squares) / max(1, values.numel())
