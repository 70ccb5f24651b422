"""The rounding noise of adding many terms, in any order."""

import math
from functools import lru_cache

import torch
from torch import Tensor

from kerneljudge.numerics.formats import ROUNDING, Arithmetic

# Up to this many terms, even errors that all agree stay within the limit on independent ones.
FEW_TERMS = 12
_SAMPLED_SUMS = 8
# One float32 accumulator over a million like terms is 1% off, which would hide a fault of that
# size. Parallel kernels split such a sum: at worst into blocks, whose totals one accumulator adds.
_LONGEST_RUN, _SMALLEST_BLOCK = 2**16, 256


def typical_size(squares: Tensor, total: Tensor) -> Tensor:
    """√(Σterm² + result²): how large the partial sums get, whether or not the terms cancel."""
    size = total.abs() if total.is_complex() else total
    return torch.addcmul(squares, size, size).sqrt_()


def independent_noise(squares: Tensor, total: Tensor, count: Tensor | int, u: float) -> Tensor:
    """The noise of n independent roundings of partial sums, as in a plain loop."""
    return typical_size(squares, total).mul_((count + 2) ** 0.5 * (ROUNDING * u))


def reduction_noise(terms: Tensor, arithmetic: Arithmetic) -> Tensor:
    """The noise of a kernel whose job is the sum, and which therefore splits a very long one."""
    return sum_noise(terms, arithmetic, max(_LONGEST_RUN, terms.shape[-1] // _SMALLEST_BLOCK))


def sum_noise(terms: Tensor, arithmetic: Arithmetic, run: float = math.inf) -> Tensor:
    """The noise of summing over the last dimension, with at most `run` additions in a row."""
    if terms.is_complex():
        return torch.hypot(*(sum_noise(part, arithmetic, run) for part in (terms.real, terms.imag)))
    count, u = terms.shape[-1], arithmetic.u
    squares = torch.linalg.vector_norm(terms, dim=-1).square()
    if count <= FEW_TERMS:
        return independent_noise(squares, terms.sum(-1), count, u)
    partial = terms.cumsum(-1)
    # Sorted terms take the partial sums far beyond both the terms and the result.
    excursion = 3 * torch.linalg.vector_norm(partial, dim=-1).square() / count
    size = torch.maximum(squares + partial[..., -1].square(), excursion).sqrt()
    half_ulp = (u * size).unsqueeze(-1)
    absorbed = terms.abs() < half_ulp
    # Terms too small to move the sum are lost outright, and that error has one sign.
    lost = (terms * absorbed).sum(-1)
    if run < count:
        # A run's sum is smaller by this share, but for the one run that holds a huge term.
        share = run / count
        lost = torch.lerp((terms * (terms.abs() < half_ulp * share)).sum(-1), lost, share)
    # Errors that all agree come to at most n·u·size/2, so half of it serves as their deviation.
    agreeing = min(count, run) ** 2 / 4 * _alike(terms, absorbed, half_ulp)
    # No algorithm does worse than that, or loses more, so slack does not multiply these two.
    roundings = count + 2 + agreeing / arithmetic.slack**2
    return torch.hypot(ROUNDING * u * size * roundings.sqrt(), lost / arithmetic.slack)


def coherence(terms: Tensor, arithmetic: Arithmetic) -> float:
    """By what factor some sample sums are noisier than independent roundings would make them."""
    count = terms.shape[-1]
    if count <= FEW_TERMS or terms.numel() == 0:
        return 1.0
    plain = independent_noise(terms.abs().square().sum(-1), terms.sum(-1), count, arithmetic.u)
    factor = float((sum_noise(terms, arithmetic) / plain).square().nanmean().sqrt())
    return factor if 1 < factor < math.inf else 1.0


def sample_rows(tensor: Tensor, dim: int = -1) -> Tensor:
    """A few of its vectors along `dim`, evenly spread."""
    rows: Tensor = torch.atleast_2d(tensor.movedim(dim, -1))
    if rows.numel() == 0:
        return rows.new_zeros(_SAMPLED_SUMS, rows.shape[-1])
    steps = torch.arange(_SAMPLED_SUMS, device=rows.device)
    return rows[tuple(steps * size // _SAMPLED_SUMS for size in rows.shape[:-1])]


def sample_runs(tensor: Tensor, count: int) -> Tensor:
    """A few runs of `count` neighbouring values: stand-ins for terms that are hard to list."""
    if tensor.numel() == 0:
        return tensor.new_zeros(_SAMPLED_SUMS, count)
    starts = torch.arange(_SAMPLED_SUMS).unsqueeze(1) * tensor.numel() // _SAMPLED_SUMS
    return tensor.take(((starts + torch.arange(count)) % tensor.numel()).to(tensor.device))


def _alike(terms: Tensor, absorbed: Tensor, half_ulp: Tensor) -> Tensor:
    """The share of pairs of terms that round alike, so that their errors add up.

    Equal terms do. So do terms within an ULP of the sum, but only when they crowd there:
    over a wider spread, near neighbours' errors are cancelled by the others'.
    """
    first, second = _pairs(terms.shape[-1], terms.device)
    gap = (terms[..., first] - terms[..., second]).abs_()
    gap.masked_fill_(absorbed[..., first], math.inf)
    equal, near = (gap == 0).sum(-1) / len(first), (gap < half_ulp).sum(-1) / len(first)
    return torch.where(near > 0.1, near, equal).double()


@lru_cache(maxsize=16)
def _pairs(count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0), device="cpu")
    half = count // 2
    return order[:half].to(device), order[half : 2 * half].to(device)
