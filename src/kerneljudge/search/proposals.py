"""What the search would like to try. Each family yields its most telling inputs first."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import zip_longest
from typing import Any, TypeVar

import torch
from torch import Tensor

from kerneljudge.core.case import CaseRng
from kerneljudge.search import integers, masks, values
from kerneljudge.search.arguments import Leaves
from kerneljudge.search.floats import NoSuchInput
from kerneljudge.search.layouts import LAYOUTS, laid_out
from kerneljudge.search.scalars import other_scalars
from kerneljudge.search.sizes import Axis, Resizer
from kerneljudge.search.space import InputSpace, Sizes
from kerneljudge.search.usage import PRODUCTS
from kerneljudge.search.values import Variation

Item = TypeVar("Item")

# Where -inf means "masked". Elsewhere, as in a scan's gates, honest algorithms differ on it.
ABSORBING = {"_softmax", "_log_softmax", "_safe_softmax", "logsumexp", "logaddexp", "amax", "max"}
ABSORBING |= {"maximum", "topk", "sort", "argmax", "logcumsumexp"}
_ODD_SIZES = (37, 19, 13, 7, 5, 3)
_LONG_AXES, _SEVERAL_TILES, _FEW_OPERATIONS = 3, 261, 300
_MOST_DECADES = 17  # a square must still fit float32
_LONG_ELEMENTS = 1 << 15
_ODD_ELEMENTS = 1 << 13


@dataclass(frozen=True)
class Proposal:
    about: str
    make: Callable[[CaseRng], Leaves | None]  # None or NoSuchInput if there is no such input
    extreme: bool = False
    gradients: bool = True
    special: bool = False  # it holds a NaN or an infinity, so the results may too
    incoming: Callable[[Tensor, CaseRng], Tensor] | None = None  # changes each cotangent
    requiring: tuple[str, ...] | None = (
        None  # which arguments require gradients, if not all that did
    )


def interleaved(*sources: Iterator[Item]) -> Iterator[Item]:
    for turn in zip_longest(*sources):
        yield from (item for item in turn if item is not None)


class Proposals:
    """`resizer` is None where sizes stay as given. `small`: each element costs much time."""

    def __init__(
        self, space: InputSpace, resizer: Resizer | None, seed: int, small: bool, empty: bool
    ) -> None:
        self._space, self._resizer, self._seed = space, resizer, seed
        self._small, self._empty = small, empty

    @cached_property
    def base(self) -> Leaves:
        """What the other families change: the given inputs, or like ones if those are large."""
        if self._resizer and self._resizer.base != self._resizer.given:
            return self._valid_at(self._resizer.base) or self._space.given
        return self._space.given

    @cached_property
    def odd(self) -> Leaves | None:
        """With every axis off its tile, and no two alike."""
        if self._resizer is None:
            return None
        sizes, room = self._resizer.base, _ODD_ELEMENTS // (4 if self._small else 1)
        for number, axis in enumerate(self._resizer.axes):
            wanted = min(_ODD_SIZES[min(number, 5)] + 2 * (number > 5), sizes[axis[0]] + 1)
            for size in (wanted, sizes[axis[0]] + 1):
                changed = self._resizer.with_size(sizes, axis, size)
                leaves = changed and self._valid_at(changed)
                if leaves and changed and _largest(leaves) <= max(room, 2 * _largest(self.base)):
                    sizes = changed
                    break
        return None if sizes == self._resizer.base else self._valid_at(sizes)

    @cached_property
    def long(self) -> list[Leaves]:
        """For each inner axis, with that one several tiles long. What a kernel carries from tile
        to tile shows only there, and only on some values."""
        found = []
        for axis in self._resizer.axes[:_LONG_AXES] if self._resizer else ():
            try:
                leaves = self._long(axis, _SEVERAL_TILES, CaseRng(self._seed, "long"))
            except NoSuchInput:
                continue
            run = leaves and self._space.valid_run(leaves)
            if leaves and run and run.usage.operations < _FEW_OPERATIONS:
                found.append(leaves)
        return found

    def values(self, drawn: bool) -> Iterator[Proposal]:
        """`drawn`: other draws, signs and scales have been tried."""
        free = [p for p, floats in self._space.floats.items() if not floats.sign]
        if not drawn:
            yield Proposal("other values like those given", partial(self._fresh, self.base))
        variations = values.PATTERNS if drawn else (*values.SIGNS_AND_SCALES, *values.PATTERNS)
        together = (self._varied(v, free or list(self._space.floats)) for v in variations)
        yield from interleaved(together, self._knees(), self._one_at_a_time())
        if len(free) > 1:
            yield Proposal("values offset in opposite directions", self._opposed, extreme=True)

    def specials(self) -> Iterator[Proposal]:
        space = self._space
        finite = [
            position
            for position, floats in space.floats.items()
            if floats.given.is_floating_point() and bool(floats.given.float().isfinite().all())
        ]
        for value in (math.nan, -math.inf, math.inf):
            for position in finite:
                floats, name = space.floats[position], space.names[position]
                if floats.structure or floats.rigid or floats.given.itemsize == 1:
                    continue
                if floats.sign and not math.isnan(value):
                    continue
                change = partial(values.with_special, value=value)
                yield self._special(f"one {value} in {name}", position, change, self.base)
                masked = value < 0 and space.usage.reached[position] & ABSORBING
                if masked and floats.given.dim():
                    about = f"-inf at the start of each row of {name}"
                    for base in self._with_longest(position):
                        yield self._special(about, position, _masked_start, base)

    def structures(self) -> Iterator[Proposal]:
        space = self._space
        yield from interleaved(
            *map(self._masks, space.masks),
            *map(self._integers, space.integers),
            *map(self._segments, space.segments),
        )

    def scalars(self) -> Iterator[Proposal]:
        space = self._space
        sizes = {*space.sizes.values(), *(t.numel() for t in space.tensors.values())}
        counted = bool(space.integers or space.segments)
        for position, value in enumerate(self.base):
            if type(value) is int and space.given[position] > 4 and space.given[position] in sizes:
                continue
            name = space.names[position]
            for other in other_scalars(name, value, CaseRng(self._seed, "scalar", position)):
                # A smaller count of experts or classes would leave some indices out of range.
                if not (counted and type(value) is int and other < value):
                    yield Proposal(f"{name}={other:g}", partial(self._scalar, position, other))

    def layouts(self) -> Iterator[Proposal]:
        space = self._space
        movable = [p for p, tensor in space.tensors.items() if tensor.numel() > 1]
        for layout in LAYOUTS:
            if layout != "broadcast":
                yield Proposal(f"every tensor {layout}", partial(self._laid_out, layout, movable))
            elif not space.derived:
                for position, floats in space.floats.items():
                    if not floats.structure and position not in space.usage.written:
                        change = partial(self._laid_out, layout, [position])
                        about = f"{space.names[position]} broadcast"
                        yield Proposal(about, change, gradients=False)
        # A pass that only finds a scale, such as a row's maximum, shows only on large values.
        for layout in ("transposed", "every other element") if not space.derived else ():
            about = f"every tensor {layout}, {values.HUGE.about}"
            yield Proposal(
                about, partial(self._laid_out, layout, movable, large=True), extreme=True
            )
        for position in movable if len(movable) > 1 else ():
            flat = space.tensors[position].dim() == 1
            for layout in ("every other element",) if flat else ("transposed", "sliced"):
                about = f"{space.names[position]} {layout}"
                yield Proposal(about, partial(self._laid_out, layout, [position]))

    def sizes(self) -> Iterator[Proposal]:
        if self._resizer is None:
            return
        if self.odd:
            yield Proposal("every size off its tile", partial(self._fresh, self.odd))
        if len(self._resizer.axes) > 1:
            yield Proposal("several axes long", self._all_long)
        yield from interleaved(self._odd_values(), *map(self._lengths, self._resizer.axes))

    def empties(self) -> Iterator[Proposal]:
        if self._resizer is None or not self._empty:
            return
        for axis in self._resizer.axes:
            about = f"{self._resizer.name(axis)} = 0"
            yield Proposal(about, partial(self._resized, axis, 0), gradients=False)
        if len({tensor.shape for tensor in self._space.tensors.values()}) == 1:
            shapes: dict[int, list[int]] = {position: [] for position in self._space.tensors}
            if self._space.usage.pointwise and self._resizer.is_free:
                yield Proposal("0-d tensors", partial(self._space.reshaped, shapes, {}))

    def _valid_at(self, sizes: Sizes) -> Leaves | None:
        leaves = self._space.resized(sizes, CaseRng(self._seed, "base"))
        return leaves if leaves and self._space.valid_run(leaves) else None

    def _fresh(self, base: Leaves, rng: CaseRng) -> Leaves:
        return self._with_values(base, {}, rng)

    def _with_values(self, base: Leaves, changes: dict[int, Variation], rng: CaseRng) -> Leaves:
        drawn = {}
        for position, floats in self._space.floats.items():
            variation = changes.get(position)
            if variation and (floats.rigid or (variation.signed and floats.sign)):
                raise NoSuchInput
            # Where a cut in a running total falls among ties, as in top-p, is a convention.
            if (
                variation
                and variation.ties
                and {"sort", "cumsum"} <= self._space.usage.reached[position]
            ):
                raise NoSuchInput
            drawn[position] = floats.draw(base[position].shape, rng, variation and variation.change)
        return self._space.changed(base, drawn)

    def _varied(
        self, variation: Variation, positions: list[int], base: Leaves | None = None
    ) -> Proposal:
        about = variation.about
        if len(positions) == 1 < len(self._space.floats):
            about += f" in {self._space.names[positions[0]]}"
        free = [p for p in positions if not self._space.floats[p].rigid] or positions
        make = partial(self._with_values, base or self.base, dict.fromkeys(free, variation))
        return Proposal(about, make, variation.extreme, gradients=not variation.ties)

    def _one_at_a_time(self) -> Iterator[Proposal]:
        floats = self._space.floats
        for variation in (*values.ONE_AT_A_TIME, *values.FAR_OFFSETS, *values.PAST_FLOAT16):
            for position in floats:
                dtype = floats[position].given.dtype
                if variation in values.SIGNS_AND_SCALES and len(floats) == 1:
                    continue
                if variation in values.FAR_OFFSETS and dtype.itemsize < 4:
                    continue
                multiplied = self._space.usage.reached[position] & PRODUCTS
                # In a product it would pass the -1e6 or -1e9 that honest kernels mask with.
                if variation is values.PAST_ANY_HALF and multiplied:
                    continue
                if variation not in values.PAST_FLOAT16 or (
                    dtype == torch.float16 and not multiplied
                ):
                    yield self._varied(variation, [position])

    def _knees(self) -> Iterator[Proposal]:
        tried = set()
        for knee in self._space.usage.knees:
            sources = sorted(knee.sources & self._space.floats.keys())
            groups = [([position], knee.factor) for position in sources]
            # Under a root, as in Adam, a sum is small only if all its terms are, and squared.
            if knee.factor < 1 < len(sources):
                groups.append((sources, knee.factor**2))
            for positions, factor in groups:
                decade = round(math.log10(factor))
                if 0 < abs(decade) <= _MOST_DECADES and (*positions, decade) not in tried:
                    tried.add((*positions, decade))
                    about = f"values at which {knee.about}"
                    yield self._varied(Variation(about, values.scaled(factor)), positions)

    def _opposed(self, rng: CaseRng) -> Leaves:
        """Their products are then all far below 0."""
        free = [p for p, floats in self._space.floats.items() if floats.is_plain][:2]
        shifts = (Variation("", values.shifted(sizes)) for sizes in (6, -6))
        return self._with_values(self.base, dict(zip(free, shifts, strict=False)), rng)

    def _odd_values(self) -> Iterator[Proposal]:
        """A tile's padding shows only beside values that it differs from."""
        free = [p for p, floats in self._space.floats.items() if not floats.sign]
        for variation in (values.NEGATIVE, values.FAR_NEGATIVE, values.POSITIVE, values.LARGE):
            if self.odd and free:
                chosen = free[:1] if variation is values.FAR_NEGATIVE else free
                proposal = self._varied(variation, chosen, self.odd)
                yield Proposal(f"sizes off the tile, {proposal.about}", proposal.make, extreme=True)
        for base in self.long if free else ():
            for variation in (values.LARGE, values.LAST_OUTLIER):
                proposal = self._varied(
                    variation, free if variation is values.LARGE else free[:1], base
                )
                yield Proposal(f"a long axis, {proposal.about}", proposal.make, extreme=True)

    def _special(
        self, about: str, position: int, change: Callable[..., Tensor], base: Leaves
    ) -> Proposal:
        def make(rng: CaseRng) -> Leaves:
            leaves = self._fresh(base, rng)
            return self._space.changed(leaves, {position: change(leaves[position], rng=rng)})

        return Proposal(about, make, extreme=True, gradients=False, special=True)

    def _masks(self, position: int) -> Iterator[Proposal]:
        mask, name = self._space.masks[position], self._space.names[position]

        def make(pattern: masks.Pattern, polarity: bool, base: Leaves, rng: CaseRng) -> Leaves:
            varied = mask.vary(base[position], pattern, polarity, rng)
            return self._space.changed(self._fresh(base, rng), {position: varied})

        for number, (about, pattern) in enumerate(masks.PATTERNS.items()):
            for base in self._with_longest(position) if number < 2 else [self.base]:
                for polarity in mask.polarities:
                    yield Proposal(f"{about} in {name}", partial(make, pattern, polarity, base))

    def _with_longest(self, position: int) -> list[Leaves]:
        """The base, and the inputs in which this argument's rows are longer."""
        width = self.base[position].shape[-1]
        return [
            self.base,
            *[leaves for leaves in self.long if leaves[position].shape[-1] > width][:1],
        ]

    def _integers(self, position: int) -> Iterator[Proposal]:
        space = self._space
        kind = space.integers[position]
        # Beside a padded table, a longer length could reach the padding.
        capped = position not in space.usage.places and any(
            other.padding is not None for p, other in space.integers.items() if p != position
        )

        def make(pattern: integers.Pattern, base: Leaves, rng: CaseRng) -> Leaves | None:
            run = space.run(base)
            high = space.greatest(position, run.usage) if run else None
            drawn = kind.draw(base[position].shape, high, rng, pattern)
            if capped:
                drawn = torch.minimum(drawn, base[position])
            return space.changed(self._fresh(base, rng), {position: drawn})

        for number, (about, pattern) in enumerate(integers.PATTERNS.items()):
            for base in (self.base, self.odd) if number == 0 and self.odd else (self.base,):
                yield Proposal(f"{about} in {space.names[position]}", partial(make, pattern, base))

    def _segments(self, position: int) -> Iterator[Proposal]:
        space, name = self._space, self._space.names[position]
        segments = space.segments[position]
        alike = [p for p, s in space.segments.items() if torch.equal(s.given, segments.given)]
        owner, dim = segments.of

        def make(pattern: integers.Pattern | None, least: int, rng: CaseRng) -> Leaves:
            size, total = len(self.base[position]), self.base[owner].shape[dim]
            drawn = segments.draw(size, total, rng, pattern, least)
            changes = {p: drawn.to(self.base[p].dtype, copy=True) for p in alike}
            return space.changed(self._fresh(self.base, rng), changes)

        if position != alike[0]:
            return
        patterns = integers.PATTERNS
        yield Proposal(f"other segments in {name}", partial(make, None, 1))
        for about, pattern in (
            ("segments of 1", patterns["the least value throughout"]),
            ("segments around whole tiles", patterns["values around whole tiles"]),
            ("segments of whole tiles", patterns["whole tiles"]),
        ):
            yield Proposal(f"{about} in {name}", partial(make, pattern, 1))
        if self._empty and len(alike) == len(space.segments):
            pattern = patterns["both ends of the range"]
            yield Proposal(f"empty segments in {name}", partial(make, pattern, 0), gradients=False)

    def _scalar(self, position: int, value: Any, rng: CaseRng) -> Leaves | None:
        """One that the reference ignores is the kernel's own, such as a block size."""
        fresh = self._fresh(self.base, rng)
        leaves = self._space.changed(fresh, {position: value})
        before, after = self._space.run(fresh), self._space.run(leaves)
        return leaves if before and after and not after.agrees_with(before) else None

    def _laid_out(
        self, layout: str, positions: list[int], rng: CaseRng, large: bool = False
    ) -> Leaves | None:
        free = [p for p, floats in self._space.floats.items() if floats.is_plain]
        changes = dict.fromkeys(free[:1] if large else (), values.HUGE)
        base = self.base if self._space.derived else self._with_values(self.base, changes, rng)
        moved = {position: laid_out(layout, base[position], rng) for position in positions}
        if all(_placement(moved[p]) == _placement(base[p]) for p in positions):
            return None
        return self._space.changed(base, moved)

    def _lengths(self, axis: Axis) -> Iterator[Proposal]:
        assert self._resizer is not None
        size, name = self._resizer.base[axis[0]], self._resizer.name(axis)
        rng = CaseRng(self._seed, "lengths", axis)
        near = (size + 8 if size >= 16 else size + 3, 1, size - 1, size + 1, 2 * size, 2)
        for wanted in dict.fromkeys(near):
            if wanted > 0:
                yield Proposal(f"{name} changed", partial(self._resized, axis, wanted))
        longest = 1100 if self._small else 5000
        if self._small and self._resizer.depth(axis):  # each row may be a program
            longest = 300
        for block in (128, 256, 1024, 4096):
            if 2 * size < block < longest:
                wanted = block + rng.python.choice((1, 3, 7, 9))
                yield Proposal(f"{name} long", partial(self._long, axis, wanted))

    def _resized(self, axis: Axis, wanted: int, rng: CaseRng) -> Leaves | None:
        assert self._resizer is not None
        sizes = self._resizer.with_size(self._resizer.base, axis, wanted)
        return self._space.resized(sizes, rng) if sizes else None

    def _all_long(self, rng: CaseRng) -> Leaves | None:
        """A grid of tiles needs more than two each way to tell a product from a sum."""
        assert self._resizer is not None
        sizes, found = self._resizer.base, None
        for wanted in (67, 131):
            for number, axis in enumerate(self._resizer.axes):
                size = wanted + 2 * number
                changed = (
                    self._resizer.with_size(sizes, axis, size) if size > sizes[axis[0]] else None
                )
                leaves = self._space.resized(changed, rng) if changed else None
                if not (changed and leaves and _largest(leaves) <= _LONG_ELEMENTS):
                    continue
                run = self._space.run(leaves)
                if (
                    run
                    and run.usage.largest <= _LONG_ELEMENTS
                    and run.usage.operations < _FEW_OPERATIONS
                ):
                    sizes, found = changed, leaves
        return found

    def _long(self, axis: Axis, wanted: int, rng: CaseRng) -> Leaves | None:
        """The other axes are made short, to pay for it."""
        assert self._resizer is not None
        sizes = self._resizer.base
        for other in self._resizer.axes:
            short = 3 if self._resizer.depth(other) else 16
            if other != axis and sizes[other[0]] > short:
                changed = self._resizer.with_size(sizes, other, short)
                sizes = changed if changed and self._resizer.accepts(changed) else sizes
        longer = self._resizer.with_size(sizes, axis, wanted)
        return self._space.resized(longer, rng) if longer else None


def _masked_start(tensor: Tensor, rng: CaseRng) -> Tensor:
    return values.with_masked_start(tensor)


def _largest(leaves: Leaves) -> int:
    return max((leaf.numel() for leaf in leaves if isinstance(leaf, Tensor)), default=0)


def _placement(tensor: Tensor) -> tuple[Any, ...]:
    strides = [
        stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1
    ]
    return tensor.storage_offset(), strides
