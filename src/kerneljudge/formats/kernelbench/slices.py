"""The truth of a huge problem, a few rows at a time. That needs rows to be independent."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from torch import Tensor

from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.expectation import Assessment, combined
from kerneljudge.numerics.formats import Tolerance
from kerneljudge.numerics.functions import FunctionExpectation
from kerneljudge.numerics.nested import leaves, unflatten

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
        """One slice of the inputs, copied: a view would drag all of its memory along."""
        parts = [
            leaf[start : start + self.step].clone() if position in self.positions else leaf
            for position, leaf in enumerate(leaves(inputs))
        ]
        return unflatten(inputs, parts)  # type: ignore[no-any-return]

    def assess_rows(
        self, part: FunctionExpectation, whole: Outcome, start: int, excusing: bool = True
    ) -> Assessment:
        """These rows of the whole results, and of the inputs that the reference writes."""
        rows = [value[start : start + self.step] for value in whole.results]
        left = part.reference.args, part.reference.kwargs
        if part.writable:
            left = self.inputs((whole.args, whole.kwargs), start)
        found = part.assess(Outcome(rows, *left), excusing=excusing)
        if (wrong := found.mismatch) is None:
            return found
        where = f"in rows {start:,} to {min(start + self.step, self.rows) - 1:,}, {wrong.message}"
        element = wrong.element and (wrong.element[0] + start, *wrong.element[1:])
        return replace(found, mismatch=replace(wrong, message=where, element=element))

    def assess(
        self, inputs: Inputs, expect: Expect, whole: Outcome, tolerance: Tolerance, excusing: bool
    ) -> Assessment:
        def assess_from(start: int) -> Assessment:
            part = expect(self.inputs(inputs, start))
            assert part is not None, "the reference refused one slice, and took others"
            return self.assess_rows(replace(part, tolerance=tolerance), whole, start, excusing)

        return combined(map(assess_from, range(0, self.rows, self.step)))


def find_slices(
    inputs: Inputs, own: Outcome, counts: tuple[float, float], expect: Expect
) -> Slices | None:
    """A way to cut in which the reference's first and last rows are as in its whole results.

    `counts` are the slices that memory demands, and as many as would be quickest.
    """
    results = own.results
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
            and slices.assess_rows(part, own, start).mismatch is None
            for start in (0, (slices.count - 1) * slices.step)
        ):
            return slices
    return None
