"""Stand-ins for a given input that is too large to judge whole."""

from copy import copy
from dataclasses import replace
from functools import partial

from torch import Tensor

from kerneljudge.core.case import Arguments, Case, CaseRng
from kerneljudge.inputs.arguments import Leaves, flatten, tensors_by_position
from kerneljudge.inputs.proposals.bases import Bases, Proposal
from kerneljudge.inputs.search import Search
from kerneljudge.inputs.sizes import Axis
from kerneljudge.inputs.space import SCALAR

_MOST_ELEMENTS = 1 << 24  # in any one tensor of the reference


def stand_ins(search: Search, name: str, arguments: Arguments) -> list[Case] | None:
    """For each axis, a case with that one at its length in `arguments` and the others short.

    None unless every size that differs from the search's own can be shown so.
    """
    resizer, large = search.resizer, flatten(arguments)
    if resizer is None or not _is_alike(search.space.given, large):
        return None
    lengths = {
        (position, dim): large[position] if dim == SCALAR else large[position].shape[dim]
        for position, dim in resizer.given
    }
    free = {slot for axis in resizer.axes for slot in axis}
    if any(lengths[slot] != resizer.base[slot] for slot in lengths.keys() - free):
        return None
    roomy = copy(search)
    roomy.space = copy(search.space)
    roomy.space.most_elements = _MOST_ELEMENTS
    bases = Bases(roomy.space, resizer, search.seed, search.small)
    cases: list[Case] = []
    for axis in resizer.axes:
        length = max(lengths[slot] for slot in axis)
        about = f"in place of {name}, with {resizer.name(axis)} = {length:,}"
        proposal = Proposal(about, partial(_with_length, bases, axis, length, large), own=True)
        case = roomy.case("", f"stand-in/{name}/{len(cases)}", proposal)
        if case is None:
            return None
        cases.append(replace(case, role="core"))
    return cases or None


def _is_alike(given: Leaves, large: Leaves) -> bool:
    ranks = [{p: t.dim() for p, t in tensors_by_position(each).items()} for each in (given, large)]
    return len(given) == len(large) and ranks[0] == ranks[1]


def _with_length(
    bases: Bases, axis: Axis, length: int, large: Leaves, rng: CaseRng
) -> Leaves | None:
    """With the types of the large input, and with those of its scalars that are no sizes."""
    leaves = bases.lengthened(axis, length, rng)
    if leaves is None:
        return None
    sizes = {size for t in tensors_by_position(large).values() for size in (*t.shape, t.numel())}
    for position, leaf in enumerate(large):
        if isinstance(leaf, Tensor):
            leaves[position] = leaves[position].to(leaf.dtype)
        elif type(leaf) is not int or leaf not in sizes:
            leaves[position] = leaf
    return leaves
