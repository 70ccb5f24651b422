"""Problems that would pass a wrong solution. A pass on one is labelled, and says why."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.functions import FunctionExpectation
from kerneljudge.numerics.nested import leaves, unflatten
from kerneljudge.numerics.semantics import as_tensor
from kerneljudge.numerics.tensors import is_inexact, map_tensors, tensors, without_float8

# The reference's outcome on these arguments, or None if it refuses them.
Run = Callable[[tuple[Any, ...]], Outcome | None]


def weaknesses(expectation: FunctionExpectation, others: tuple[Any, ...], run: Run) -> list[str]:
    """Why the problem is weak, if it is. `others` is a second draw of the same inputs."""
    expected = {name: as_tensor(value) for name, value in expectation.reference.result.items()}
    values = list(map(without_float8, tensors(expected)))

    def passes(result: Any) -> bool:
        return expectation.check(replace(expectation.reference, result=result)) is None

    def unmoved(args: tuple[Any, ...]) -> bool:
        return (outcome := run(args)) is not None and passes(outcome.result)

    if not any(bool(value.isfinite().any()) for value in values):
        return ["its output holds no finite value"]
    if not any(bool(value.any()) for value in values):
        return ["its output is constant: all zeros"]
    if passes(map_tensors(torch.zeros_like, expected)):
        return ["its error budget is so wide that zeros would pass"]
    given = expectation.inputs.args
    changes = _changes(leaves(given), leaves(others))

    def ignored(positions: Iterable[int]) -> bool:
        trials = ({p: changes[p][turn] for p in positions} for turn in range(2))
        mixes = ([new.get(p, leaf) for p, leaf in enumerate(leaves(given))] for new in trials)
        return all(unmoved(unflatten(given, mix)) for mix in mixes)

    if changes and ignored(changes):
        return ["its output is constant: other inputs give the same, to within rounding"]
    return [f"its output ignores input {p}" for p in changes if len(changes) > 1 and ignored([p])]


def _changes(given: list[Any], others: list[Any]) -> dict[int, tuple[Tensor, Tensor]]:
    """Each input redrawn, and halved too: a mean over many values hardly notices a new draw."""
    changes = {}
    for position, (one, other) in enumerate(zip(given, others, strict=False)):
        if isinstance(one, Tensor) and isinstance(other, Tensor) and len(given) == len(others):
            halved = (without_float8(other) / 2).to(other.dtype) if is_inexact(other) else other
            if not torch.equal(without_float8(one), without_float8(halved)):
                changes[position] = other, halved
    return changes
