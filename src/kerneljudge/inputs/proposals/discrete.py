"""Other integers, masks and Python scalars."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from kerneljudge.core.case import CaseRng
from kerneljudge.inputs import integers, masks
from kerneljudge.inputs.arguments import Leaves, tensors_by_position
from kerneljudge.inputs.proposals.bases import Bases, Proposal, interleaved
from kerneljudge.inputs.scalars import other_scalars
from kerneljudge.inputs.space import SCALAR

_SEGMENT_PATTERNS = {
    "other segments": None,
    "segments of 1": integers.PATTERNS["the least value throughout"],
    "segments around whole tiles": integers.PATTERNS["values around whole tiles"],
}
_WHOLE_TILES = integers.PATTERNS["whole tiles"]


def other_structures(bases: Bases, empty: bool) -> Iterator[Proposal]:
    space = bases.space
    yield from interleaved(
        *(_masks(bases, position) for position in space.masks),
        *(_integers(bases, position) for position in space.integers),
        *(_segments(bases, position, empty) for position in space.segments),
    )


def _masks(bases: Bases, position: int) -> Iterator[Proposal]:
    mask, name = bases.space.masks[position], bases.space.names[position]

    def make(pattern: masks.Pattern, polarity: bool, base: Leaves, rng: CaseRng) -> Leaves:
        varied = mask.vary(base[position], pattern, polarity, rng)
        return bases.space.changed(bases.fresh(base, rng), {position: varied})

    for number, (about, pattern) in enumerate(masks.PATTERNS.items()):
        for base in bases.with_longer_rows(position) if number < 2 else [bases.usual]:
            for polarity in mask.polarities:
                yield Proposal(f"{about} in {name}", partial(make, pattern, polarity, base))


def _integers(bases: Bases, position: int) -> Iterator[Proposal]:
    space = bases.space
    # Beside a padded table, a longer length could reach the padding.
    capped = position not in space.usage.places and any(
        other.padding is not None for p, other in space.integers.items() if p != position
    )

    def make(pattern: integers.Pattern, base: Leaves, rng: CaseRng) -> Leaves:
        run = space.run(base)
        high = space.greatest(position, run.usage) if run else None
        drawn = space.integers[position].draw(base[position].shape, high, rng, pattern)
        if capped:
            drawn = torch.minimum(drawn, base[position])
        return space.changed(bases.fresh(base, rng), {position: drawn})

    for number, (about, pattern) in enumerate(integers.PATTERNS.items()):
        for base in (bases.usual, bases.odd) if number == 0 and bases.odd else (bases.usual,):
            yield Proposal(f"{about} in {space.names[position]}", partial(make, pattern, base))
    if position in space.usage.longest:  # the usual inputs may have no room for a tile
        about = f"lengths of whole tiles in {space.names[position]}"
        for base in (*bases.long, bases.usual):
            run = space.run(base)
            if run and (space.greatest(position, run.usage) or 0) >= min(integers.TILES):
                yield Proposal(about, partial(make, _WHOLE_TILES, base), kind=about)


def _segments(bases: Bases, position: int, empty: bool) -> Iterator[Proposal]:
    space, name = bases.space, bases.space.names[position]
    segments = space.segments[position]
    alike = [p for p, other in space.segments.items() if torch.equal(other.given, segments.given)]
    owner, dim = segments.of

    def make(pattern: integers.Pattern | None, least: int, base: Leaves, rng: CaseRng) -> Leaves:
        drawn = segments.draw(len(base[position]), base[owner].shape[dim], rng, pattern, least)
        changes = {p: drawn.to(base[p].dtype, copy=True) for p in alike}
        return space.changed(bases.fresh(base, rng), changes)

    if position != alike[0]:
        return
    for about, pattern in _SEGMENT_PATTERNS.items():
        yield Proposal(f"{about} in {name}", partial(make, pattern, 1, bases.usual))
    longest = max([bases.usual, *bases.long], key=lambda base: base[owner].shape[dim])
    about = f"segments of whole tiles in {name}"
    yield Proposal(about, partial(make, _WHOLE_TILES, 1, longest), kind=about)
    if empty and len(alike) == len(space.segments):
        ends = integers.PATTERNS["both ends of the range"]
        about = f"empty segments in {name}"
        yield Proposal(about, partial(make, ends, 0, bases.usual), gradients=False)


def scalars(bases: Bases) -> Iterator[Proposal]:
    space = bases.space

    def make(position: int, value: Any, rng: CaseRng) -> Leaves | None:
        """One that the reference ignores is the kernel's own, such as a block size."""
        fresh = bases.fresh(bases.usual, rng)
        leaves = space.changed(fresh, {position: value})
        before, after = space.run(fresh), space.run(leaves)
        return leaves if before and after and not after.agrees_with(before) else None

    sizes = {*space.sizes.values(), *(tensor.numel() for tensor in space.tensors.values())}
    counted = bool(space.integers or space.segments)
    for position, value in enumerate(bases.usual):
        is_integer, name = type(value) is int, space.names[position]
        if is_integer and space.given[position] > 4 and space.given[position] in sizes:
            continue
        for other in other_scalars(name, value, CaseRng(bases.seed, "scalar", position)):
            # A smaller count of experts or classes would leave some indices out of range.
            if not (counted and is_integer and other < value):
                yield Proposal(f"{name}={other}", partial(make, position, other), kind=name)


def ratios(bases: Bases) -> Iterator[Proposal]:
    """An integer that is the ratio of two sizes, as a group's size is, changes with the smaller."""
    space, tensors = bases.space, tensors_by_position(bases.usual)
    sizes = {(p, dim): n for p, tensor in tensors.items() for dim, n in enumerate(tensor.shape)}

    def make(position: int, value: int, groups: int, whole: int, rng: CaseRng) -> Leaves | None:
        changed = {slot: whole // value if size == groups else size for slot, size in sizes.items()}
        return space.resized(changed | {(position, SCALAR): value}, rng)

    for position, value in enumerate(bases.usual):
        if type(value) is not int or value < 2 or position in space.ignored:
            continue
        for groups in sorted({size for size in sizes.values() if size * value in sizes.values()}):
            for other in (value // 4, value // 2, 2 * value):
                if groups and other > 0 and groups * value % other == 0:
                    made = partial(make, position, other, groups, groups * value)
                    yield Proposal(f"{space.names[position]}={other}", made, kind="ratio")


def divisors(bases: Bases) -> Iterator[Proposal]:
    """An integer that divides a size, as a group's does, leaves the powers of two with it."""
    space, resizer = bases.space, bases.resizer
    if resizer is None or not resizer.is_free:
        return
    for position, value in enumerate(bases.usual):
        is_size = (position, SCALAR) in resizer.base
        if type(value) is not int or value < 4 or is_size or position in space.ignored:
            continue
        other = value + value // 2
        for axis in resizer.axes:
            parts, rest = divmod(resizer.base[axis[0]], value)
            if parts and not rest:
                changed = dict.fromkeys(axis, parts * other) | {(position, SCALAR): other}
                about = f"{space.names[position]}={other}, and {resizer.name(axis)} with it"
                yield Proposal(about, partial(space.resized, resizer.base | changed))
