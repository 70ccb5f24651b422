"""Signed and rescaled forms of a problem's inputs.

The random draws inside `get_inputs` are changed, not its results. So whatever it builds from
them keeps its structure: a symmetric or triangular matrix, probabilities, a mask, labels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.tensors import is_inexact, leaves, map_leaves
from kerneljudge.suites.problems.problem import Problem
from kerneljudge.torchapi import DispatchMode, Operator

_UNIFORM = ("rand", "rand_like", "uniform")
_NORMAL = ("randn", "randn_like", "normal")
_SAMPLED = 1 << 16


@dataclass(frozen=True)
class Variant:
    """Takes a draw, which it may overwrite, and the middle of its distribution."""

    about: str
    change: Callable[[Tensor, Any], Tensor]


def _signed(scale: float) -> Callable[[Tensor, Any], Tensor]:
    return lambda draw, middle: draw.sub_(middle).mul_(2 * scale)


VARIANTS = {
    "signed": Variant("signed values", _signed(1)),
    "negative": Variant("negative values", lambda draw, middle: draw.abs_().neg_()),
    # Past the knees of clamps and activations, then past where exp overflows.
    "large": Variant("signed values, 8 times as large", _signed(8)),
    "huge": Variant("signed values, 128 times as large", _signed(128)),
    # Here an epsilon matters.
    "small": Variant("values 256 times as small", lambda draw, middle: draw.mul_(2**-8)),
    "scaled": Variant("values 128 times as large", lambda draw, middle: draw.mul_(128)),
}
# For problems whose domain has no negative numbers.
IF_UNSIGNED = "scaled"


class _Redrawn(DispatchMode):
    def __init__(self, variant: Variant) -> None:
        super().__init__()
        self.variant, self.draws = variant, 0

    def dispatch(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = Call(op, args, kwargs)
        draw = call.run()
        # A single number is a parameter, such as a scale for the rest.
        if family(op) not in (*_UNIFORM, *_NORMAL) or not is_inexact(draw) or draw.numel() < 2:
            return draw
        self.draws += 1
        ends = call.get("from", 0) + call.get("to", 1)
        return self.variant.change(
            draw, ends / 2 if family(op) in _UNIFORM else call.get("mean", 0)
        )


def varied_inputs(problem: Problem, seed: int, variant: Variant) -> tuple[Any, ...]:
    """As `problem.inputs(seed)`, with which it shares every label, index and mask."""
    own = problem.inputs(seed)
    kept = [None if _is_continuous(leaf) else [leaf] for leaf in leaves(own)]
    del own
    with _Redrawn(variant) as mode:
        inputs = problem.inputs(seed)
    if len(leaves(inputs)) != len(kept):
        return inputs
    originals = iter(kept)

    def choose(leaf: Any) -> Any:
        if original := next(originals):
            return original[0]
        return leaf if mode.draws else variant.change(leaf.detach().clone(), leaf.mean().item())

    return map_leaves(choose, inputs)  # type: ignore[no-any-return]


def _is_continuous(leaf: Any) -> bool:
    return is_inexact(leaf) and not is_whole(leaf)


def is_whole(tensor: Tensor) -> bool:
    """Whether floating values are labels or a mask."""
    if tensor.is_complex():
        return False
    start = torch.atleast_1d(tensor)[:1].flatten()[:_SAMPLED]  # most tensors fail at once
    return all(torch.equal(values, values.round()) for values in (start, tensor))


def has_structure(tensor: Tensor) -> bool:
    """Whether scaling each element by its own factor would leave the problem's domain."""
    if not tensor.is_floating_point() or tensor.numel() < 2:
        return False
    square = tensor.dim() > 1 and tensor.shape[-1] == tensor.shape[-2] > 1
    if square and torch.equal(tensor, tensor.mT):
        return True
    slack = 16 * torch.finfo(tensor.dtype).eps
    dims = {tensor.dim() - 1, min(1, tensor.dim() - 1)}
    totals = [f(dim) for dim in dims for f in (tensor.sum, lambda d: tensor.norm(dim=d))]
    return any(bool(((total - 1).abs() < slack).all()) for total in totals)
