"""The one fault of a random kernel that no single call shows: the same draws every time."""

from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.compare import Finding, Mismatch
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.numerics.rules.base import Kind
from kerneljudge.numerics.semantics import check_form

# If two of PyTorch's results differ in this many places, honest ones never agree in all.
_DIFFERENCES = 64


class EarlierDraws:
    """Remembers the last result of one kernel, and PyTorch's beside it."""

    def __init__(self) -> None:
        self._last: tuple[Tensor, Tensor] | None = None

    def forget(self) -> None:
        self._last = None

    def watch(self, expectation: Expectation) -> Expectation:
        distribution = expectation.defining_property
        if expectation.rule != Kind.RANDOM or distribution is None:
            return expectation

        def check(got: list[Any], expected: list[Any]) -> Finding:
            ours = got[0].data_ptr() == expected[0].data_ptr()  # PyTorch is being checked on itself
            return distribution(got, expected) or (
                None if ours else self._repeated(got[0], expected[0])
            )

        expectation.defining_property = check
        return expectation

    def _repeated(self, got: Tensor, expected: Tensor) -> Mismatch | None:
        last, self._last = self._last, (got, expected)
        if last is None or check_form(last[1], expected):
            return None
        if torch.equal(last[0], got) and int((last[1] != expected).sum()) >= _DIFFERENCES:
            return Mismatch("the draws are the same as in the call before")
        return None
