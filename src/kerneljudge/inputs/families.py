"""The families of invented cases: what each tries, and which assumption leaves it out."""

from collections.abc import Callable, Iterable, Iterator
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
        if is_wanted and not is_assumed([ASSUMED_AWAY_BY.get(name, "")], scope.assume)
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


def assumptions_excluding(space: InputSpace, family: str, leaves: Leaves) -> tuple[str, ...]:
    """Those that leave these inputs out, the narrowest first."""
    pairs = [(tensor, space.tensors[p]) for p, tensor in tensors_by_position(leaves).items()]
    words = []
    if family == "layouts" and any(
        _has_sparse_rows(t) and not _has_sparse_rows(g) for t, g in pairs
    ):
        words.append("dense-rows")
    is_outside = family in ("structure", "sizes") and not space.in_range
    if is_outside and any(_is_out_of_range(leaves[p], space.tensors[p]) for p in space.integers):
        words.append("in-range")
    # Triton compiles an integer of 1 as a constant, which many a kernel has never met.
    if family == "sizes" and any(_has_new_unit_size(*pair) for pair in pairs):
        words.append("no-unit-sizes")
    if family in ("sizes", "thresholds") and space.has_narrow_rows(leaves):
        words.append("wide-rows")
    if family in ASSUMED_AWAY_BY:
        words.append(ASSUMED_AWAY_BY[family])
    return tuple(words)


def is_assumed(words: Iterable[str], assume: tuple[str, ...]) -> bool:
    return any(word in assume or WIDER.get(word) in assume for word in words)


def _has_new_unit_size(tensor: Tensor, given: Tensor) -> bool:
    return any(size == 1 < known for size, known in zip(tensor.shape, given.shape, strict=False))


def _has_sparse_rows(tensor: Tensor) -> bool:
    return tensor.dim() > 0 and tensor.shape[-1] > 1 and tensor.stride(-1) != 1


def _is_out_of_range(tensor: Tensor, given: Tensor) -> bool:
    values, known = tensor.long(), given.long()
    return bool(((values < known.min()) | (values > known.max())).any())
