"""What backward-stable rules share: a result that is exact for slightly different arguments.

The arguments are perturbed, so the budget follows the condition of each problem.
"""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from kerneljudge.numerics.calls import Call
from kerneljudge.numerics.formats import ROUNDING, Arithmetic
from kerneljudge.numerics.rules.base import ErrorOf, Kind, Rule
from kerneljudge.numerics.tensors import is_inexact, leaves

Backward = Callable[[Call, Arithmetic], dict[str, Tensor]]


def relative_shifts(*names: str) -> Backward:
    """Two roundings of each named argument, or of every floating one."""

    def backward(call: Call, arithmetic: Arithmetic) -> dict[str, Tensor]:
        chosen = {name: call.get(name) for name in names or call.named}
        return {k: v.abs() * (2 * arithmetic.u) for k, v in chosen.items() if is_inexact(v)}

    return backward


def each_output(noise: Callable[[Call, Tensor, Arithmetic], Tensor]) -> ErrorOf:
    def every(call: Call, truth: Any, arithmetic: Arithmetic) -> list[Tensor | None]:
        return [noise(call, out, arithmetic) if is_inexact(out) else None for out in leaves(truth)]

    return every


def _longest(call: Call) -> int:
    return max((size for tensor in call.tensors() for size in tensor.shape), default=1)


def normwise(tensor: Tensor, dims: list[int], steps: int, arithmetic: Arithmetic) -> Tensor:
    """The noise of a sum of `steps` terms that are as large as the tensor's typical element."""
    squares = tensor.abs().nan_to_num(0, 0).square()
    typical = squares.mean(dims, keepdim=True) if dims else squares
    return (squares + typical).sqrt() * (ROUNDING * arithmetic.u * math.sqrt(2 * (steps + 2)))


def _generic(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Tensor:
    return normwise(truth, list(range(truth.dim())), _longest(call), arithmetic)


GENERIC = Rule(
    Kind.GENERIC,
    "Arguments two roundings away, and the noise of a sum as long as the longest dimension, "
    "relative to the result's RMS. Results that rest on this are labelled `generic`.",
    noise=each_output(_generic),
    backward=relative_shifts(),
)
