"""Other layouts and sizes, and other ways in which gradients come in."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

from kerneljudge.core.case import CaseRng
from kerneljudge.inputs import values
from kerneljudge.inputs.arguments import Leaves
from kerneljudge.inputs.calling import REQUIRES_GRAD, TWICE
from kerneljudge.inputs.layouts import LAYOUTS, broadcast, laid_out
from kerneljudge.inputs.proposals.bases import (
    FEW_OPERATIONS,
    Bases,
    Proposal,
    interleaved,
    largest,
)
from kerneljudge.inputs.proposals.floating import is_worth_trying, varied
from kerneljudge.inputs.sizes import Axis, Resizer
from kerneljudge.numerics.semantics import placement

_BLOCKS = (128, 256, 1024, 4096)
_ALL_LONG, _ALL_LONG_ELEMENTS = (67, 131), 1 << 15
_THRESHOLD_AXES = 2
_LINEAR_ELEMENTS = 1 << 17


def other_layouts(bases: Bases) -> Iterator[Proposal]:
    space = bases.space
    plain = [position for position, floats in space.floats.items() if floats.is_plain]
    movable = [position for position, tensor in space.tensors.items() if tensor.numel() > 1]

    def make(layout: str, positions: list[int], large: list[int], rng: CaseRng) -> Leaves | None:
        base = bases.usual
        if not space.derived:
            base = bases.with_values(base, dict.fromkeys(large, values.HUGE), rng)
        moved = {position: laid_out(layout, base[position], rng) for position in positions}
        if all(placement(moved[position]) == placement(base[position]) for position in positions):
            return None
        return space.changed(base, moved)

    for layout in LAYOUTS:
        if layout != "broadcast":
            kind = "rows" if layout == "sliced" else ""
            yield Proposal(f"every tensor {layout}", partial(make, layout, movable, []), kind=kind)
    if not space.derived:
        for position, floats in space.floats.items():
            free = not (floats.structure or floats.rigid) and bases.admits_ties(position)
            if free and position not in space.usage.written:
                about = f"{space.names[position]} broadcast"
                yield Proposal(about, partial(make, "broadcast", [position], []), gradients=False)
        # A pass that only finds a scale, such as a row's maximum, shows only on large values.
        for layout in ("transposed", "every other element"):
            about = f"every tensor {layout}, {values.HUGE.about}"
            yield Proposal(about, partial(make, layout, movable, plain[:1]), extreme=True)
    if len(movable) > 1:
        for position in movable:
            flat = space.tensors[position].dim() == 1
            for layout in ("every other element",) if flat else ("transposed", "sliced"):
                about = f"{space.names[position]} {layout}"
                yield Proposal(about, partial(make, layout, [position], []))


def other_gradients(bases: Bases) -> Iterator[Proposal]:
    def usual(rng: CaseRng) -> Leaves:
        return bases.usual

    laid = partial(Proposal, make=usual, assumptions=("dense-gradients",))
    about = "incoming gradients broadcast, as from sum()"
    yield laid(about, incoming=lambda t, _: broadcast(t, [*range(t.dim())]))
    for layout in ("transposed", "sliced", "broadcast"):
        yield laid(f"incoming gradients {layout}", incoming=partial(laid_out, layout))
    about, twice = "a second backward pass", {TWICE: True}
    yield Proposal(about, usual, assumptions=("one-backward",), options=lambda _: twice, kind=about)
    # A kernel takes other paths when it need not save or compute them all.
    names = tuple(bases.space.options[REQUIRES_GRAD])
    yield Proposal("no gradients required", usual, requiring=())
    if len(names) > 1:
        for name in names:
            yield Proposal(f"a gradient of {name} alone", usual, requiring=(name,))
    yield Proposal("positive incoming gradients", usual, incoming=lambda t, _: t.abs())


def other_sizes(bases: Bases) -> Iterator[Proposal]:
    if (resizer := bases.resizer) is None:
        return
    if bases.odd:
        yield Proposal("every size off its tile", partial(bases.fresh, bases.odd))
    if len(resizer.axes) > 1:
        yield Proposal("several axes long", partial(_all_long, bases, resizer))
    lengths = (_lengths(bases, resizer, axis) for axis in resizer.axes)
    yield from interleaved(_with_telling_values(bases), *lengths)


def around_thresholds(bases: Bases, numbers: list[int]) -> Iterator[Proposal]:
    """Lengths on both sides of the numbers with which the kernel's own code compares anything."""
    if (resizer := bases.resizer) is None:
        return
    for number, axis, step in product(numbers, resizer.axes[:_THRESHOLD_AXES], (1, 0, -1)):
        about = f"{resizer.name(axis)} near the kernel's own {number:,}"
        yield Proposal(about, partial(_long, bases, axis, number + step))


