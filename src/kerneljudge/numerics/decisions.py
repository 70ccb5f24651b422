"""Quantising and choosing inside a function, where rounding or a tie may turn the outcome.

A *world* is one way for every close decision to go. World 0 is the truth's own. The reference is
run in each, so whatever it does with a decision, even in Python, follows from it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.noise import moderated
from kerneljudge.numerics.tensors import is_inexact, same_values

WORLDS = 13
_REACH = 5  # deviations of its noise, beyond which a value does not cross a boundary
_ROUNDINGS = {"round": torch.round, "floor": torch.floor, "ceil": torch.ceil, "trunc": torch.trunc}
_CHOICES = frozenset(("topk", "sort", "argmax", "argmin", "max", "min"))


def reach(lanes: Sequence[Tensor]) -> Tensor:
    """How far honest rounding can take each value."""
    truth, noisy = lanes[0], lanes[1:]
    if not is_inexact(truth) or noisy[0] is truth:
        return torch.zeros_like(truth, dtype=torch.float64)
    squares = torch.stack([lane - truth for lane in noisy]).square_().mean(0)
    spread = moderated(squares.sqrt_().nan_to_num_(0, 0), len(noisy))
    # Few lanes leave some spreads small by chance. Noise that is relative shows in the rest.
    relative = (spread / truth.abs())[(spread > 0) & (truth != 0)]
    if relative.numel():
        typical = relative.kthvalue(math.ceil(len(relative) / 4)).values * truth.abs()
        spread = torch.where(spread > 0, torch.maximum(spread, typical), spread)
    return spread * _REACH


def quantiser(call: Call) -> tuple[Tensor, Callable[[Tensor], Tensor]] | None:
    """If it casts to float8 or an integer, or rounds: its argument, and that map in float64."""
    name = family(call.op)
    if name in _ROUNDINGS and not call.get("decimals") and call["self"].is_floating_point():
        return call["self"], _ROUNDINGS[name]
    if name == "_to_copy":
        source, target = call["self"], call.get("dtype", call["self"].dtype)
    elif name == "copy" and isinstance(call["src"], Tensor):
        source, target = call["src"], call["self"].dtype
    else:
        return None
    if not source.is_floating_point() or target in (source.dtype, torch.bool):
        return None
    if not target.is_floating_point and not target.is_complex:
        return source, torch.trunc
    return (source, lambda values: values.to(target).double()) if target.itemsize == 1 else None


def codes_in(world: int, lanes: Sequence[Tensor], code_of: Callable[[Tensor], Tensor]) -> Tensor:
    """A value that noise can carry over a boundary takes the neighbouring code in some worlds."""
    truth = lanes[0]
    codes = code_of(truth)
    if world == 0:
        return codes
    far = reach(lanes)
    # Each has two worlds of its own, one for either direction, so that none is missed.
    half = (WORLDS - 1) // 2
    own = (_uniform(truth, seed=0) * half).floor() == (world - 1) % half
    # In the rest it moves by chance, and so crosses more often the nearer it lies.
    by_chance = (2 * _uniform(truth, seed=world) - 1) ** 3
    first = 1.0 if world <= half else -1.0
    moved = code_of(truth + far * torch.where(own, first, by_chance))
    moved = torch.where(own & (moved == codes), code_of(truth - far * first), moved)
    return torch.where(moved.isfinite(), moved, codes)


@dataclass(frozen=True)
class Choice:
    """A top-k, a sort or an argmax: the first `count` positions in the order of `keys`."""

    keys: Tensor  # the true values, along the last dimension, negated if the largest come first
    reach: Tensor
    indices: Tensor  # as the reference got them, along `dim`
    values: Tensor | None
    dim: int
    stable: bool  # equal values must keep their order
    ordered: bool  # not so for `topk(sorted=False)`

    def order_in(self, world: int) -> Tensor:
        """The chosen positions, with each run of near ties reversed, rotated or shuffled."""
        keys, order = self.keys.sort(stable=True)
        if world:
            reaches = self.reach.gather(-1, order)
            near = self._near(keys[..., 1:], keys[..., :-1], reaches[..., 1:], reaches[..., :-1])
            edge = near.new_ones((*near.shape[:-1], 1))
            starts, ends = torch.cat([edge, ~near], -1), torch.cat([~near, edge], -1)
            place = torch.arange(keys.shape[-1], device=keys.device).double() / keys.shape[-1]
            designed = {
                1: -place,
                2: torch.where(starts, 1, place),
                3: torch.where(ends, -1, place),
            }
            within = designed[world] if world in designed else _uniform(keys, seed=world)
            order = order.gather(-1, (4 * starts.cumsum(-1) + within).argsort())
        return order[..., : self.indices.shape[self.dim]]

    def accepts(self, chosen: Tensor) -> Tensor:
        """Which positions, along the last dimension, hold a value within noise of the right one."""
        inside = (chosen >= 0) & (chosen < self.keys.shape[-1])
        chosen = chosen.long().masked_fill(~inside, 0)
        best = self.keys.sort(stable=True).indices[..., : chosen.shape[-1]]
        keys = self.keys.gather(-1, chosen), self.keys.gather(-1, best)
        near = self._near(*keys, self.reach.gather(-1, chosen), self.reach.gather(-1, best))
        times = torch.zeros_like(self.keys).scatter_add_(-1, chosen, torch.ones_like(keys[0]))
        return inside & (times.gather(-1, chosen) == 1) & ((chosen == best) | near)

    def with_reach_of(self, other: "Choice", samples: int) -> "Choice":
        """Pool another estimate of the noise with the `samples` that this one holds."""
        squares = (self.reach.square() * samples + other.reach.square()) / (samples + 1)
        return replace(self, reach=squares.sqrt())

    def _near(self, first: Tensor, second: Tensor, *reaches: Tensor) -> Tensor:
        both = torch.hypot(*reaches)
        near = (first - second).abs() < both
        tied = same_values(first, second)
        # Equal inputs give equal values in any kernel, which a stable sort leaves in order.
        return near & ~tied if self.stable else near | tied


def is_choice(call: Call) -> bool:
    if family(call.op) not in _CHOICES or "dim" not in call.named or call.written():
        return False
    return call["self"].dim() > 0 and call["self"].numel() > 0 and call.get("k") != 0


def choice_of(call: Call, lanes: Sequence[Tensor], result: Any) -> Choice:
    values, indices = (None, result) if isinstance(result, Tensor) else result
    keys, reaches = lanes[0].double(), reach(lanes)
    if not is_inexact(lanes[0]):  # ranks, since float64 does not hold every integer
        keys = lanes[0].long().unique(return_inverse=True)[1].double()
    name = family(call.op)
    if call.get("largest") or call.get("descending") or name in ("argmax", "max"):
        keys = -keys
    if name not in ("topk", "sort") or call.get("largest") or call.get("descending"):
        keys = keys.masked_fill(keys.isnan(), -math.inf)  # a NaN comes first
    dim = call["dim"]
    if dim is None:
        keys, reaches, indices, dim = keys.flatten(), reaches.flatten(), indices.view(1), 0
    dim %= keys.dim()
    return Choice(
        keys=keys.movedim(dim, -1),
        reach=reaches.movedim(dim, -1),
        indices=indices if indices.dim() == keys.dim() else indices.unsqueeze(dim),
        values=values,
        dim=dim,
        stable=bool(call.get("stable")),
        ordered=call.get("sorted", True),
    )


def _uniform(like: Tensor, seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    draws = torch.rand(like.shape, generator=generator, dtype=torch.float64, device="cpu")
    return draws.to(like.device)
