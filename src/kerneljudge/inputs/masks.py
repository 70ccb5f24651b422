"""An argument with two values: booleans, zeros and ones, or zeros and -inf."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from kerneljudge.core.case import CaseRng
from kerneljudge.inputs.floats import NoSuchInput
from kerneljudge.inputs.layouts import laid_out_like
from kerneljudge.numerics.tensors import as_real

# Which elements are kept, from those that were.
Pattern = Callable[[Tensor, CaseRng], Tensor]


def _last(count: int) -> Pattern:
    return lambda kept, rng: kept & (kept.flip(-1).cumsum(-1).flip(-1) <= count)


def _without_block(kept: Tensor, rng: CaseRng) -> Tensor:
    width, kept = kept.shape[-1], kept.clone()
    kept[..., max(1, width // 4) : width * 3 // 4] = False
    return kept


def _without_row(kept: Tensor, rng: CaseRng) -> Tensor:
    rows = kept.reshape(-1, kept.shape[-1]).clone()
    rows[rng.python.randrange(len(rows))] = False
    return rows.view(kept.shape)


def _scattered(kept: Tensor, rng: CaseRng) -> Tensor:
    return kept & ((rng.uniform(kept.shape) < 0.5) | _last(1)(kept, rng))


PATTERNS: dict[str, Pattern] = {
    "all but the last 5 of each row masked": _last(5),
    "a block masked": _without_block,
    "all but the first of each row masked": lambda kept, rng: kept & (kept.cumsum(-1) <= 1),
    "scattered elements masked": _scattered,
    "a whole row masked": _without_row,
}


@dataclass(frozen=True)
class Mask:
    given: Tensor
    nonzero: float  # its other value
    causal: bool | None  # if it is a triangle: whether the nonzero value is the lower one
    counted: bool  # every row has as many nonzeros, as one-hot labels do

    @property
    def polarities(self) -> tuple[bool, ...]:
        """Nothing shows whether a nonzero keeps an element or hides it, so both are tried."""
        if self.counted:
            return ()
        if self.causal is not None:
            return (self.causal,)
        return (False,) if self.nonzero < 0 else (True, False)

    def fit(self, shape: Sequence[int]) -> Tensor:
        """Stretched, which keeps a padded row padded at its end."""
        flags = as_real(self.given) != 0
        if len(shape) != flags.dim() or (self.counted and shape[-1] != flags.shape[-1]):
            raise NoSuchInput
        for dim, size in enumerate(shape):
            flags = flags.index_select(dim, torch.arange(size) * flags.shape[dim] // max(1, size))
        if self.causal is not None:
            flags = torch.ones_like(flags).tril(max(0, shape[-1] - shape[-2])) == self.causal
        return self._from_flags(flags)

    def vary(self, mask: Tensor, pattern: Pattern, polarity: bool, rng: CaseRng) -> Tensor:
        kept = (as_real(mask) != 0) == polarity
        return self._from_flags(pattern(kept, rng) == polarity)

    def _from_flags(self, flags: Tensor) -> Tensor:
        values = torch.zeros(flags.shape, dtype=torch.float64).masked_fill(flags, self.nonzero)
        return laid_out_like(values, self.given)


def describe_mask(given: Tensor) -> Mask | None:
    if not given.dim() or not given.numel() or given.is_complex():
        return None
    if len(as_real(given[(0,) * (given.dim() - 1)]).unique()) > 2:  # most fail in their first row
        return None
    values = as_real(given)
    flags = values != 0
    nonzero = float(values[flags][0]) if flags.any() else 1.0
    if given.dtype != torch.bool:
        two_valued = (nonzero == 1 or nonzero <= -1e4) and bool((values[flags] == nonzero).all())
        # Floating ones are a weight, and zeros a bias or a counter.
        constant = not flags.any() or (
            flags.all() and (given.is_floating_point() or given.dim() < 2)
        )
        if not two_valued or constant or given.numel() < 4:
            return None
    causal = None
    if given.dim() > 1 and min(given.shape[-2:]) > 1:
        lower = torch.ones_like(flags).tril()
        causal = next((side for side in (True, False) if torch.equal(flags, lower == side)), None)
    counts = flags.sum(-1).flatten()
    even = len(counts) > 3 and bool((counts == counts[0]).all())
    counted = even and 0 < int(counts[0]) < given.shape[-1]
    # The same padding in every row is no count.
    counted = counted and not bool((flags == flags.reshape(-1, flags.shape[-1])[0]).all())
    return Mask(given, nonzero, causal, counted)
