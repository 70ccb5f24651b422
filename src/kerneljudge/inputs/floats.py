"""A floating argument: the structure that it shows, and other values that keep it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from kerneljudge.core.case import CaseRng
from kerneljudge.inputs.layouts import laid_out_like
from kerneljudge.numerics.tensors import as_real

# New values from a fresh draw, and the size of the given ones.
Change = Callable[[Tensor, float, CaseRng], Tensor]
Restore = Callable[[Tensor], Tensor]

_SAMPLED = 1 << 14
_SCREENED = 1 << 20  # the first rows of a larger tensor show its structure
_MOST_DRAWN = 1_048_573  # more values repeat these. It is prime, so no stride meets its period
_ENOUGH = 8  # fewer elements show an order or a sign by chance
_FEW_LABELS = 3  # such as -1 and 1
_FILLING = 1e4  # a mask's stand-in for infinity is at least this large


class NoSuchInput(Exception):
    """An argument cannot take this form and keep its structure."""


@dataclass(frozen=True)
class Floats:
    given: Tensor
    sample: Tensor  # of its ordinary values, sorted
    sign: int  # 1 or -1 if every value must have it
    structure: dict[str, Restore]  # by its words, what gives other values a property of these
    rigid: bool  # its values stay: a matrix that is solved with or factored, or labels
    labels: bool = False

    @property
    def size(self) -> float:
        return float(self.sample.double().square().mean().sqrt()) or 1.0

    @property
    def is_plain(self) -> bool:
        """Whether any values will do."""
        return not (self.sign or self.structure or self.rigid)

    @property
    def kept(self) -> list[str]:
        """What all its values have in common with the given ones, in words."""
        if self.rigid:
            return ["as given"]
        return [*{1: ["positive"], -1: ["negative"], 0: []}[self.sign], *self.structure]

    @property
    def is_constant(self) -> bool:
        return bool(self.sample[0] == self.sample[-1])

    def admits(self, tensor: Tensor) -> bool:
        """Whether other values have the sign and the range that these must."""
        values = as_real(tensor)
        if _within_one in self.structure.values() and bool((values > 1).any()):
            return False
        return not bool((self.sign * values < 0).any())

    def draw(self, shape: Sequence[int], rng: CaseRng, change: Change | None = None) -> Tensor:
        """Distributed like the given values, then changed."""
        if self.labels:
            return laid_out_like(tiled(self.given, shape).clone(), self.given)
        if self.rigid:
            if len(shape) != self.given.dim() or any(map(int.__gt__, shape, self.given.shape)):
                raise NoSuchInput
            return laid_out_like(self.given[tuple(map(slice, shape))].clone(), self.given)
        parts = [self._part(shape, rng, change) for _ in range(1 + self.given.is_complex())]
        if self.given.is_complex():
            return laid_out_like(torch.complex(*parts), self.given)
        top = torch.finfo(self.given.dtype).max
        values = parts[0].where(parts[0].isinf(), parts[0].clamp(-top, top))
        return laid_out_like(values, self.given)

    def _part(self, shape: Sequence[int], rng: CaseRng, change: Change | None) -> Tensor:
        values = self._fresh(tuple(shape), rng)
        if not values.numel():
            return values
        if change:
            values = change(values, self.size, rng)
        if self.sign:
            values = self.sign * values.abs().clamp(min=torch.finfo(self.given.dtype).tiny)
        if values.dim() == self.given.dim():
            for restore in self.structure.values():
                values = restore(values)
        return values

    def _fresh(self, shape: tuple[int, ...], rng: CaseRng) -> Tensor:
        sample, count = self.sample, math.prod(shape)
        if count > _MOST_DRAWN:
            drawn = self._fresh((_MOST_DRAWN,), rng)
            return drawn.repeat(math.ceil(count / _MOST_DRAWN))[:count].view(shape)
        if self.is_constant:  # ones and zeros hide a weight or a bias that is left out
            value = float(sample[0])
            fresh = value * (0.5 + rng.uniform(shape)) if value else rng.normal(shape)
            return fresh.to(sample.dtype)
        place = rng.uniform(shape).to(sample.dtype) * (len(sample) - 1)
        below = place.long().clamp(max=len(sample) - 2)
        return torch.lerp(sample[below], sample[below + 1], place - below)


def describe_floats(given: Tensor, keeps_sign: bool, rigid: bool) -> Floats:
    """`keeps_sign`: if all its values are positive, that is no accident of `torch.rand`."""
    values = as_real(given)
    fixed = _fixed_elements(values)
    sample = (values if fixed is None else values[~fixed]).flatten()
    sample = sample[:: 1 + len(sample) // _SAMPLED | 1].sort().values
    if not len(sample):
        sample = values.new_zeros(1)
    low, high = float(sample[0]), float(sample[-1])
    from_zero = len(sample) >= _ENOUGH and low < high / 4 and _is_flat(sample)
    sign = 0
    if low >= 0 < high and (keeps_sign or not from_zero):
        sign = 1
    elif high <= 0 > low:
        sign = -1
    if given.is_complex() or not values.numel():
        return Floats(given, sample, 0, {}, rigid)
    few = len(sample) >= _ENOUGH and 1 < len(sample.unique()) <= _FEW_LABELS
    if few and torch.equal(values, values.round()):
        return Floats(given, sample, 0, {}, rigid=True, labels=True)
    structure = _structure(values, torch.finfo(given.dtype).eps)
    if sign > 0 and high <= 1 and low < 1:
        structure = {"at most 1": _within_one} | structure
    if fixed is not None:
        structure = {"with its zeros or its filling in place": _keeping(values, fixed)} | structure
    sign = sign or int(bool(structure) and low >= 0 < high)
    return Floats(given, sample, sign, structure, rigid)


def is_whole(tensor: Tensor) -> bool:
    """Whether floating values are labels or a mask."""
    if not tensor.is_floating_point() or tensor.itemsize == 1:
        return False
    start = torch.atleast_1d(tensor)[:1].flatten()[:_SAMPLED]  # most tensors fail at once
    return all(torch.equal(part, part.round()) for part in (start, tensor))


def is_made_up(tensor: Tensor) -> bool:
    """Whether it holds a few typed numbers, an even ramp or an identity matrix."""
    values = as_real(tensor)
    if values.numel() < _ENOUGH:
        return values.numel() > 1
    if values.dim() == 2 and torch.equal(values, torch.eye(*values.shape, dtype=values.dtype)):
        return True
    ramp = torch.linspace(values.flatten()[0], values.flatten()[-1], values.numel())
    rounding = 4 * torch.finfo(tensor.dtype).eps * float(ramp.abs().max())
    return bool(ramp[0] != ramp[-1]) and float((values.flatten() - ramp).abs().max()) <= rounding


def has_structure(tensor: Tensor) -> bool:
    """Whether it shows a structure that the search keeps, and that scaling each element spoils."""
    if not tensor.is_floating_point() or tensor.itemsize == 1 or tensor.numel() < 2:
        return False
    if tensor.dim() > 2 or (tensor.dim() == 2 and tensor.shape[0] != tensor.shape[1]):
        tensor = tensor[: max(_ENOUGH, _SCREENED // tensor[0].numel())]
    return is_whole(tensor) or bool(_structure(as_real(tensor), torch.finfo(tensor.dtype).eps))


def tiled(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """Cut short, or repeated, along each dimension."""
    if not tensor.numel() and 0 not in shape:
        raise NoSuchInput
    if len(shape) != tensor.dim():
        return tensor.flatten()[0].expand(tuple(shape)).clone()
    for dim, size in enumerate(shape):
        if size != tensor.shape[dim]:
            if not tensor.shape[dim]:
                raise NoSuchInput
            tensor = tensor.index_select(
                dim, torch.arange(size).to(tensor.device) % tensor.shape[dim]
            )
    return tensor


def _is_flat(sample: Tensor) -> bool:
    even = torch.linspace(0, float(sample[-1]), len(sample))
    allowed = float(sample[-1]) * (0.02 + 2 / math.sqrt(len(sample)))
    return float((sample - even).abs().max()) < allowed


def _fixed_elements(values: Tensor) -> Tensor | None:
    """Where zeros or a mask's filling are many enough to be meant."""
    if values.numel() < 4:
        return None
    filled = ~values.isfinite()
    lowest = values.nan_to_num(0, 0, 0).min()
    if lowest <= -_FILLING and float((values == lowest).float().mean()) > 0.02:
        filled |= values == lowest
    zeros = values == 0
    if 0.1 < float(zeros.float().mean()) < 1:
        filled |= zeros
    return filled if filled.any() and not filled.all() else None


