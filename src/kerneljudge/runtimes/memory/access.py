"""Loads, stores and atomics. Each takes flat arrays, with an entry for each active lane."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from kerneljudge.runtimes.memory.buffers import Buffer, Buffers, address_of, tag_of
from kerneljudge.runtimes.memory.races import Array, History, Race
from kerneljudge.runtimes.runs import KernelFault, Run


class Site(Protocol):
    def line(self, quoted: bool = False) -> str:
        """Where the access stands in the user's source."""


@dataclass
class _Access:
    """The lanes of one operation that point into one buffer."""

    site: Site
    buffer: Buffer
    lanes: Array | slice
    actors: Array
    places: Array  # in the buffer's storage, as elements of `dtype`
    dtype: np.dtype[Any]

    @property
    def memory(self) -> Array:
        return self.buffer.storage.view(self.dtype)

    @property
    def history(self) -> History:
        return self.buffer.storage.history(self.dtype.itemsize)

    def address(self, lane: int) -> int:
        return self.buffer.storage.start + int(self.places[lane]) * self.dtype.itemsize


class Memory:
    """That of one launch. `name` describes an actor, by its number from 0."""

    def __init__(self, buffers: Buffers, run: Run, name: Callable[[int], str]) -> None:
        self._buffers, self._run, self._name = buffers, run, name
        self._ordered = np.zeros(0, np.bool_)  # by actor
        self.changes = 0  # the writes that may have changed it

    def load(self, site: Site, actors: Array, pointers: Array, dtype: np.dtype[Any]) -> Array:
        values = np.empty(len(pointers), dtype)
        for access in self._accesses(site, actors, pointers, dtype, "load"):
            storage = access.buffer.storage
            storage.read = True
            values[access.lanes] = access.memory.take(access.places)
            if storage.writable:
                race = access.history.load(access.places, access.actors, self._is_ordered(access))
                self._report(race, access, "reads")
        return values

    def store(self, site: Site, actors: Array, pointers: Array, values: Array) -> None:
        values = values.view(f"u{values.itemsize}")
        for access in self._accesses(site, actors, pointers, values.dtype, "store"):
            access.buffer.storage.written = True
            memory, history, bits = access.memory, access.history, values[access.lanes]
            changed = memory[access.places] != bits
            memory[access.places] = bits
            self.changes += bool(changed.any())
            lost, ordered = memory[access.places] != bits, self._is_ordered(access)
            race = history.store(access.places, access.actors, ordered, changed, lost)
            self._report(race, access, "writes")
            if history.shared_write:
                history.shared_write = False
                self._run.shared_writes.add(site.line())

    def atomic(
        self,
        site: Site,
        actors: Array,
        pointers: Array,
        combine: Callable[..., Array],
        *operands: Array,
        used: bool = True,
    ) -> Array:
        """Set each element to `combine(old, *operands)`, and return the old values if `used`."""
        old = np.zeros(len(pointers), operands[0].dtype)
        for access in self._accesses(site, actors, pointers, old.dtype, "atomic"):
            access.buffer.storage.read = access.buffer.storage.written = True
            race = access.history.atomic(access.places, access.actors, self._is_ordered(access))
            self._report(race, access, "updates")
            memory, places = access.memory, access.places
            own, before = [operand[access.lanes] for operand in operands], memory[places]
            first = before.tobytes()
            if isinstance(combine, np.ufunc) and not used:
                combine.at(memory, places, *own)
            else:
                for turn in _turns(places):
                    self._run.spend(10_000)
                    before[turn] = memory[places[turn]]
                    memory[places[turn]] = combine(before[turn], *(value[turn] for value in own))
                old[access.lanes] = before
            self.changes += memory[places].tobytes() != first
        if used:
            self.order(actors)
        return old

    def order(self, actors: Array) -> None:
        """Take these actors' later accesses as ordered, as after they have taken a lock."""
        self._cover(actors)
        self._ordered[actors] = True

    def _is_ordered(self, access: _Access) -> Array | None:
        if not len(self._ordered):
            return None
        self._cover(access.actors)
        ordered: Array = self._ordered[access.actors]
        return ordered

    def _cover(self, actors: Array) -> None:
        if (last := int(actors.max(initial=0))) >= len(self._ordered):
            self._ordered = np.pad(self._ordered, (0, last + 1))

    def _accesses(
        self, site: Site, actors: Array, pointers: Array, dtype: np.dtype[Any], kind: str
    ) -> Iterator[_Access]:
        for lanes, least, most in _by_buffer(pointers):
            tag = tag_of(least)
            buffer = self._buffers.find(tag)
            if buffer is None:
                raise KernelFault(f"{kind} far outside every tensor, at {site.line(quoted=True)}")
            own = pointers[lanes]
            places = own - (least - address_of(least, tag) + buffer.storage.start)
            places >>= dtype.itemsize.bit_length() - 1
            access = _Access(site, buffer, lanes, actors[lanes], places, dtype)
            self._check_bounds(access, own, least, most, kind)
            yield access

    def _check_bounds(
        self, access: _Access, pointers: Array, least: int, most: int, kind: str
    ) -> None:
        buffer, itemsize, tag = access.buffer, access.dtype.itemsize, tag_of(least)
        if address_of(least, tag) < buffer.low or address_of(most, tag) + itemsize > buffer.high:
            addresses = address_of(pointers, tag)
            outside = (addresses < buffer.low) | (addresses + itemsize > buffer.high)
            self._fault(access, outside, f"{kind} out of bounds")
        if itemsize > buffer.tensor.itemsize and (pointers % itemsize).any():
            self._fault(access, pointers % itemsize != 0, f"misaligned {kind}")
        if kind != "load" and buffer.has_gaps:
            gaps = buffer.in_gaps(address_of(pointers, tag))
            if gaps.any():
                self._fault(access, gaps, f"{kind} between the elements of a strided tensor")

    def _fault(self, access: _Access, lanes: Array, what: str) -> None:
        lane = int(lanes.argmax())
        raise KernelFault(
            f"{what} at {access.site.line(quoted=True)}: {self._name(int(access.actors[lane]))} "
            f"reaches {access.buffer.describe(access.address(lane))}"
        )

    def _report(self, race: Race | None, access: _Access, does: str) -> None:
        if race is None:
            return
        actor = self._name(int(access.actors[race.lane]))
        element = access.buffer.element(access.address(race.lane))
        other = "another" if race.other is None else self._name(race.other)
        raise KernelFault(
            f"race at {access.site.line(quoted=True)}: {actor} {does} "
            f"{element}, and {other} {race.other_did} it without an atomic"
        )


def _by_buffer(pointers: Array) -> Iterator[tuple[Array | slice, int, int]]:
    """The lanes that point into each buffer, with their least and greatest pointer."""
    if not len(pointers):
        return
    least, most = int(pointers.min()), int(pointers.max())
    if tag_of(least) == tag_of(most):
        yield slice(None), least, most
        return
    tags = tag_of(pointers)
    for tag in np.unique(tags):
        lanes = np.flatnonzero(tags == tag)
        yield lanes, int(pointers[lanes].min()), int(pointers[lanes].max())


def _turns(places: Array) -> list[Array]:
    """The lanes, in groups within which no two share an element."""
    order = np.argsort(places, kind="stable")
    rank = np.arange(len(places)) - np.searchsorted(places[order], places[order])
    return np.split(order[np.argsort(rank, kind="stable")], np.cumsum(np.bincount(rank))[:-1])
