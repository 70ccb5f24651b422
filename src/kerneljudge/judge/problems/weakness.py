"""Problems that would pass a wrong solution. A pass on one is labelled, and says why."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.compare import Budget, compare
from kerneljudge.numerics.functions import FunctionExpectation
from kerneljudge.numerics.results import named_leaves
from kerneljudge.numerics.semantics import as_tensor
from kerneljudge.numerics.tensors import leaves, map_leaves

# The reference's outcome on these arguments, or None if it refuses them.
Run = Callable[[tuple[Any, ...]], Outcome | None]


def weaknesses(expectation: FunctionExpectation, others: tuple[Any, ...], run: Run) -> list[str]:
    """`others` is a second draw of the inputs that the expectation is for."""
    due = [as_tensor(value) for value in expectation.reference.result.values()]
    values = [value for value in due if isinstance(value, Tensor)]
    budgets = next(expectation.budgets())

    def passes(result: Any) -> bool:
        got = [as_tensor(value) for value in named_leaves(result).values()]
        return len(got) == len(due) and all(
            mine.shape == theirs.shape and not compare(mine, budget or Budget(theirs))
            for mine, theirs, budget in zip(got, due, budgets, strict=False)
            if isinstance(theirs, Tensor)
        )

    def unmoved(args: tuple[Any, ...]) -> bool:
        return (outcome := run(args)) is not None and passes(outcome.result)

    if not any(bool(value.isfinite().any()) for value in values):
        return ["its output holds no finite value"]
    if not any(bool(value.any()) for value in values):
        return ["its output is constant: all zeros"]
    if passes([torch.zeros_like(v) if isinstance(v, Tensor) else v for v in due]):
        return ["its error budget is so wide that zeros would pass"]
    given = expectation.inputs.args
    differing = list(_differing(given, others))
    if not differing:
        return []
    if unmoved(others):
        return ["its output is constant: other inputs give the same, to within rounding"]
    ignored = [p for p in differing if differing[1:] and unmoved(_swapped(given, others, p))]
    return [f"its output ignores input {position}" for position in ignored]


def _differing(given: tuple[Any, ...], others: tuple[Any, ...]) -> Iterator[int]:
    if len(leaves(given)) == len(leaves(others)):
        for position, (one, other) in enumerate(zip(leaves(given), leaves(others), strict=True)):
            if isinstance(one, Tensor) and not torch.equal(one, other):
                yield position


def _swapped(given: tuple[Any, ...], others: tuple[Any, ...], position: int) -> tuple[Any, ...]:
    mixed = leaves(given)
    mixed[position] = leaves(others)[position]
    return with_leaves(given, mixed)


def with_leaves(shape: tuple[Any, ...], values: list[Any]) -> tuple[Any, ...]:
    remaining = iter(values)
    return map_leaves(lambda leaf: next(remaining), shape)  # type: ignore[no-any-return]