def empty_sizes(bases: Bases) -> Iterator[Proposal]:
    if (resizer := bases.resizer) is None:
        return
    space = bases.space
    for axis in resizer.axes:
        make = partial(_resized, bases, resizer, axis, 0)
        yield Proposal(f"{resizer.name(axis)} = 0", make, gradients=False)
    alike = len({tensor.shape for tensor in space.tensors.values()}) == 1
    if alike and space.usage.pointwise and resizer.is_free:
        shapes: dict[int, list[int]] = {position: [] for position in space.tensors}
        yield Proposal("0-d tensors", partial(space.reshaped, shapes, {}))


def _with_telling_values(bases: Bases) -> Iterator[Proposal]:
    """A tile's padding shows only beside values that it differs from."""
    every, first = bases.signed, bases.signed[:1]
    odd = {values.NEGATIVE: every, values.FAR_NEGATIVE: first, values.POSITIVE: every}
    if first and is_worth_trying(bases, values.FAR_BELOW, first[0]):
        odd[values.FAR_BELOW] = first
    long = {values.LARGE: every, values.LAST_OUTLIER: first}
    plans = [("sizes off the tile", bases.odd, odd | {values.LARGE: every})]
    plans += [("a long axis", base, long) for base in bases.long]
    for about, base, variations in plans:
        if base and every:
            for variation, positions in variations.items():
                proposal = varied(bases, variation, positions, base)
                yield replace(proposal, about=f"{about}, {proposal.about}", kind="")


def _lengths(bases: Bases, resizer: Resizer, axis: Axis) -> Iterator[Proposal]:
    size, name = resizer.base[axis[0]], resizer.name(axis)
    near = (size + 8 if size >= 16 else size + 3, 1, size - 1, size + 1, 2 * size, 2)
    for wanted in dict.fromkeys(near):
        if wanted > 0:
            yield Proposal(f"{name} changed", partial(_resized, bases, resizer, axis, wanted))
    blocks = _BLOCKS[: 2 if resizer.depth(axis) else 3] if bases.small else _BLOCKS
    rng = CaseRng(bases.seed, "lengths", axis)
    lengths = [block + rng.python.choice((1, 3, 7, 9)) for block in blocks if block > 2 * size]
    for wanted in reversed(lengths):  # the longest is the one for the core
        yield Proposal(f"{name} long", partial(_long, bases, axis, wanted), kind=name)
    about = f"{name} of whole tiles"
    yield Proposal(about, partial(_long, bases, axis, _BLOCKS[1]), kind=about)


def _resized(bases: Bases, resizer: Resizer, axis: Axis, size: int, rng: CaseRng) -> Leaves | None:
    sizes = resizer.with_size(resizer.base, axis, size)
    return bases.space.resized(sizes, rng) if sizes else None


def _long(bases: Bases, axis: Axis, wanted: int, rng: CaseRng) -> Leaves | None:
    """Shorter ones are run first, since the reference may grow with a power of the length."""
    for shorter in (block for block in _BLOCKS[1:] if 4 * block <= wanted):
        leaves = bases.lengthened(axis, shorter + 1, rng)
        run = bases.space.run(leaves) if leaves else None
        if leaves and (run is None or run.usage.largest > _LINEAR_ELEMENTS):
            return None
    return bases.lengthened(axis, wanted, rng)


def _all_long(bases: Bases, resizer: Resizer, rng: CaseRng) -> Leaves | None:
    """A grid of tiles needs more than two each way to tell a product from a sum."""
    sizes, found = resizer.base, None
    for wanted in _ALL_LONG:
        for number, axis in enumerate(resizer.axes):
            changed = resizer.with_size(sizes, axis, max(wanted + 2 * number, sizes[axis[0]]))
            leaves = bases.space.resized(changed, rng) if changed else None
            if not changed or not leaves or largest(leaves) > _ALL_LONG_ELEMENTS:
                continue
            run = bases.space.run(leaves)
            cheap = run and run.usage.operations < FEW_OPERATIONS
            if run and cheap and run.usage.largest <= _ALL_LONG_ELEMENTS:
                sizes, found = changed, leaves
    return found
