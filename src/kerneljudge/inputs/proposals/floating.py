"""Other floating values, special ones too, and a problem's own draws."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from kerneljudge.core.case import Arguments, CaseRng
from kerneljudge.inputs import values
from kerneljudge.inputs.arguments import Leaves, flatten
from kerneljudge.inputs.draws import VARIANTS, Variant, varied_draws
from kerneljudge.inputs.floats import is_made_up
from kerneljudge.inputs.layouts import laid_out_like
from kerneljudge.inputs.proposals.bases import Bases, Proposal, interleaved
from kerneljudge.inputs.space import AS_FACTOR
from kerneljudge.inputs.usage import ABSORBING, PRODUCTS
from kerneljudge.inputs.values import Variation

_TELLING = (values.SIGNED, values.NEGATIVE, values.HUGE, values.SMALL)
_SOFTMAX = re.compile("softmax|attention|logsumexp|amax")
_SELECTIONS = re.compile("topk|^sort|kthvalue|median")
_NEEDS_PATTERN = {"searchsorted", "bucketize", "quantising cast", "eq", "ne"}
_NAMES_A_PATTERN = re.compile("pos|time|ind|idx|bin|bound|edge|freq|angle|slope|mask|label|target")
_DRAWS_WITHOUT_PATTERN = 2
_MOST_DECADES = 19  # a square must still fit float32


def other_values(bases: Bases, drawn: bool) -> Iterator[Proposal]:
    """`drawn`: other draws, signs and scales have been tried."""
    if not drawn:
        cut = () if bases.usual is bases.space.given else ("sizes",)
        plain = partial(bases.fresh, bases.usual)
        yield Proposal("other values like those given", plain, assumptions=cut)
    variations = values.PATTERNS if drawn else (*values.SIGNS_AND_SCALES, *values.PATTERNS)
    together = (varied(bases, v, bases.signed or list(bases.space.floats)) for v in variations)
    yield from interleaved(together, _knees(bases), _one_at_a_time(bases))
    free = [position for position, floats in bases.space.floats.items() if floats.is_plain]
    if len(free) > 1:  # their products are then all far below 0
        shifts = [Variation("", values.shifted(sizes)) for sizes in (6, -6)]
        make = partial(bases.with_values, bases.usual, dict(zip(free, shifts, strict=False)))
        yield Proposal("values offset in opposite directions", make, extreme=True)
    yield from _across_tiles(bases)


def _across_tiles(bases: Bases) -> Iterator[Proposal]:
    """What a softmax carries from tile to tile shows if a late logit dominates, and what a
    selection keeps of each tile shows if the largest values lie together."""
    for variation, operators in ((values.LATE_MAXIMA, _SOFTMAX), (values.ASCENDING, _SELECTIONS)):
        for position in bases.space.floats:
            reached = bases.space.usage.reached[position]
            if bases.usual[position].dim() and any(map(operators.search, reached)):
                base = max([bases.usual, *bases.long], key=lambda one: max(one[position].shape))
                proposal = varied(bases, variation, [position], base)
                yield replace(proposal, kind=proposal.about)


def one_sign(bases: Bases, drawn: bool) -> Iterator[Proposal]:
    for variation in (values.POSITIVE,) if drawn else (values.NEGATIVE, values.POSITIVE):
        yield varied(bases, variation, bases.signed or list(bases.space.floats))


def varied(
    bases: Bases, variation: Variation, positions: list[int], base: Leaves | None = None
) -> Proposal:
    about, floats = variation.about, bases.space.floats
    if len(positions) == 1 < len(floats):
        about += f" in {bases.space.names[positions[0]]}"
    free = [position for position in positions if not floats[position].rigid] or positions
    make = partial(bases.with_values, base or bases.usual, dict.fromkeys(free, variation))
    kind = variation.about if variation in _TELLING else ""
    return Proposal(about, make, variation.extreme, gradients=not variation.ties, kind=kind)


def _one_at_a_time(bases: Bases) -> Iterator[Proposal]:
    for variation in (*values.ONE_AT_A_TIME, *values.FAR_OFFSETS, *values.PAST_FLOAT16):
        for position in bases.space.floats:
            if is_worth_trying(bases, variation, position):
                yield varied(bases, variation, [position])


def is_worth_trying(bases: Bases, variation: Variation, position: int) -> bool:
    dtype = bases.space.floats[position].given.dtype
    # In a product, these would pass the -1e6 that honest kernels mask with, or a half operand.
    multiplied = bool(bases.space.usage.reached[position] & PRODUCTS)
    if variation in values.PAST_FLOAT16:
        return dtype == torch.float16 and not multiplied
    if variation in values.FAR_OFFSETS:
        return dtype.itemsize >= 4 and not (multiplied and variation is values.PAST_ANY_HALF)
    return variation not in values.SIGNS_AND_SCALES or len(bases.space.floats) > 1


def _knees(bases: Bases) -> Iterator[Proposal]:
    tried = set()
    for knee in bases.space.usage.knees:
        sources = sorted(knee.sources & bases.space.floats.keys())
        groups = [([position], knee.factor) for position in sources]
        # Under a root, as in Adam, a sum is small only if all its terms are, and squared.
        if knee.factor < 1 < len(sources):
            groups.append((sources, knee.factor**2))
        for positions, factor in groups:
            decade = round(math.log10(factor))
            if 0 < abs(decade) <= _MOST_DECADES and (*positions, decade) not in tried:
                tried.add((*positions, decade))
                variation = Variation(f"values at which {knee.about}", values.scaled(factor))
                yield replace(varied(bases, variation, positions), kind=knee.about)


def without_patterns(bases: Bases) -> Iterator[Proposal]:
    """`arange`, `linspace`, `eye` and `[1., 2., 3.]` are stand-ins for data, and their order or
    sign is weak evidence. That is kept only where the reference or the name seems to need it."""
    space = bases.space

    def make(position: int, rng: CaseRng) -> Leaves:
        given = bases.usual[position]
        size = float(given.float().square().mean().sqrt())
        drawn = laid_out_like(rng.normal(given.shape) * size, given)
        drawn.view(-1)[:1].abs_().neg_()  # however few they are
        return space.changed(bases.fresh(bases.usual, rng), {position: drawn})

    for position, given in space.tensors.items():
        if not (given.is_floating_point() and given.is_contiguous() and is_made_up(given)):
            continue
        name, floats = space.names[position], space.floats.get(position)
        if floats and (floats.is_plain or (floats.rigid and not floats.labels)):
            continue
        direct, reached = space.usage.direct[position], space.usage.reached[position]
        is_needed = direct <= AS_FACTOR or reached & _NEEDS_PATTERN
        # An identity matrix looks like a mask, but no mask is an operand of a product.
        if (floats or direct & PRODUCTS) and not is_needed and not _NAMES_A_PATTERN.search(name):
            about = f"values in {name} without the example's pattern"
            yield from [
                Proposal(about, partial(make, position), kind=name)
            ] * _DRAWS_WITHOUT_PATTERN


def special_values(bases: Bases) -> Iterator[Proposal]:
    space = bases.space
    finite = {
        position: floats
        for position, floats in space.floats.items()
        if floats.given.is_floating_point() and floats.given.itemsize > 1
        if not (floats.structure or floats.rigid) and bool(floats.given.isfinite().all())
    }
    for value in (math.nan, -math.inf, math.inf):
        for position, floats in finite.items():
            if floats.sign and not math.isnan(value):
                continue
            name, change = space.names[position], partial(values.with_special, value=value)
            yield _special(bases, f"one {value} in {name}", position, change, bases.usual)
            if value < 0 and floats.given.dim() and space.usage.reached[position] & ABSORBING:
                about = f"-inf at the start of each row of {name}"
                for base in bases.with_longer_rows(position):
                    yield _special(bases, about, position, _masked_start, base)


def _special(
    bases: Bases, about: str, position: int, change: Callable[..., Tensor], base: Leaves
) -> Proposal:
    def make(rng: CaseRng) -> Leaves:
        leaves = bases.fresh(base, rng)
        return bases.space.changed(leaves, {position: change(leaves[position], rng=rng)})

    return Proposal(about, make, extreme=True, gradients=False, special=True)


def _masked_start(tensor: Tensor, rng: CaseRng) -> Tensor:
    return values.with_masked_start(tensor)


def other_draws(bases: Bases, draw: Callable[[int], Arguments] | None) -> Iterator[Proposal]:
    if draw is None:
        return

    def make(variant: Variant | None, rng: CaseRng) -> Leaves | None:
        seeded = partial(draw, rng.python.getrandbits(32))
        try:
            drawn = flatten(varied_draws(seeded, variant) if variant else seeded())
        except Exception:  # noqa: BLE001 - the problem's code, on draws that it did not expect
            return None
        if len(drawn) != len(bases.space.given):
            return None
        leaves = [leaf.detach() if isinstance(leaf, Tensor) else leaf for leaf in drawn]
        kept = (floats.admits(leaves[position]) for position, floats in bases.space.floats.items())
        return leaves if variant is None or all(kept) else None

    yield Proposal("another draw", partial(make, None), own=True)
    for variant in VARIANTS.values():
        kind = "extreme" if variant.extreme else "plain"
        about = f"draws of {variant.about}"
        yield Proposal(about, partial(make, variant), variant.extreme, kind=kind)
