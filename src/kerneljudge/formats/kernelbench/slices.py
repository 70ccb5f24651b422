"""The truth of a huge problem, a few rows at a time. That needs rows to be independent."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from torch import Tensor

from kerneljudge.formats.kernelbench.weakness import with_leaves
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.compare import Mismatch
from kerneljudge.numerics.functions import FunctionExpectation
from kerneljudge.numerics.tensors import leaves

Inputs = tuple[Any, ...]  # a case's positional and keyword arguments, as a pair
# The expectation for some inputs, or None if the reference refuses them.
Expect = Callable[[Inputs], FunctionExpectation | None]
_MAX_INPUTS = 5  # whose every subset is tried


@dataclass(frozen=True)
class Slices:
    positions: tuple[int, ...]  # the inputs that are cut, among the leaves
    rows: int
    step: int

    @property
    def count(self) -> int:
        return math.ceil(self.rows / self.step)

    def inputs(self, inputs: Inputs, start: int) -> Inputs:
        """Copies, since a view would drag all of its memory along."""
        parts = [
            leaf[start : start + self.step].clone() if position in self.positions else leaf
            for position, leaf in enumerate(leaves(inputs))
        ]
        return with_leaves(inputs, parts)

    def fault(self, part: FunctionExpectation, results: list[Any], start: int) -> Mismatch | None:
        """Of these rows of the whole results."""
        rows = [value[start : start + self.step] for value in results[: len(part.reference.result)]]
        outcome = Outcome(rows, part.reference.args, part.reference.kwargs)
        found = part.assess(outcome).mismatch
        if found is None:
            return None
        where = f"in rows {start:,} to {min(start + self.step, self.rows) - 1:,}, {found.message}"
        element = found.element and (found.element[0] + start, *found.element[1:])
        return replace(found, message=where, element=element)

    def check(self, inputs: Inputs, expect: Expect, got: list[Any], due: Any) -> Mismatch | None:
        for start in range(0, self.rows, self.step):
            part = expect(self.inputs(inputs, start))
            assert part is not None, "the reference refused one slice, and took others"
            if found := self.fault(part, got, start):
                return found
        return None


def find_slices(
    inputs: Inputs, results: list[Any], counts: tuple[float, float], expect: Expect
) -> Slices | None:
    """A way to cut in which the reference's first and last rows are as in its whole results.

    `counts` are the slices that memory demands, and as many as would be quickest.
    """
    lengths = {len(v) if isinstance(v, Tensor) and v.dim() else 0 for v in results}
    rows = lengths.pop() if len(lengths) == 1 else 0
    if counts[0] > rows:
        return None
    long = [
        position
        for position, leaf in enumerate(leaves(inputs))
        if isinstance(leaf, Tensor) and leaf.dim() and len(leaf) == rows
    ]
    sizes = range(len(long), 0, -1) if len(long) <= _MAX_INPUTS else [len(long)]
    for positions in (chosen for size in sizes for chosen in combinations(long, size)):
        slices = Slices(positions, rows, max(1, int(rows / max(counts))))
        if all(
            (part := expect(slices.inputs(inputs, start))) is not None
            and len(part.reference.result) == len(results)
            and slices.fault(part, results, start) is None
            for start in (0, (slices.count - 1) * slices.step)
        ):
            return slices
    return None
