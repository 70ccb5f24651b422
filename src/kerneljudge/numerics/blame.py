"""Naming the operator at fault in a model: each call is held to its rule, on the inputs it got."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import torch

from kerneljudge.numerics.advice import advise
from kerneljudge.numerics.calls import Call, Outcome
from kerneljudge.numerics.expectation import Assessment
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

    def assess(self, number: int, tolerance: Tolerance) -> Assessment:
        """Its fault, excuses and notes say which call of the model it is."""
        with outside_modes(), torch.no_grad():
            found = expect_call(self.call, tolerance).assess(self.outcome)
        which = f"kernel call {number} {self.call}"
        if found.mismatch is None:
            return Assessment(
                None,
                found.margin,
                excuses=tuple(f"{self.call.op}, {which}. {excuse}" for excuse in found.excuses),
                notes=tuple(f"{self.call.op}: {note}" for note in found.notes),
            )
        part = f", {found.mismatch.output}" if found.mismatch.output else ""
        where = f"{self.call.op} leaves its budget first, in {which}{part}"
        message = f"{where}: {found.mismatch.message}"
        return Assessment(replace(found.mismatch, message=message, output=None), found.margin)

    def advice(self, tolerance: Tolerance) -> str:
        with outside_modes(), torch.no_grad():
            return advise(expect_call(self.call, tolerance), self.outcome).words()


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
