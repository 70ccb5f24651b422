"""The CTC loss, which sums over paths in the logarithmic domain."""

import math
from typing import Any

from kerneljudge.numerics.calls import Call
from kerneljudge.numerics.formats import ROUNDING, Arithmetic
from kerneljudge.numerics.rules.base import Kind, Rule, outputs, register


def _ctc(call: Call, truth: Any, arithmetic: Arithmetic) -> Any:
    steps = ROUNDING * arithmetic.u * math.sqrt(3 * (len(call["log_probs"]) + 2))
    if "grad" not in call.named:
        return [(truth[0].abs() + 1) * steps, None]
    loss = call["neg_log_likelihood"].abs().nan_to_num(0, 0).view(1, -1, 1)
    shares = truth.abs() + call["log_probs"].exp() * call["grad"].abs().view(1, -1, 1)
    return shares * (loss + 1) * (2 * steps)


register(
    "_ctc_loss _ctc_loss_backward",
    Rule(
        Kind.SUM,
        "Each time step rounds log-probabilities the size of the loss, and the gradient "
        "exponentiates them. The lattice is private to a backend.",
        noise=_ctc,
        scratch=outputs(1),
    ),
)
