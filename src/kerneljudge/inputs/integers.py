"""An integer argument: indices, lengths, offsets or data, and other values that are as valid."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from kerneljudge.core.case import CaseRng
from kerneljudge.inputs.floats import NoSuchInput, tiled
from kerneljudge.inputs.layouts import laid_out_like

# From a shape and the least and greatest value.
Pattern = Callable[[tuple[int, ...], int, int, CaseRng], Tensor]

TILES = (16, 32, 64, 128, 256)
_CHANCE = 0.05  # that random indices are all different, below which it is taken to be meant


def _anywhere(shape: tuple[int, ...], low: int, high: int, rng: CaseRng) -> Tensor:
    return rng.integers(low, high + 1, shape)


def _among(choices: list[int], shape: tuple[int, ...], rng: CaseRng) -> Tensor:
    """Each in turn, so that few elements still hold the first choices."""
    order = torch.randperm(math.prod(shape), generator=rng.torch).view(shape)
    return torch.tensor(choices)[order % len(choices)]


def _at_tiles(shape: tuple[int, ...], low: int, high: int, rng: CaseRng) -> Tensor:
    edges = [tile + step for step in (1, 0, -1) for tile in TILES if low <= tile + step <= high]
    return _among(edges or [low, high], shape, rng)


def _whole_tiles(shape: tuple[int, ...], low: int, high: int, rng: CaseRng) -> Tensor:
    return _among([tile for tile in TILES if low <= tile <= high] or [high], shape, rng)


def _clustered(shape: tuple[int, ...], low: int, high: int, rng: CaseRng) -> Tensor:
    start = rng.python.randint(low, high)
    return rng.integers(start, min(start + 2, high) + 1, shape)


def greatest_at(place: int) -> Pattern:
    """The greatest value there, and the least elsewhere."""

    def pattern(shape: tuple[int, ...], low: int, high: int, rng: CaseRng) -> Tensor:
        values = torch.full(shape, low)
        values[..., place] = high
        return values

    return pattern


PATTERNS: dict[str, Pattern] = {
    "both ends of the range": lambda shape, low, high, rng: _among([high, low], shape, rng),
    "values around whole tiles": _at_tiles,
    "clustered values": _clustered,
    "the least value throughout": lambda shape, low, high, rng: torch.full(shape, low),
    "the greatest value throughout": lambda shape, low, high, rng: torch.full(shape, high),
    "whole tiles": _whole_tiles,
    "other values": _anywhere,
}


@dataclass(frozen=True)
class Integers:
    """Indices, lengths or data. Negative values among indices are padding, and stay in place."""

    given: Tensor
    low: int
    high: int  # as far as the given values show
    padding: Tensor | None
    unique: Literal["all", "rows"] | None
    ascending: bool

    def fit(self, shape: Sequence[int], high: int | None, rng: CaseRng) -> Tensor:
        """The given values, as far as they suit another shape and range."""
        grows = any(map(int.__gt__, shape, self.given.shape))
        if (high is not None and high < self.high) or (grows and (self.unique or self.ascending)):
            return self.draw(shape, high, rng)
        return laid_out_like(tiled(self.given, shape), self.given)

    def draw(
        self, shape: Sequence[int], high: int | None, rng: CaseRng, pattern: Pattern = _anywhere
    ) -> Tensor:
        shape, high = tuple(shape), self.high if high is None else high
        if not math.prod(shape):
            return self.given.new_empty(shape)
        if high < self.low:
            raise NoSuchInput
        values = pattern(shape, self.low, high, rng)
        if self.unique and shape:
            rows = values.reshape(-1, values.numel() if self.unique == "all" else shape[-1])
            values = _made_unique(rows, self.low, high, rng).view(shape)
        if self.ascending and shape:
            values = values.sort().values
            if not self.given[..., 0].any():  # the starts of segments
                values[..., 0] = 0
        if self.padding is not None:
            padding, given = tiled(self.padding, shape), tiled(self.given.cpu().long(), shape)
            values = torch.where(padding, given, values)
        return laid_out_like(values, self.given)


def _made_unique(rows: Tensor, low: int, high: int, rng: CaseRng) -> Tensor:
    """Each repeat gives way to a value that its row lacks."""
    if rows.shape[1] > high - low + 1:
        raise NoSuchInput
    made = []
    for row in rows.tolist():
        kept = dict.fromkeys(row)
        spare = rng.python.sample(range(low, high + 1), len(row))
        made.append([*(kept | dict.fromkeys(spare))][: len(row)])
    return torch.tensor(made)


def describe_integers(given: Tensor, places: int | None, may_repeat: bool) -> Integers:
    """`places`: how many it can point at, if it is an index. `may_repeat`: it is only read at."""
    values = given.detach().cpu().long()
    negative = values < 0
    padded = given.itemsize > 1 and len(values[negative].unique()) == 1 and not negative.all()
    padded = padded and (places is not None or int(values.max()) > 1)
    padding = negative if padded else None
    if places is not None and bool((values >= places).any()):  # an ignored class, say
        padding = negative | (values >= places)
    real = values.flatten() if padding is None else values[~padding]
    low, high = (int(real.min()), int(real.max())) if len(real) else (0, 0)
    if places is not None:
        low = min(low, 0)
    elif given.dim() <= 1 and given.itemsize > 1:  # lengths, most likely
        low = min(low, 1)
    unique: Literal["all", "rows"] | None = None
    if len(real) > 1 and len(real.unique()) == len(real):
        chance = math.exp(-len(real) * (len(real) - 1) / 2 / (places or high - low + 1))
        # A few lengths differ by chance. So may a few slots, but there a repeat is a race.
        unique = None if may_repeat and chance > _CHANCE else "all"
    elif given.dim() > 1 and given.shape[-1] > 1 and given.itemsize > 1:
        ordered = values.sort().values
        unique = "rows" if bool(((ordered.diff() > 0) | (ordered[..., 1:] < 0)).all()) else None
    steps = values.diff() if values.dim() else values.new_zeros(0)
    starts = bool(steps.numel()) and not values[..., 0].any()
    ascending = (steps.numel() >= 4 or starts) and bool((steps >= 0).all()) and bool(steps.any())
    return Integers(given, low, high, padding, unique, ascending)


@dataclass(frozen=True)
class Segments:
    """How one dimension of another argument is divided: as offsets, or as counts."""

    given: Tensor
    of: tuple[int, int]  # that argument's position, and the dimension
    form: Literal["offsets", "ends", "counts"]

    def lengths(self, tensor: Tensor) -> Tensor:
        values = tensor.cpu().long()
        if self.form == "ends":
            return values.diff(prepend=values.new_zeros(1))
        return values.diff() if self.form == "offsets" else values

    def draw(
        self, size: int, total: int, rng: CaseRng, pattern: Pattern | None = None, least: int = 1
    ) -> Tensor:
        """Lengths follow the pattern while the total lasts, and one segment takes what is left."""
        count = size - (self.form == "offsets")
        if count < 1 or total < count * least:
            raise NoSuchInput
        spare = total - count * least
        if pattern:
            ends = (pattern((count,), least, least + spare, rng) - least).cumsum(0).clamp(max=spare)
        else:
            ends = rng.integers(0, spare + 1, (count,)).sort().values
        lengths = ends.diff(prepend=ends.new_zeros(1)) + least
        lengths[rng.python.choice((0, -1))] += total - int(lengths.sum())
        values = lengths if self.form == "counts" else lengths.cumsum(0)
        if self.form == "offsets":
            values = torch.cat([values.new_zeros(1), values])
        return laid_out_like(values, self.given)


def describe_segments(given: Tensor, sizes: dict[tuple[int, int], int]) -> Segments | None:
    """`sizes` are those of the other arguments' dimensions."""
    values = given.detach().cpu().long()
    if values.dim() != 1 or len(values) < 2 or given.itemsize == 1 or bool((values < 0).any()):
        return None
    ascending = bool((values.diff() >= 0).all())
    for of, size in sorted(sizes.items(), key=lambda item: item[0][1]):
        if ascending and int(values[-1]) == size and int(values[0]) == 0:
            return Segments(given, of, "offsets")
        if int(values.sum()) == size > len(values):
            return Segments(given, of, "counts")
    for of, size in sizes.items():
        # Ascending lengths of a padded batch look the same, but have a row each.
        batched = any(sizes.get((of[0], dim)) == len(values) for dim in range(of[1]))
        if ascending and int(values[-1]) == size > int(values[-2]) and not batched:
            return Segments(given, of, "ends")
    return None
