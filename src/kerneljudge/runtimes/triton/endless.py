"""Proving that a `while` loop never ends, from a few of its trips.

Only the values on which its condition depends matter. It is endless if they come round again, or
if they move by fixed steps that bring no comparison nearer to changing. A counter would then
overflow first, which no kernel means.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from kerneljudge.runtimes.triton.ir import Operation, Value, entry, with_inner

_FIRST_WATCHED = 64  # trips; most loops end before, and pay nothing
_LINEAR = ("arith.addi", "arith.subi", "arith.extsi", "arith.cmpi", "tt.addptr", "tt.splat")
_LOGICAL = ("arith.andi", "arith.ori", "arith.xori")


def signals(op: Operation) -> bool:
    """Whether it is an access by which programs can wait for each other."""
    return op.name.startswith("tt.atomic") or op.attributes.get("isVolatile", False)


class Condition:
    """What a loop's condition depends on, from one trip to the next."""

    def __init__(self, loop: Operation) -> None:
        before, after = map(entry, loop.regions)
        test, *passed = before.operations[-1].operands
        sources = {name: [source] for name, source in zip(after.arguments, passed, strict=True)}
        for name, source in zip(before.arguments, after.operations[-1].operands, strict=True):
            sources[name] = [source]
        makers = {name: op for op in before.operations + after.operations for name in op.results}
        for name, op in makers.items():
            sources[name] = [operand for inner in with_inner(op) for operand in inner.operands]
        needed = [test]
        for name in needed:
            needed += [source for source in set(sources.get(name, ())) if source not in needed]
        operations = {makers[name] for name in needed if name in makers}
        inner = [inner for op in operations for inner in with_inner(op)]
        self.carried = [name for name in before.arguments if name in needed]
        self.waits = any(signals(op) or op.name == "tt.call" for op in inner)
        self.reads = self.waits or any(op.name == "tt.load" for op in inner)

        varying, count = {*before.arguments, *after.arguments}, 0
        while count != (count := len(varying)):
            varying |= {name for name in needed if not varying.isdisjoint(sources.get(name, ()))}
        moving = [op for op in operations if not varying.isdisjoint(op.results)]
        self.comparisons = [op.operands for op in moving if op.name == "arith.cmpi"]
        self.is_linear = not self.waits and all(_is_linear(op, varying) for op in moving)


def _is_linear(op: Operation, varying: set[str]) -> bool:
    if op.name == "arith.muli":
        return not varying.issuperset(op.operands)
    return op.name in _LINEAR or (op.name in _LOGICAL and op.type.dtype == np.bool_)


@dataclass(frozen=True)
class _Trip:
    carried: list[Value]
    gaps: list[Value]  # between the two sides of each comparison
    changes: int  # of memory, if the condition reads any


class Trips:
    """Watches the programs that go round a loop together."""

    def __init__(self, loop: Operation) -> None:
        self._loop, self._count = loop, 0
        self._first: list[_Trip] = []  # since the count was last a power of two

    @property
    def condition(self) -> Condition:
        if "condition" not in self._loop.attributes:
            self._loop.attributes["condition"] = Condition(self._loop)
        condition: Condition = self._loop.attributes["condition"]
        return condition

    def never_end(self, values: Mapping[str, Value], changes: int) -> bool:
        """Count a trip, given its values and how often memory has changed so far."""
        self._count += 1
        if self._count < _FIRST_WATCHED:
            return False
        if self._count.bit_count() == 1:
            self._first = []
        condition = self.condition
        gaps = [values[a].astype(np.int64) - values[b] for a, b in condition.comparisons]
        carried = [values[name] for name in condition.carried]
        trip = _Trip(carried, gaps, changes if condition.reads else 0)
        if self._first and _are_alike(self._first[0], trip):
            return True
        if len(self._first) < 3:
            self._first.append(trip)
            return len(self._first) == 3 and condition.is_linear and _run_away(*self._first)
        return False


def _are_alike(first: _Trip, later: _Trip) -> bool:
    pairs = zip(first.carried, later.carried, strict=True)
    return first.changes == later.changes and all(a.tobytes() == b.tobytes() for a, b in pairs)


def _run_away(first: _Trip, second: _Trip, third: _Trip) -> bool:
    """With linear arithmetic, two equal steps mean that all later ones are the same."""
    for a, b, c in zip(first.carried, second.carried, third.carried, strict=True):
        if (b.astype(np.int64) - a != c.astype(np.int64) - b).any():
            return False
    for before, after in zip(second.gaps, third.gaps, strict=True):
        if ((np.sign(before) != np.sign(after)) | (np.abs(after) < np.abs(before))).any():
            return False
    return first.changes == third.changes
