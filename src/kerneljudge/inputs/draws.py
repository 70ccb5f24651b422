"""Signed and rescaled forms of inputs that a problem draws for itself.

The random draws inside `get_inputs` are changed, not its results. So whatever it builds from
them keeps its structure: a symmetric or triangular matrix, probabilities, a mask, labels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import Tensor

from kerneljudge.inputs.floats import is_whole
from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.tensors import is_inexact, leaves, map_leaves
from kerneljudge.torchapi import DispatchMode, Operator

Inputs = TypeVar("Inputs")

_UNIFORM = ("rand", "rand_like", "uniform")
_NORMAL = ("randn", "randn_like", "normal")


@dataclass(frozen=True)
class Variant:
    """Takes a draw, which it may overwrite, and the middle of its distribution."""

    about: str
    change: Callable[[Tensor, Any], Tensor]
    extreme: bool = False


def _signed(scale: float) -> Callable[[Tensor, Any], Tensor]:
    return lambda draw, middle: draw.sub_(middle).mul_(2 * scale)


VARIANTS = {
    "signed": Variant("signed values", _signed(1)),
    "negative": Variant("negative values", lambda draw, middle: draw.abs_().neg_()),
    # Past the knees of clamps and activations, then past where exp overflows.
    "large": Variant("signed values, 8 times as large", _signed(8), extreme=True),
    "huge": Variant("signed values, 128 times as large", _signed(128), extreme=True),
    # Here an epsilon matters.
    "small": Variant("values 256 times as small", lambda draw, _: draw.mul_(2**-8), extreme=True),
    "scaled": Variant("values 128 times as large", lambda draw, _: draw.mul_(128), extreme=True),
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


def varied_draws(draw: Callable[[], Inputs], variant: Variant) -> Inputs:
    """As `draw()`, which must repeat itself, and with which it shares every label and mask."""
    own = draw()
    kept = [None if _is_continuous(leaf) else [leaf] for leaf in leaves(own)]
    del own
    with _Redrawn(variant) as mode:
        inputs = draw()
    if len(leaves(inputs)) != len(kept):
        return inputs
    originals = iter(kept)

    def choose(leaf: Any) -> Any:
        if original := next(originals):
            return original[0]
        return leaf if mode.draws else variant.change(leaf.detach().clone(), leaf.mean().item())

    return map_leaves(choose, inputs)  # type: ignore[no-any-return]


def _is_continuous(leaf: Any) -> bool:
    return is_inexact(leaf) and leaf.itemsize > 1 and not is_whole(leaf)
