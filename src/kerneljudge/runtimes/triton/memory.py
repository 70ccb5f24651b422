"""Triton's loads, stores and atomics, on the checked memory of a launch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kerneljudge.runtimes.memory.access import Memory
from kerneljudge.runtimes.memory.buffers import Buffers, address_of, tag_of
from kerneljudge.runtimes.runs import Run
from kerneljudge.runtimes.triton.arithmetic import unsigned
from kerneljudge.runtimes.triton.ir import Operation, Value, expanded
from kerneljudge.runtimes.triton.promises import Promises

# By atomic_rmw_op: how it combines, and whether it reads its integers as unsigned.
_ATOMICS: dict[int, tuple[Any, bool]] = {
    1: (np.bitwise_and, False),
    2: (np.bitwise_or, False),
    3: (np.bitwise_xor, False),
    4: (np.add, False),
    5: (np.add, False),
    6: (np.maximum, False),
    7: (np.minimum, False),
    8: (np.maximum, True),
    9: (np.minimum, True),
    10: (lambda old, new: new, False),
}


class _Lanes:
    """Those of one operation that its mask leaves active, over all the programs that run it."""

    def __init__(self, op: Operation, programs: Value, mask: Value | None) -> None:
        self._shape, self._count = op.operand_types[0].shape, len(programs)
        self._mask = None
        if mask is not None and not mask.all():
            self._mask = np.ascontiguousarray(expanded(mask, self._shape, self._count))
        self.programs = self.of(programs.reshape(-1, *(1,) * len(self._shape)))

    def of(self, value: Value) -> Value:
        whole = expanded(value, self._shape, self._count)
        return whole.reshape(-1) if self._mask is None else whole[self._mask]

    def spread(self, values: Value, other: Value | None = None) -> Value:
        """A whole block, with `other` or 0 in the inactive lanes."""
        if self._mask is None:
            return values.reshape(self._count, *self._shape)
        block = np.zeros(self._mask.shape, values.dtype)
        if other is not None:
            block[...] = other
        block[self._mask] = values
        return block


class Accesses:
    """Each rule takes the numbers of the programs that run it."""

    def __init__(
        self, buffers: Buffers, grid: tuple[int, ...], promises: Promises, run: Run
    ) -> None:
        self._buffers, self._promises = buffers, promises
        self.memory = Memory(buffers, run, partial(program_name, grid))

    def load(
        self,
        op: Operation,
        programs: Value,
        pointers: Value,
        mask: Value | None = None,
        other: Value | None = None,
    ) -> Value:
        if op.attributes.get("isVolatile", True):
            self.memory.order(programs)
        self._promises.check_access(op, pointers, mask)
        lanes = _Lanes(op, programs, mask)
        values = self.memory.load(op, lanes.programs, lanes.of(pointers), op.type.dtype)
        block = lanes.spread(values, other)
        return self._buffers.to_pointers(block) if op.type.pointee else block

    def store(
        self,
        op: Operation,
        programs: Value,
        pointers: Value,
        value: Value,
        mask: Value | None = None,
    ) -> list[Value]:
        if op.operand_types[1].pointee:
            value = address_of(value, tag_of(value))
        self._promises.check_access(op, pointers, mask)
        lanes = _Lanes(op, programs, mask)
        self.memory.store(op, lanes.programs, lanes.of(pointers), lanes.of(value))
        return []

    def update(
        self,
        op: Operation,
        programs: Value,
        pointers: Value,
        value: Value,
        mask: Value | None = None,
    ) -> Value | list[Value]:
        combine, is_unsigned = _ATOMICS[op.attributes.get("atomic_rmw_op", 10)]
        operand = unsigned(value) if is_unsigned else value
        old = self._atomic(op, programs, pointers, mask, combine, operand)
        return old.view(value.dtype) if op.results else []

    def compare_and_swap(
        self, op: Operation, programs: Value, pointers: Value, expected: Value, value: Value
    ) -> Value:
        def swap(old: Value, expected: Value, new: Value) -> Value:
            return np.where(old == expected, new, old)

        old = self._atomic(op, programs, pointers, None, swap, unsigned(expected), unsigned(value))
        return old.view(value.dtype)

    def _atomic(
        self,
        op: Operation,
        programs: Value,
        pointers: Value,
        mask: Value | None,
        combine: Callable[..., Value],
        *values: Value,
    ) -> Value:
        lanes, used = _Lanes(op, programs, mask), op.attributes.get("used", False)
        operands = map(lanes.of, values)
        old = self.memory.atomic(
            op, lanes.programs, lanes.of(pointers), combine, *operands, used=used
        )
        if used:  # those that it masks too
            self.memory.order(programs)
        return lanes.spread(old)


def program_name(grid: tuple[int, ...], number: int) -> str:
    place = [int(index) for index in np.unravel_index(number, grid, order="F")]
    return f"program {place[0] if max(grid[1:]) == 1 else tuple(place)}"
