"""Choices inside a function: any among ties, or among values within noise, is right."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.tensors import is_inexact, same_values
from kerneljudge.numerics.worlds import reach, uniform
from kerneljudge.torchapi import schema

_PICKS = frozenset(("nanmedian", "cummax", "cummin"))
_CHOICES = frozenset(("topk", "sort", "argmax", "argmin", "max", "min", "kthvalue", "median"))


@dataclass(frozen=True)
class Choice:
    """A top-k, a sort or an argmax: the first few positions in the order of `keys`."""

    keys: Tensor  # the true values, along the last dimension, negated if the largest come first
    reach: Tensor
    indices: Tensor  # as the reference got them, along `dim`
    values: Tensor | None
    dim: int
    stable: bool  # equal values must keep their order
    ordered: bool  # not so for `topk(sorted=False)`
    skipped: int = 0  # how many come before them: k - 1 for `kthvalue`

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
            within = designed[world] if world in designed else uniform(keys, seed=world)
            order = order.gather(-1, (4 * starts.cumsum(-1) + within).argsort())
        return order.narrow(-1, self.skipped, self.indices.shape[self.dim])

    def accepts(self, chosen: Tensor) -> Tensor:
        """Which positions, along the last dimension, hold a value within noise of the right one."""
        inside = (chosen >= 0) & (chosen < self.keys.shape[-1])
        chosen = chosen.long().masked_fill(~inside, 0)
        best = self.keys.sort(stable=True).indices.narrow(-1, self.skipped, chosen.shape[-1])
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
    if family(call.op) == "median" and bool(call["self"].isnan().any()):  # it gives the NaN
        return False
    values: Tensor = call["self"]
    return values.dim() > 0 and values.numel() > 0 and call.get("k") != 0


def choice_of(call: Call, lanes: Sequence[Tensor], result: Any) -> Choice:
    values, indices = (None, result) if isinstance(result, Tensor) else result
    keys, reaches = lanes[0].double(), reach(lanes)
    if not is_inexact(lanes[0]):  # ranks, since float64 does not hold every integer
        keys = lanes[0].long().unique(return_inverse=True)[1].double()
    name = family(call.op)
    if call.get("largest") or call.get("descending") or name in ("argmax", "max"):
        keys = -keys
    if (
        name not in ("topk", "sort", "kthvalue", "median")
        or call.get("largest")
        or call.get("descending")
    ):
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
        skipped=_skipped(call, keys.shape[dim]),
    )


def _skipped(call: Call, length: int) -> int:
    if family(call.op) == "median":
        return (length - 1) // 2
    return int(call["k"]) - 1 if family(call.op) == "kthvalue" else 0


def picks_in_windows(call: Call) -> bool:
    """Whether it gives values and their indices, each picked from a window of its own."""
    name = family(call.op)
    is_pick = name in _PICKS or ("max_pool" in name and not name.endswith("_backward"))
    return is_pick and len(schema(call.op).returns) == 2 and not call.written()


def picks_in(world: int, call: Call, lanes: Sequence[Tensor]) -> Any:
    """Its indices when ties go to the first, to the last, or anywhere."""
    truth = lanes[0].double()
    ramp = torch.linspace(-1, 1, truth.numel(), device=truth.device).view(truth.shape)
    push = {0: 0 * ramp, 1: ramp, 2: -ramp}.get(world, 2 * uniform(truth, seed=world) - 1)
    room = reach(lanes) + truth.abs().nan_to_num(0, 0) * 2.0**-26 + 2.0**-500
    return call.replace(self=truth + room * push).run()[1]
