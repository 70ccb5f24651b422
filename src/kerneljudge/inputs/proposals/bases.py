"""A proposal, and the inputs that the families start from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any, TypeVar

from torch import Tensor

from kerneljudge.core.assumptions import WIDE_ROW
from kerneljudge.core.case import CaseRng
from kerneljudge.inputs.arguments import Leaves
from kerneljudge.inputs.floats import NoSuchInput
from kerneljudge.inputs.sizes import Axis, Resizer
from kerneljudge.inputs.space import InputSpace, Sizes
from kerneljudge.inputs.values import Variation

Item = TypeVar("Item")

FEW_OPERATIONS = 300  # a reference with more is a loop, which a longer axis makes slow
_ODD_SIZES, _ODD_ELEMENTS = (37, 19, 13, 7, 5, 3), 1 << 13
_LONG_AXES, _SEVERAL_TILES = 3, 261


@dataclass(frozen=True)
class Proposal:
    about: str
    make: Callable[[CaseRng], Leaves | None]  # None or NoSuchInput if there is no such input
    extreme: bool = False
    gradients: bool = True
    special: bool = False  # it holds a NaN or an infinity, so the results may too
    incoming: Callable[[Tensor, CaseRng], Tensor] | None = None  # changes each cotangent
    requiring: tuple[str, ...] | None = None  # the arguments that require gradients, if fewer
    own: bool = False  # the problem's own input, which a kernel may not refuse
    assumptions: tuple[str, ...] = ()  # that leave it out, if not its family's
    options: Callable[[Leaves], dict[str, Any]] | None = None  # how else the kernel is called
    kind: str = ""  # in each family, the first valid input of each kind belongs to the core


@dataclass
class Bases:
    space: InputSpace
    resizer: Resizer | None  # None where sizes stay as given
    seed: int
    small: bool  # each element costs much time
    varies_structure: bool = True

    @cached_property
    def usual(self) -> Leaves:
        """The given inputs, or like ones if those are large."""
        if self.resizer and self.resizer.base != self.resizer.given:
            return self._valid_at(self.resizer.base) or self.space.given
        return self.space.given

    @cached_property
    def odd(self) -> Leaves | None:
        """With every axis off its tile, and no two alike."""
        if self.resizer is None:
            return None
        sizes = self.resizer.base
        room = max(_ODD_ELEMENTS // (4 if self.small else 1), 2 * largest(self.usual))
        for number, axis in enumerate(self.resizer.axes):
            one_more = sizes[axis[0]] + 1
            for size in (min(_ODD_SIZES[min(number, 5)], one_more), one_more):
                changed = self.resizer.with_size(sizes, axis, size)
                leaves = self._valid_at(changed) if changed else None
                if changed and leaves and largest(leaves) <= room:
                    sizes = changed
                    break
        return None if sizes == self.resizer.base else self._valid_at(sizes)

    @cached_property
    def long(self) -> list[Leaves]:
        """For each inner axis, with that one several tiles long. What a kernel carries from tile
        to tile shows only there, and only on some values."""
        found = []
        if self.resizer:
            for axis in self.resizer.axes[:_LONG_AXES]:
                leaves = self.lengthened(axis, _SEVERAL_TILES, CaseRng(self.seed, "long"))
                run = self.space.valid_run(leaves) if leaves else None
                if leaves and run and run.usage.operations < FEW_OPERATIONS:
                    found.append(leaves)
        return found

    @property
    def signed(self) -> list[int]:
        """The floating arguments that may have any sign."""
        return [position for position, floats in self.space.floats.items() if not floats.sign]

    def with_longer_rows(self, position: int) -> list[Leaves]:
        """The usual inputs, and those in which this argument's rows are longer."""
        width = self.usual[position].shape[-1]
        longer = [leaves for leaves in self.long if leaves[position].shape[-1] > width]
        return [self.usual, *longer[:1]]

    def lengthened(self, axis: Axis, wanted: int, rng: CaseRng) -> Leaves | None:
        """The other axes are made short, to pay for it."""
        assert self.resizer is not None
        sizes = self.resizer.base
        for other in self.resizer.axes:
            short = 3 if self.resizer.depth(other) else WIDE_ROW
            if other != axis and sizes[other[0]] > short:
                changed = self.resizer.with_size(sizes, other, short)
                sizes = changed if changed and self.resizer.accepts(changed) else sizes
        is_so = sizes[axis[0]] == wanted
        longer = sizes if is_so else self.resizer.with_size(sizes, axis, wanted)
        return self.space.resized(longer, rng) if longer else None

    def fresh(self, base: Leaves, rng: CaseRng) -> Leaves:
        return self.with_values(base, {}, rng)

    def with_values(self, base: Leaves, changes: dict[int, Variation], rng: CaseRng) -> Leaves:
        """Every floating argument drawn afresh, and some of them changed."""
        drawn = {}
        for position, floats in self.space.floats.items():
            variation = changes.get(position)
            if variation and not self._suits(variation, position):
                raise NoSuchInput
            change = variation.change if variation else None
            drawn[position] = floats.draw(base[position].shape, rng, change)
        return self.space.changed(base, drawn)

    def _suits(self, variation: Variation, position: int) -> bool:
        floats = self.space.floats[position]
        if floats.rigid or (variation.signed and floats.sign):
            return False
        return not variation.ties or self.admits_ties(position)

    def admits_ties(self, position: int) -> bool:
        """Where a cut in a running total falls among ties, as in top-p, is a convention."""
        return not {"sort", "cumsum"} <= self.space.usage.reached[position]

    def _valid_at(self, sizes: Sizes) -> Leaves | None:
        leaves = self.space.resized(sizes, CaseRng(self.seed, "base"))
        return leaves if leaves and self.space.valid_run(leaves) else None


def interleaved(*sources: Iterator[Item]) -> Iterator[Item]:
    for turn in zip_longest(*sources):
        yield from (item for item in turn if item is not None)


def largest(leaves: Leaves) -> int:
    return max((leaf.numel() for leaf in leaves if isinstance(leaf, Tensor)), default=0)
