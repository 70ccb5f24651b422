"""The gradient of a recurrence's log decay, which kernels get from terms that cancel.

They never hold every state. Since a decay scales all that came before it, its gradient is also
the sum of q·dq - k·dk over the later steps. That sum errs by the size of its terms, even where
the gradient is 0, as at the first step or under a strong decay.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from torch import Tensor

from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.expectation import Budgets
from kerneljudge.torchapi import backward_step

_TERM_SHARE = 0.5  # of a typical element's noise; the RMS limit leaves room for the rest


def starts_gate(call: Call) -> bool:
    """Whether it takes a gradient back through an exponential, as `gradient * power`."""
    return family(call.op) == "mul" and backward_step() in ("ExpBackward0", "Exp2Backward0")


def undecayed(lanes: Sequence[Tensor], gradient: Sequence[Tensor]) -> list[Tensor]:
    """That step's lanes, with the incoming gradient's noise as if the decay were 1."""
    pairs = zip(lanes[1:], gradient[1:], strict=True)
    return [lanes[0], *(lane + (noisy - gradient[0]).nan_to_num(0, 0, 0) for lane, noisy in pairs)]


def with_gate_floors(budgets: Budgets, gates: Collection[int], steps: int) -> Budgets:
    """Give each element of the outputs at `gates` the noise of a sum of `steps` typical ones."""
    typical = {p: _typical(b.spread) for p, b in enumerate(budgets) if b and b.spread is not None}
    growth = max(1.0, _TERM_SHARE * math.sqrt(steps))
    floored = list(budgets)
    for position in gates:
        if (budget := budgets[position]) and budget.spread is not None:
            # After one step alone it is all zeros, and only other outputs show the terms' size.
            noise = typical[position] if bool(budget.truth.any()) else max(typical.values())
            floored[position] = replace(budget, spread=budget.spread.clamp(min=noise * growth))
    return floored


def _typical(spread: Tensor) -> float:
    return float(spread.nan_to_num(0, 0).norm()) / math.sqrt(max(1, spread.numel()))
