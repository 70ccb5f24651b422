"""Changes to which the reference is indifferent, and so a kernel must be too."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import torch
from torch import Tensor

from kerneljudge.core.case import CaseRng
from kerneljudge.inputs.arguments import Leaves, replaced, tensors_by_position
from kerneljudge.inputs.calling import COTANGENTS, EARLIER, REQUIRES_GRAD
from kerneljudge.inputs.integers import Pattern, greatest_at
from kerneljudge.inputs.proposals.bases import Bases, Proposal
from kerneljudge.inputs.space import InputSpace
from kerneljudge.numerics.repeatable import module_buffers
from kerneljudge.numerics.tensors import deep_copy

_OTHER_WIDTH = {torch.int64: torch.int32, torch.int32: torch.int64}


def unread_elements(bases: Bases) -> Iterator[Proposal]:
    """As in the unused pages of a cache, which hold whatever was there before."""
    space = bases.space

    def make(position: int, rng: CaseRng) -> Leaves | None:
        unread = _without_gradient(space, bases.usual, position, rng)
        if unread is None or unread.all() or not unread.any():
            return None
        spoilt = bases.usual[position].masked_fill(unread, torch.nan)
        return _if_same(space, bases.usual, {position: spoilt})

    # Only integers and masks choose what is read. A value that a ReLU drops has been read.
    if space.integers or space.segments or space.masks:
        for position, floats in space.floats.items():
            if floats.is_plain and floats.given.itemsize > 1:
                about = f"NaN where the reference does not read {space.names[position]}"
                yield Proposal(about, partial(make, position), gradients=False, special=True)


def _without_gradient(
    space: InputSpace, leaves: Leaves, position: int, rng: CaseRng
) -> Tensor | None:
    options = {REQUIRES_GRAD: {"probed": position}}
    if (forward := space.run(leaves, options)) is None:
        return None
    cotangents = [
        rng.normal(result.shape).to(result) if isinstance(result, Tensor) else None
        for result in forward.results
    ]
    backward = space.run(leaves, options | {COTANGENTS: cotangents})
    gradient = backward.results[-1] if backward else None
    return gradient == 0 if isinstance(gradient, Tensor) else None


def other_widths(bases: Bases) -> Iterator[Proposal]:
    space = bases.space

    def make(position: int, dtype: torch.dtype, rng: CaseRng) -> Leaves | None:
        return _if_same(space, bases.usual, {position: bases.usual[position].to(dtype)})

    # Indices and lengths. Other integers may be packed data, whose width is their format.
    counts = {*space.usage.places, *space.usage.longest, *space.segments} - space.usage.written
    for position in sorted(counts):
        if dtype := _OTHER_WIDTH.get(space.tensors[position].dtype):
            about = f"{space.names[position]} as {str(dtype).removeprefix('torch.')}"
            yield Proposal(about, partial(make, position, dtype), kind=about)


def aliases(bases: Bases) -> Iterator[Proposal]:
    space = bases.space
    read = [p for p in space.floats if p not in space.usage.written]

    def make(output: int, source: int, rng: CaseRng) -> Leaves | None:
        leaves = bases.fresh(bases.usual, rng)
        aliased = replaced(leaves, {output: leaves[source]})
        before, after = space.run(leaves), space.run(aliased)
        if not (before and after):
            return None
        return aliased if replace(after, usage=before.usage).agrees_with(before) else None

    for output, source in product(sorted(space.usage.written), read):
        forms = {(space.tensors[p].shape, space.tensors[p].dtype) for p in (output, source)}
        if len(forms) == 1:
            about = f"{space.names[output]} the same tensor as {space.names[source]}"
            yield Proposal(about, partial(make, output, source), gradients=False)


def updated_in_place(bases: Bases) -> Iterator[Proposal]:
    """What a kernel remembers of a tensor, by its identity or its address, must not go stale."""
    space, earlier = bases.space, tensors_by_position(bases.usual)
    is_writable = all(0 not in t.stride() or t.numel() <= 1 for t in earlier.values())
    if space.arrays or space.usage.random or module_buffers(space.reference) or not is_writable:
        return

    def make(pattern: Pattern | None, rng: CaseRng) -> Leaves:
        leaves = bases.fresh(bases.usual, rng)
        changes = {}
        for position, segments in space.segments.items():
            owner, dim = segments.of
            alike = CaseRng(rng.torch.initial_seed())  # so that equal offsets stay equal
            drawn = segments.draw(len(leaves[position]), leaves[owner].shape[dim], alike, pattern)
            changes[position] = drawn.to(leaves[position])
        return space.changed(leaves, changes if bases.varies_structure else {})

    def options(leaves: Leaves) -> dict[str, object]:
        scalars = [(a, b) for a, b in zip(leaves, bases.usual, strict=True) if type(a) is int]
        same = all(now == before for now, before in scalars)
        return {EARLIER: deep_copy(list(earlier.values()))} if same else {}

    about = "after an earlier call on the same tensors, which were then updated in place"
    again = partial(Proposal, about, gradients=False, options=options)
    yield again(partial(make, None))
    if space.segments and bases.varies_structure:
        # A stale table of chunks shows only where a segment has come to need more of them.
        for place in (0, -1):
            yield again(partial(make, greatest_at(place)), kind=f"segment {place}")


def _if_same(space: InputSpace, leaves: Leaves, changes: dict[int, Tensor]) -> Leaves | None:
    changed = replaced(leaves, changes)
    before, after = space.run(leaves), space.run(changed)
    return changed if before and after and after.agrees_with(before) else None