def _keeping(given: Tensor, fixed: Tensor) -> Restore:
    filling = given[fixed][0]
    triangles = [
        (cut, diagonal)
        for cut, diagonal in ((torch.triu, 1), (torch.triu, 0), (torch.tril, -1), (torch.tril, 0))
        if given.dim() > 1 and torch.equal(fixed, cut(torch.ones_like(fixed), diagonal))
    ]

    def restore(values: Tensor) -> Tensor:
        for cut, diagonal in triangles:
            return values.masked_fill(cut(torch.ones_like(values).bool(), diagonal), filling)
        return torch.where(tiled(fixed, values.shape), tiled(given, values.shape), values)

    return restore


def _within_one(values: Tensor) -> Tensor:
    """A probability or a decay. What was made large comes close to 1."""
    return values.where(values < 1, values / (1 + values))


def _structure(values: Tensor, eps: float) -> dict[str, Restore]:
    if values.numel() < 2 or bool((values == values.flatten()[0]).all()):
        return {}
    found: dict[str, Restore] = {}
    if torch.equal(values, values.round()) and float(values.abs().max()) < 1 / eps:
        found["whole"] = torch.round
    if values.numel() >= _ENOUGH and bool((values.frexp()[0] == 0.5).all()):
        found["powers of two"] = lambda v: v.abs().log2().round().exp2()
    found |= _repeats(values)
    square = values.dim() > 1 and values.shape[-1] == values.shape[-2] > 1
    if square and torch.allclose(values, values.mT, rtol=4 * eps, atol=0):
        found["symmetric"] = _symmetric
    for dim in reversed(range(values.dim())):
        if values.shape[dim] > 1:
            along = _along(values, dim, 8 * eps + 1e-6)
            found |= {f"{words} along dimension {dim}": made for words, made in along.items()}
    return found


