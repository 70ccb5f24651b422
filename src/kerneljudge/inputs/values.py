"""Changes to floating values. Each takes a fresh draw and the size of the given values."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from kerneljudge.core.case import CaseRng
from kerneljudge.inputs.floats import Change


@dataclass(frozen=True)
class Variation:
    about: str
    change: Change
    extreme: bool = True
    signed: bool = False  # only for an argument that may have any sign, or be zero
    ties: bool = False  # it lands on kinks, where a gradient is a convention


def scaled(factor: float) -> Change:
    return lambda values, size, rng: values * factor


def _centred(values: Tensor) -> Tensor:
    one_sided = values.numel() > 1 and bool((values >= 0).all())
    return 2 * (values - values.mean()) if one_sided else values


def _signed(factor: float) -> Change:
    return lambda values, size, rng: _centred(values) * factor


def shifted(sizes: float) -> Change:
    return lambda values, size, rng: values + sizes * size


def _one_outlier(values: Tensor, size: float, rng: CaseRng) -> Tensor:
    flat = values.flatten().clone()
    flat[rng.python.randrange(len(flat))] = rng.python.choice((-1000, 1000)) * size
    return flat.view(values.shape)


def _outlying(dim: int, place: int | None) -> Change:
    def change(values: Tensor, size: float, rng: CaseRng) -> Tensor:
        rows: Tensor = torch.atleast_2d(values).clone()
        chosen = rng.python.randrange(rows.shape[dim]) if place is None else place
        part = rows.select(dim, chosen)
        part.copy_(100 * (part.abs() + size if dim == -1 and place is not None else part))
        return rows.view(values.shape)

    return change


def _similar_rows(values: Tensor, size: float, rng: CaseRng) -> Tensor:
    rows: Tensor = torch.atleast_2d(values)
    return (rows[..., :1, :] + rows / 64).view(values.shape)


def _sorted(descending: bool) -> Change:
    return lambda values, size, rng: (values * 8).sort(-1, descending=descending).values


def _uneven_rows(values: Tensor, size: float, rng: CaseRng) -> Tensor:
    exponents = rng.uniform((*values.shape[:-1], 1)) * 12 - 6
    return (values * exponents.exp2()).view(values.shape)


def _tied(values: Tensor, size: float, rng: CaseRng) -> Tensor:
    step = 2.0 ** round(math.log2(size) - 1)
    return (_centred(values) / step).round() * step


def _with_row(value: float) -> Change:
    def change(values: Tensor, size: float, rng: CaseRng) -> Tensor:
        rows: Tensor = torch.atleast_2d(values).clone()
        rows[..., rng.python.randrange(rows.shape[-2]), :] = value * size
        return rows.view(values.shape)

    return change


def _longest(values: Tensor) -> int:
    return max(range(values.dim()), key=lambda dim: values.shape[dim])


def _late_maxima(values: Tensor, size: float, rng: CaseRng) -> Tensor:
    late, dim = _centred(values).clone(), _longest(values)
    count = 1 + values.shape[dim] // 8
    late.narrow(dim, -count, count).mul_(1000)
    return late


def _cancelling(values: Tensor, size: float, rng: CaseRng) -> Tensor:
    """Positive for the first half of the longest dimension, and then negative."""
    large = 1000 + 100 * values / size
    if values.dim():
        dim = _longest(values)
        large.narrow(dim, 0, values.shape[dim] // 2).neg_()
    return -large


SIGNED = Variation("signed values", _signed(1), extreme=False, signed=True)
POSITIVE = Variation("positive values", lambda v, size, _: v.abs(), signed=True)
NEGATIVE = Variation("negative values", lambda v, size, _: -v.abs() - size, signed=True)
# Past the knees of clamps and activations, then past where exp overflows.
LARGE = Variation("values 8 times as large", _signed(8))
HUGE = Variation("values 128 times as large", _signed(128))
SMALL = Variation("values 256 times as small", scaled(2**-8))
FAR_NEGATIVE = Variation("values far below 0", shifted(-200), signed=True)
LAST_OUTLIER = Variation("an outlying last column", _outlying(-1, -1))
TIES = Variation("tied values", _tied, signed=True, ties=True)
ASCENDING = Variation("ascending rows", _sorted(descending=False))
LATE_MAXIMA = Variation("the last values 1,000 times as large", _late_maxima, signed=True)
ZERO_ROW = Variation("a row of zeros", _with_row(0), signed=True, ties=True)
# float16 ends at 65,504. These pass it in a square, in a sum, and on the way to a small sum.
LARGE_SQUARES = Variation(
    "values past 256", lambda v, size, _: (260 + 40 * v.abs() / size).copysign(v), signed=True
)
LARGE_SUMS = Variation("values near 1,000", lambda v, size, _: 1000 + 100 * v / size, signed=True)
CANCELLING = Variation("large values that cancel", _cancelling, signed=True)

# For all arguments together.
SIGNS_AND_SCALES = (SIGNED, LARGE, SMALL, HUGE)
PATTERNS = (
    TIES,
    Variation("values far above 0", shifted(30), signed=True),
    Variation("similar rows", _similar_rows),
    ASCENDING,
    Variation("descending rows", _sorted(descending=True)),
    Variation("rows of very different sizes", _uneven_rows),
    ZERO_ROW,
    Variation("a constant row", _with_row(0.7), signed=True, ties=True),
    Variation("an outlying channel", _outlying(-1, None)),
)
ONE_AT_A_TIME = (
    HUGE,
    FAR_NEGATIVE,
    Variation("one outlying element", _one_outlier),
    LAST_OUTLIER,
    Variation("an outlying last row", _outlying(-2, -1)),
    SMALL,
    Variation("all zeros", scaled(0), signed=True, ties=True),
)
PAST_FLOAT16 = (LARGE_SQUARES, LARGE_SUMS, CANCELLING)
PAST_ANY_HALF = Variation("values near 100,000", lambda v, size, _: v + 1e5, signed=True)
FAR_BELOW = Variation("values offset by -20,000 times their size", shifted(-2e4), signed=True)
# A variance taken from the mean of squares has no bits left here. Half types cannot hold it.
FAR_OFFSETS = (
    PAST_ANY_HALF,
    Variation("values offset by 10,000 times their size", shifted(1e4), signed=True),
    FAR_BELOW,
)


def with_special(tensor: Tensor, value: float, rng: CaseRng) -> Tensor:
    """One element, not the last of any dimension: what follows it shows how far it spreads."""
    changed = tensor.clone()
    changed[tuple(rng.python.randrange(max(1, size - 1)) for size in tensor.shape)] = value
    return changed


def sprinkled(*specials: float) -> Change:
    def change(values: Tensor, size: float, rng: CaseRng) -> Tensor:
        flat = values.flatten().clone()
        # Few, so that most sums stay finite; and at the ends, where loops start and stop.
        places = [0, -1, *(rng.python.randrange(len(flat)) for _ in range(3))]
        for number, place in enumerate(rng.python.sample(places, 4)):
            flat[place] = specials[number % len(specials)]
        return flat.view(values.shape)

    return change


def with_masked_start(tensor: Tensor, dim: int = -1) -> Tensor:
    """As masked scores are: -inf for a leading stretch that covers whole tiles."""
    changed = tensor.clone()
    changed.narrow(dim, 0, tensor.shape[dim] * 2 // 3).fill_(-math.inf)
    return changed


def masked(values: Tensor, size: float, rng: CaseRng) -> Tensor:
    """A masked start along the longest dimension, and -inf here and there."""
    hidden = rng.uniform(values.shape) < 0.1
    if values.dim():
        longest = _longest(values)
        hidden.select(longest, -1).fill_(False)
        values = with_masked_start(values, longest)
    return values.masked_fill(hidden, -math.inf)
