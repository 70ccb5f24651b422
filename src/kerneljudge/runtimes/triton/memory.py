"""Loads, stores and atomics, each checked for bounds and races."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kerneljudge.runtimes.runs import KernelFault, Run
from kerneljudge.runtimes.triton.arithmetic import unsigned
from kerneljudge.runtimes.triton.buffers import Buffer, Buffers, address_of, tag_of
from kerneljudge.runtimes.triton.ir import Operation, Value, expanded
from kerneljudge.runtimes.triton.races import History, Race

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


@dataclass
class _Access:
    """The active lanes of one operation that point into one buffer."""

    op: Operation
    buffer: Buffer
    lanes: Value | slice  # of the flattened block
    addresses: Value
    programs: Value  # of each lane, from 1
    dtype: np.dtype[Any]

    def __post_init__(self) -> None:
        shift = self.dtype.itemsize.bit_length() - 1
        self.places = (self.addresses - self.buffer.storage.start) >> shift

    @property
    def memory(self) -> Value:
        return self.buffer.storage.view(self.dtype)

    @property
    def history(self) -> History:
        return self.buffer.storage.history(self.dtype.itemsize)

    def take(self, value: Value, programs: int) -> Value:
        return expanded(value, self.op.operand_types[0].shape, programs).reshape(-1)[self.lanes]


class Memory:
    """The memory of one launch. Each rule takes the numbers of the programs that run it."""

    def __init__(self, buffers: Buffers, grid: tuple[int, ...], run: Run) -> None:
        self._buffers, self._grid, self._run = buffers, grid, run
        self._ordered: Value | None = None

    def load(
        self,
        op: Operation,
        programs: Value,
        pointers: Value,
        mask: Value | None = None,
        other: Value | None = None,
    ) -> Value:
        if op.attributes.get("isVolatile", True):
            self._order(programs)
        shape = (len(programs), *op.type.shape)
        result = np.zeros(shape, op.type.dtype)
        if other is not None:
            result[...] = other
        for access in self._accesses(op, programs, pointers, mask, "load"):
            access.buffer.storage.read = True
            result.reshape(-1)[access.lanes] = access.memory[access.places]
            race = access.history.load(access.places, access.programs, self._ordered_lanes(access))
            self._report(race, access, "reads")
        return self._buffers.to_pointers(result) if op.type.pointee else result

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
        for access in self._accesses(op, programs, pointers, mask, "store"):
            access.buffer.storage.written = True
            memory, bits = unsigned(access.memory), access.take(unsigned(value), len(programs))
            changed = memory[access.places] != bits
            memory[access.places] = bits
            lost, history = memory[access.places] != bits, access.history
            ordered = self._ordered_lanes(access)
            race = history.store(access.places, access.programs, ordered, changed, lost)
            self._report(race, access, "writes")
            if history.shared_write:
                history.shared_write = False
                self._run.shared_writes.add(op.line())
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
        used = op.attributes.get("used", False)
        old = np.zeros((len(programs), *op.operand_types[0].shape), values[0].dtype)
        for access in self._accesses(op, programs, pointers, mask, "atomic"):
            access.buffer.storage.read = access.buffer.storage.written = True
            race = access.history.atomic(
                access.places, access.programs, self._ordered_lanes(access)
            )
            self._report(race, access, "updates")
            memory = access.memory.view(old.dtype)
            operands = [access.take(value, len(programs)) for value in values]
            if isinstance(combine, np.ufunc) and not used:
                combine.at(memory, access.places, *operands)
                continue
            before = np.empty(len(access.places), old.dtype)
            for turn in _turns(access.places):
                self._run.spend(10_000)
                before[turn] = memory[access.places[turn]]
                memory[access.places[turn]] = combine(before[turn], *(o[turn] for o in operands))
            old.reshape(-1)[access.lanes] = before
        if used:
            self._order(programs)
        return old

    def _accesses(
        self, op: Operation, programs: Value, pointers: Value, mask: Value | None, kind: str
    ) -> Iterator[_Access]:
        pointer_type = op.operand_types[0]
        assert pointer_type.pointee is not None
        flat = expanded(pointers, pointer_type.shape, len(programs)).reshape(-1)
        owners = (programs + 1).repeat(pointer_type.size)
        active = None
        if mask is not None and not mask.all():
            active = np.flatnonzero(expanded(mask, pointer_type.shape, len(programs)))
            flat, owners = flat[active], owners[active]
        if not flat.size:
            return
        least, most = int(flat.min()), int(flat.max())
        if tag_of(least) != tag_of(most):  # tl.where has chosen between tensors
            tags = tag_of(flat)
            for tag in np.unique(tags):
                chosen = np.zeros((len(programs), *pointer_type.shape), np.bool_)
                chosen.flat[
                    np.flatnonzero(tags == tag) if active is None else active[tags == tag]
                ] = 1
                yield from self._accesses(op, programs, pointers, chosen, kind)
            return
        tag = tag_of(least)
        buffer = self._buffers.find(tag)
        if buffer is None:
            raise KernelFault(f"{kind} far outside every tensor, at {op.line(quoted=True)}")
        lanes = slice(None) if active is None else active
        access = _Access(op, buffer, lanes, address_of(flat, tag), owners, pointer_type.pointee)
        self._check_bounds(access, address_of(least, tag), address_of(most, tag), kind)
        yield access

    def _check_bounds(self, access: _Access, least: int, most: int, kind: str) -> None:
        buffer, addresses, itemsize = access.buffer, access.addresses, access.dtype.itemsize
        if least < buffer.low or most + itemsize > buffer.high:
            outside = (addresses < buffer.low) | (addresses + itemsize > buffer.high)
            self._fault(access, outside, f"{kind} out of bounds")
        if itemsize > buffer.tensor.itemsize and (addresses % itemsize).any():
            self._fault(access, addresses % itemsize != 0, f"misaligned {kind}")
        if kind != "load" and (gaps := buffer.in_gaps(addresses)) is not None and gaps.any():
            self._fault(access, gaps, f"{kind} between the elements of a strided tensor")

    def _fault(self, access: _Access, lanes: Value, what: str) -> None:
        lane, tensor = int(lanes.argmax()), access.buffer.tensor
        layout = "" if tensor.is_contiguous() else f" and strides {list(tensor.stride())}"
        raise KernelFault(
            f"{what} at {access.op.line(quoted=True)}: {self._program(access.programs[lane])} "
            f"reaches {_element(access, lane)}, which has shape {list(tensor.shape)}{layout}"
        )

    def _report(self, race: Race | None, access: _Access, does: str) -> None:
        if race is None:
            return
        other = "another program" if race.other is None else self._program(race.other)
        raise KernelFault(
            f"race at {access.op.line(quoted=True)}: {self._program(access.programs[race.lane])} "
            f"{does} {_element(access, race.lane)}, and {other} {race.other_did} it without "
            "an atomic"
        )

    def _program(self, number: int) -> str:
        place = [int(index) for index in np.unravel_index(number - 1, self._grid, order="F")]
        return f"program {place[0] if max(self._grid[1:]) == 1 else tuple(place)}"

    def _order(self, programs: Value) -> None:
        if self._ordered is None:
            self._ordered = np.zeros(np.prod(self._grid) + 1, np.bool_)
        self._ordered[programs + 1] = True

    def _ordered_lanes(self, access: _Access) -> Value | None:
        return None if self._ordered is None else self._ordered[access.programs]


def _element(access: _Access, lane: int) -> str:
    tensor = access.buffer.tensor
    offset = (int(access.addresses[lane]) - tensor.data_ptr()) // tensor.itemsize
    return f"offset {offset} of {access.buffer.name}"


def _turns(places: Value) -> list[Value]:
    """The lanes, in groups within which no two share an element."""
    order = np.argsort(places, kind="stable")
    rank = np.arange(len(places)) - np.searchsorted(places[order], places[order])
    return np.split(order[np.argsort(rank, kind="stable")], np.cumsum(np.bincount(rank))[:-1])