def _symmetric(values: Tensor) -> Tensor:
    if values.shape[-1] != values.shape[-2]:
        raise NoSuchInput
    return values.tril() + values.tril(-1).mT


def _repeats(values: Tensor) -> dict[str, Restore]:
    """Rotary tables hold each angle twice, and a kernel may read either."""
    width = values.shape[-1]
    if width % 2 or width < 4:
        return {}
    if torch.equal(*values.chunk(2, -1)):
        return {
            "in equal halves": lambda v: v[..., torch.arange(v.shape[-1]) % -(-v.shape[-1] // 2)]
        }
    if torch.equal(values[..., ::2], values[..., 1::2]):
        return {"in equal pairs": lambda v: v[..., torch.arange(v.shape[-1]) // 2 * 2]}
    return {}


def _along(values: Tensor, dim: int, within: float) -> dict[str, Restore]:
    lines = values.movedim(dim, -1)
    length = lines.shape[-1]

    def holds(test: Callable[[Tensor], Tensor]) -> bool:
        """The first line spares reading the rest, nearly always."""
        return all(bool(test(part).all()) for part in (lines[(0,) * (lines.dim() - 1)], lines))

    def is_one(total: Callable[[Tensor], Tensor]) -> bool:
        return holds(lambda part: (total(part) - 1).abs() < within)

    found: dict[str, Restore] = {}
    if values.numel() // length * (length - 1) >= _ENOUGH - 1:
        ascending = holds(lambda part: part.diff() >= 0)
        descending = holds(lambda part: part.diff() <= 0)
        if ascending and descending:
            return {"constant": lambda v: v.narrow(dim, 0, 1).expand(v.shape)}
        if ascending or descending:
            found["sorted"] = lambda v: v.sort(dim, descending=descending).values
    if is_one(lambda part: part.sum(-1)):
        found["summing to 1"] = lambda v: v.abs() / v.abs().sum(dim, keepdim=True)
    elif is_one(lambda part: part.norm(dim=-1)):
        found["of unit length"] = lambda v: v / v.norm(dim=dim, keepdim=True)
    elif is_one(lambda part: 1 + part.logsumexp(-1) / (1 + math.log(length))):
        found["log-probabilities"] = lambda v: v.log_softmax(dim)
    return found
