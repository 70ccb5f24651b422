"""The families of invented cases: what each tries, and which assumption leaves it out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

from torch import Tensor

from kerneljudge.core.assumptions import WIDER
from kerneljudge.core.case import Arguments
from kerneljudge.inputs.arguments import Leaves, tensors_by_position
from kerneljudge.inputs.proposals import discrete, floating, forms, indifferent
from kerneljudge.inputs.proposals.bases import Bases, Proposal
from kerneljudge.inputs.space import InputSpace


@dataclass(frozen=True)
class Scope:
    """What a search has been told of its problem."""

    assume: tuple[str, ...]
    thorough: bool
    draw: Callable[[int], Arguments] | None  # other arguments, where a problem draws its own
    drawn: bool  # the caller has varied those draws itself, and calls its model in its own way


def families(bases: Bases, scope: Scope, first_round: bool) -> dict[str, Iterator[Proposal]]:
    space = bases.space
    varies, is_free = not space.derived, not scope.drawn
    empty = "nonempty" not in scope.assume
    wanted = {
        "values": (varies, floating.other_values(bases, scope.drawn)),
        "signs": (varies, floating.one_sign(bases, scope.drawn)),
        "sizes": (varies, forms.other_sizes(bases)),
        "structure": (varies, discrete.other_structures(bases, empty)),
        "layouts": (not space.strides, forms.other_layouts(bases)),
        "scalars": (varies, discrete.scalars(bases)),
        "ratios": (
            varies and "sizes" not in scope.assume,
            chain(discrete.ratios(bases), discrete.divisors(bases)),
        ),
        "special": (varies, floating.special_values(bases)),
        "gradients": (bool(space.options), forms.other_gradients(bases)),
        "draws": (True, floating.other_draws(bases, scope.draw)),
        "patterns": (varies and is_free, floating.without_patterns(bases)),
        "padding": (is_free and first_round, indifferent.unread_elements(bases)),
        "widths": (is_free and first_round, indifferent.other_widths(bases)),
        "again": (varies and is_free, indifferent.updated_in_place(bases)),
        "aliases": (varies and is_free and scope.thorough, indifferent.aliases(bases)),
        "empty": (first_round, forms.empty_sizes(bases)),
    }
    return {
        name: proposals
        for name, (is_wanted, proposals) in wanted.items()
        if is_wanted and not is_assumed(ASSUMED_AWAY_BY.get(name), scope.assume)
    }


ASSUMED_AWAY_BY = {
    "sizes": "sizes",
    "thresholds": "sizes",
    "structure": "structure",
    "layouts": "contiguous",
    "scalars": "scalars",
    "ratios": "scalars",
    "special": "finite",
    "patterns": "pattern",
    "padding": "finite-padding",
    "widths": "types",
    "again": "no-updates",
    "aliases": "no-aliasing",
    "empty": "nonempty",
}


def is_assumed(word: str | None, assume: tuple[str, ...]) -> bool:
    return word is not None and (word in assume or WIDER.get(word) in assume)


def narrowest_assumption(space: InputSpace, family: str, leaves: Leaves) -> str | None:
    """The one that leaves these inputs out, and the fewest others."""
    tensors = tensors_by_position(leaves)
    if family == "layouts" and any(
        _has_sparse_rows(tensor) and not _has_sparse_rows(space.tensors[position])
        for position, tensor in tensors.items()
    ):
        return "dense-rows"
    is_outside = family in ("structure", "sizes") and not space.in_range
    if is_outside and any(
        _is_out_of_range(tensors[position], space.tensors[position]) for position in space.integers
    ):
        return "in-range"
    # Triton compiles an integer of 1 as a constant, which many a kernel has never met.
    if family == "sizes" and any(
        size == 1 < given
        for position, tensor in tensors.items()
        for size, given in zip(tensor.shape, space.tensors[position].shape, strict=False)
    ):
        return "no-unit-sizes"
    return ASSUMED_AWAY_BY.get(family)


def _has_sparse_rows(tensor: Tensor) -> bool:
    return tensor.dim() > 0 and tensor.shape[-1] > 1 and tensor.stride(-1) != 1


def _is_out_of_range(tensor: Tensor, given: Tensor) -> bool:
    values, known = tensor.long(), given.long()
    return bool(((values < known.min()) | (values > known.max())).any())
