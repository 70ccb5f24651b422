"""Changes to floating values. Each takes a fresh draw and the size of the given values."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from kerneljudge.core.case import CaseRng
from kerneljudge.search.floats import Change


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
        rows = torch.atleast_2d(values).clone()
        chosen = rng.python.randrange(rows.shape[dim]) if place is None else place
        part = rows.select(dim, chosen)
        part.copy_(100 * (part.abs() + size if dim == -1 and place is not None else part))
        return rows.view(values.shape)

    return change


def _similar_rows(values: Tensor, size: float, rng: CaseRng) -> Tensor:
    rows = torch.atleast_2d(values)
    return (rows[..., :1, :] + rows / 64).view(values.shape)


def _sorted(descending: bool) -> Change:
    return lambda values, size, rng: (8 * values).sort(-1, descending=descending).values


def _uneven_rows(values: Tensor, size: float, rng: CaseRng) -> Tensor:
    return values * 2 ** (12 * rng.uniform((*values.shape[:-1], 1)) - 6).view(
        (*values.shape[:-1], 1)[: values.dim()]
    )


def _tied(values: Tensor, size: float, rng: CaseRng) -> Tensor:
    step = 2.0 ** round(math.log2(size) - 1)
    return (_centred(values) / step).round() * step


def _with_row(value: float) -> Change:
    def change(values: Tensor, size: float, rng: CaseRng) -> Tensor:
        rows = torch.atleast_2d(values).clone()
        rows[..., rng.python.randrange(rows.shape[-2]), :] = value * size
        return rows.view(values.shape)

    return change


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

TOGETHER = (
    SIGNED,
    LARGE,
    NEGATIVE,
    SMALL,
    HUGE,
    TIES,
    POSITIVE,
    Variation("values far above 0", shifted(30), signed=True),
    Variation("similar rows", _similar_rows),
    Variation("ascending rows", _sorted(descending=False)),
    Variation("descending rows", _sorted(descending=True)),
    Variation("rows of very different sizes", _uneven_rows),
    Variation("a row of zeros", _with_row(0), signed=True, ties=True),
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
# A variance taken from the mean of squares has no bits left here. Half types cannot hold it.
FAR_OFFSETS = (
    Variation("values offset by 10,000 times their size", shifted(1e4), signed=True),
    Variation("values offset by -20,000 times their size", shifted(-2e4), signed=True),
)


def with_special(tensor: Tensor, value: float, rng: CaseRng) -> Tensor:
    """One element, not the last of any dimension: what follows it shows how far it spreads."""
    changed = tensor.clone()
    changed[tuple(rng.python.randrange(max(1, size - 1)) for size in tensor.shape)] = value
    return changed


def with_masked_start(tensor: Tensor) -> Tensor:
    """As masked scores are: -inf for a stretch of each row that covers whole tiles."""
    changed = tensor.clone()
    changed[..., : tensor.shape[-1] * 2 // 3] = -math.inf
    return changed
