"""Fresh values for one rank's share of the inputs, which the judge can make again."""

from typing import Any

from kerneljudge.inputs.fresh import FreshInputs
from kerneljudge.numerics.tensors import deep_copy, tensors


class FreshShare:
    """Each argument is drawn alone, so that one which all ranks hold stays equal among them."""

    def __init__(self, share: tuple[Any, ...], seed: int) -> None:
        self._share = share
        self._fresh = {
            position: FreshInputs(((item,), {}), seed + position)
            for position, item in enumerate(share)
            if any(t.is_floating_point() or t.is_complex() for t in tensors(item))
        }

    def draw(self, number: int | None) -> tuple[Any, ...]:
        """None: the values as given."""
        return tuple(
            self._fresh[position].draw(number)[0][0] if position in self._fresh else deep_copy(item)
            for position, item in enumerate(self._share)
        )
