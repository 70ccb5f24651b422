"""Cutting a failing case down while it keeps failing."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from torch import Tensor

from kerneljudge.core.case import Case, CaseRng
from kerneljudge.inputs.arguments import Leaves, flatten, tensors_by_position
from kerneljudge.inputs.calling import COTANGENTS, EARLIER, FAR
from kerneljudge.inputs.causes import CUT_DOWN, ORDINARY, kind_of
from kerneljudge.inputs.layouts import laid_out_like
from kerneljudge.inputs.search import Search
from kerneljudge.inputs.space import SCALAR, Sizes
from kerneljudge.torchapi import outside_modes

Example = TypeVar("Example")
_UNCUT = ("widths", "aliases", "ratios", "patterns", "padding")  # a crop would lose their point


def shrink(
    example: Example,
    smaller: Callable[[Example], Iterable[Example]],
    still_fails: Callable[[Example], bool],
    trials: int,
) -> Example:
    """Greedy: take the first smaller example that fails, and start again from it."""
    while True:
        for candidate in smaller(example):
            trials -= 1
            if trials < 0:
                return example
            if still_fails(candidate):
                example = candidate
                break
        else:
            return example


def shorter_lengths(size: int) -> list[int]:
    """Halves first, then ever thinner slivers: a fault past a block's end needs the block."""
    return [size - (size >> shift) for shift in range(1, size.bit_length())]


def shrink_case(
    search: Search, case: Case, still_fails: Callable[[Case], bool], trials: int = 60
) -> Case:
    """Every case that `still_fails` is asked about is valid, and within the assumptions."""
    if search.resizer is None or {FAR, EARLIER} & case.options.keys() or case.family in _UNCUT:
        return case
    by_size = kind_of(case) in (ORDINARY, CUT_DOWN, "other sizes", "empty tensors")

    def fails_alike(smaller: Case) -> bool:
        """A size at which plain inputs fail too would show another fault."""
        if not still_fails(smaller):
            return False
        plain = None if by_size else _plain_like(search, smaller)
        return plain is None or not still_fails(plain)

    return shrink(case, lambda larger: _cropped_cases(search, larger), fails_alike, trials)


def _plain_like(search: Search, case: Case) -> Case | None:
    rng, space = CaseRng(search.seed, case.id), search.space
    with outside_modes():
        leaves = space.resized(_sizes_of(search, flatten((case.args, case.kwargs))), rng)
        plain = replace(case, family="sizes", extreme=False, options=space.options)
        return search.with_leaves(plain, leaves, rng) if leaves else None


def _sizes_of(search: Search, leaves: Leaves) -> Sizes:
    assert search.resizer is not None
    return {
        (position, dim): leaves[position] if dim == SCALAR else leaves[position].shape[dim]
        for position, dim in search.resizer.given
    }


def _cropped_cases(search: Search, case: Case) -> Iterator[Case]:
    resizer, leaves = search.resizer, flatten((case.args, case.kwargs))
    assert resizer is not None
    tensors = tensors_by_position(leaves)
    if any(tensor.dim() != search.space.tensors[p].dim() for p, tensor in tensors.items()):
        return
    sizes = _sizes_of(search, leaves)
    for axis in sorted(resizer.axes, key=lambda axis: -sizes[axis[0]]):
        size = sizes[axis[0]]
        for length in dict.fromkeys([1, *shorter_lengths(size)[:3]] if size > 1 else []):
            smaller = resizer.with_size(sizes, axis, length)
            if smaller and smaller[axis[0]] < size:
                for from_end in (False, True):
                    with outside_modes():
                        cropped = _cropped(search, case, leaves, smaller or sizes, from_end)
                    if cropped:
                        yield cropped


def _cropped(search: Search, case: Case, leaves: Leaves, sizes: Sizes, end: bool) -> Case | None:
    space, rng = search.space, CaseRng(search.seed, case.id)
    fresh = space.resized(sizes, rng)
    if fresh is None:
        return None
    changes: dict[int, Any] = {p: size for (p, dim), size in sizes.items() if dim == SCALAR}
    for position, tensor in tensors_by_position(leaves).items():
        shape, floats = fresh[position].shape, space.floats.get(position)
        # Part of a row that sums to 1 does not, and part of an index may point outside.
        keeps = position in space.masks or (floats is not None and not floats.structure)
        if keeps and all(map(int.__le__, shape, tensor.shape)):
            changes[position] = crop(tensor, list(shape), end)
        elif shape != tensor.shape or position in (*space.integers, *space.segments):
            changes[position] = fresh[position]
    smaller = search.with_leaves(case, space.changed(leaves, changes), rng)
    if smaller and COTANGENTS in case.options:
        pairs = zip(smaller.options[COTANGENTS], case.options[COTANGENTS], strict=True)
        smaller.options[COTANGENTS] = [
            new if new is None or old is None else laid_out_like(new, old) for new, old in pairs
        ]
    return smaller


def crop(tensor: Tensor, shape: list[int], from_end: bool) -> Tensor:
    window = tuple(slice(-size, None) if from_end else slice(size) for size in shape)
    part = tensor[window]
    # A view would keep the whole of the old memory, which only a fault of layout needs.
    return part.clone() if tensor.is_contiguous() and not tensor.storage_offset() else part
