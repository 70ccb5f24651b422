"""Naming the operator at fault in a model: each call is held to its rule, on the inputs it got."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import torch

from kerneljudge.numerics.calls import Call, Outcome
from kerneljudge.numerics.compare import Mismatch
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.numerics.formats import Precision, Tolerance
from kerneljudge.numerics.operators import expect_call
from kerneljudge.numerics.tensors import deep_copy
from kerneljudge.torchapi import outside_modes

# While set, every enabled kernel is checked at this precision.
CHECKING: ContextVar[Precision | None] = ContextVar("checking", default=None)


class Blamed(AssertionError):
    """A kernel left its budget inside a model."""


@dataclass(frozen=True)
class Witnessed:
    """A kernel's call, in copies that the rest of the model cannot overwrite."""

    call: Call
    outcome: Outcome

    def fault(self, number: int, tolerance: Tolerance) -> Mismatch | None:
        with outside_modes(), torch.no_grad():
            mismatch = expect_call(self.call, tolerance).assess(self.outcome).mismatch
        if mismatch is None:
            return None
        part = f", {mismatch.output}" if mismatch.output else ""
        where = f"{self.call.op} leaves its budget first, in kernel call {number} {self.call}{part}"
        return replace(mismatch, message=f"{where}: {mismatch.message}", output=None)


def is_excused(expectation: Expectation, outcome: Outcome) -> bool:
    return expectation.assess(outcome).mismatch is None


def witness(call: Call, kernel: Callable[..., Any]) -> tuple[Any, Witnessed]:
    before = call.copy()
    result = kernel(*call.args, **call.kwargs)
    return result, Witnessed(before, Outcome(*deep_copy((result, call.args, call.kwargs))))


@contextmanager
def checking_kernels(precision: Precision) -> Iterator[None]:
    token = CHECKING.set(precision)
    try:
        yield
    finally:
        CHECKING.reset(token)
