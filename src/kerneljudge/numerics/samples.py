"""From runs of a function's lanes to the budget of one output."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.budgets import distance, noise_budget
from kerneljudge.numerics.compare import RMS_LIMIT, WORST_LIMIT, Budget, Total
from kerneljudge.numerics.formats import Arithmetic, Tolerance, ulp, widen
from kerneljudge.numerics.noise import moderated
from kerneljudge.numerics.origins import Origin
from kerneljudge.numerics.tensors import is_inexact, same_values
from kerneljudge.numerics.ties import Choice
from kerneljudge.numerics.worlds import LIKELY_WORLDS, WORLDS

_BEYOND_WORLDS = 8  # they are few, and a kernel may turn decisions that none of them turns together
_SUM_ROUNDOFF = 2.0**-48


@dataclass(frozen=True)
class Sample:
    """One output in one run."""

    lanes: Sequence[Tensor]  # the truth, then noisy ones; the truth alone if nothing is rounded
    dtype: torch.dtype
    choice: Choice | None = None  # the one whose indices it is
    origin: Origin = field(default_factory=Origin)


class Samples:
    """Runs of one output. Their truths differ only where they are of different worlds."""

    def __init__(self, first: Sample) -> None:
        self.truth, self.dtype, self.count = first.lanes[0], first.dtype, 0
        self._total: Tensor | None = None  # the root of the summed squares of the noise
        self._worlds: _Worlds | None = None
        self._choices: list[Choice] | None = []
        self._runs = 0
        self._add(first)

    def add(self, sample: Sample, world: int) -> None:
        if sample.lanes[0].shape != self.truth.shape:
            return
        noise = self._add(sample)
        if world:
            self._worlds = self._worlds or _Worlds(self.truth)
            self._worlds.add(sample.lanes[0], noise, world)

    def budget(self, tolerance: Tolerance) -> Budget:
        if self._total is None or not is_inexact(self.truth):
            return self._exact()
        if self.dtype.itemsize == 1 and not bool(self._total.any()):  # codes, only moved since
            return self._exact()
        if tolerance.ulp_limit is not None:
            return Budget(self.truth, limit=tolerance.ulp_limit * ulp(self.truth, self.dtype))
        spread = moderated(self._total / math.sqrt(self.count), self.count)
        # Slack never widens the rounding to a half type.
        slack = 1.0 if Arithmetic(self.dtype).narrow else tolerance.noise_factor
        floored = partial(noise_budget, dtype=self.dtype, spread=spread, slack=slack)
        budget = replace(floored(self.truth), computed=spread > 0)
        return self._worlds.widened(budget, floored) if self._worlds else budget

    def _add(self, sample: Sample) -> Tensor | None:
        """Returns the RMS of this run's noise."""
        self._add_choice(sample.choice)
        truth, *noisy = sample.lanes
        if not noisy:
            return None
        noise = distance(noisy[0], truth)
        for lane in noisy[1:]:
            noise.hypot_(distance(lane, truth))
        self._total = noise if self._total is None else self._total.hypot(noise)
        self.count += len(noisy)
        return noise / math.sqrt(len(noisy))

    def _add_choice(self, choice: Choice | None) -> None:
        if choice is None or self._choices is None:
            self._choices = None
        elif self._choices and torch.equal(self._choices[0].keys, choice.keys):
            self._runs += 1
            self._choices[0] = self._choices[0].with_reach_of(choice, self._runs)
        else:  # an earlier decision has changed what there is to choose from
            self._choices.append(choice)

    def _exact(self) -> Budget:
        truth = self.truth.to(self.dtype)
        if self._choices:
            return Budget(truth, also_right=partial(_is_a_right_choice, self._choices))
        tests: list[Callable[[Tensor], Tensor]] = []
        if self._total is not None and bool((turned := self._total > 0).any()):
            tests.append(lambda got: turned)  # by a comparison, which noise can turn
        if self._worlds is not None:
            tests.append(self._worlds.holds)
        if not tests:
            return Budget(truth)
        return Budget(
            truth,
            also_right=lambda got: torch.stack([test(got) for test in tests]).any(0),
            loose=self._worlds.loose if self._worlds else 0,
            total=self._worlds.total() if self._worlds and len(tests) == 1 else None,
        )


class _Worlds:
    """The values that each element takes. One that takes just two must have one of them."""

    def __init__(self, truth: Tensor) -> None:
        self._truth = self._other = self._least = self._most = truth
        self._has_other = self._has_more = torch.zeros_like(truth, dtype=torch.bool)
        self._moves = self._noise = torch.zeros_like(truth, dtype=torch.float64)
        self._drift = 0.0  # the most by which a world changes the sum of the elements

    @property
    def loose(self) -> int:
        return int(self._has_more.sum())

    def add(self, values: Tensor, noise: Tensor | None, world: int) -> None:
        def differs(known: Tensor) -> Tensor:
            other = ~same_values(values, known)
            return other if noise is None else other & ~((values - known).abs() <= noise)

        moved = differs(self._truth)
        self._has_more = self._has_more | (moved & self._has_other & differs(self._other))
        self._other = torch.where(moved & ~self._has_other, values, self._other)
        self._has_other = self._has_other | moved
        change = values[moved].real.double() - self._truth[moved].real.double()
        self._drift = max(self._drift, float(change.sum().abs().nan_to_num(math.inf)))
        if noise is not None and is_inexact(values):
            self._moves = self._moves.hypot(distance(values, self._truth) * _weight(world))
            self._noise = torch.maximum(self._noise, noise)
        elif not values.is_complex():
            self._least, self._most = self._least.minimum(values), self._most.maximum(values)

    def widened(self, budget: Budget, floored: Callable[[Tensor], Budget]) -> Budget:
        """Where several decisions meet in one element, they count as noise."""
        own, other = budget.spread, floored(self._other).spread
        assert own is not None and other is not None
        either = torch.fmax(own, other).maximum(self._noise)
        spread = torch.where(self._has_other, either, own)
        spread = torch.where(self._has_more, spread.hypot(self._moves), spread)
        other = torch.where(self._has_more, self._truth, self._other)
        total = self.total(spread)
        return replace(budget, spread=spread, alternative=other, loose=self.loose, total=total)

    def total(self, spread: Tensor | None = None) -> Total | None:
        """What the moved elements must add up to, as a gradient that goes to one of two ties."""
        moved = self._has_other
        if self.loose or self._truth.is_complex() or not bool(moved.any()):
            return None
        values = self._truth[moved].double()
        noise = values.abs() * _SUM_ROUNDOFF if spread is None else spread[moved]
        allowed = _BEYOND_WORLDS * self._drift + RMS_LIMIT * float(noise.sum())
        return Total(moved, float(values.sum()), allowed + WORST_LIMIT * float(noise.norm()))

    def holds(self, got: Tensor) -> Tensor:
        """Which exact values belong to some world, or lie among those of several decisions."""
        right = same_values(got, self._other)
        if got.is_complex() or not self.loose:
            return right
        values, least, most = got.double(), self._least.double(), self._most.double()
        # The worlds are few, and a sum of many decisions goes beyond them. A code does not.
        is_code = got.itemsize == 1 and got.is_floating_point()
        beyond = 0 if is_code else 2 * (most - least) - (0 if got.is_floating_point() else 3)
        return right | (self._has_more & (values >= least - beyond) & (values <= most + beyond))


def _weight(world: int) -> float:
    """Of a world's distance from the truth, in a spread.

    One that is not likely counts just enough for the worst-element limit to admit each move in it.
    """
    if world in LIKELY_WORLDS:
        return 1 / math.sqrt(len(LIKELY_WORLDS))
    return 0.25 / math.sqrt(WORLDS - LIKELY_WORLDS.stop)


def laid_out(indices: Tensor, choice: Choice) -> Tensor | None:
    """An output as the first few of a choice's indices, along the last dimension, if it fits."""
    shape = list(choice.indices.shape)
    rows = choice.indices.numel() // shape[choice.dim]
    count, rest = divmod(indices.numel(), rows)
    if rest or not 0 < count <= shape[choice.dim]:
        return None
    shape[choice.dim] = count
    return indices.reshape(shape).movedim(choice.dim, -1)


def chosen_by(output: Tensor, choices: list[Choice]) -> Choice | None:
    """The last choice whose first indices these are, however they were cast or reshaped."""
    if is_inexact(output) or output.dtype == torch.bool:
        return None
    for choice in reversed(choices):
        found = laid_out(output, choice)
        theirs = choice.indices.movedim(choice.dim, -1)
        if found is not None and torch.equal(found.long(), theirs[..., : found.shape[-1]]):
            return choice
    return None


def in_chosen_order(values: list[Any], indices: Tensor, choice: Choice) -> list[Any]:
    """Sort an unsorted top-k's indices by rank, and with them every output of their shape."""
    chosen = laid_out(indices, choice)
    assert chosen is not None
    ranks = choice.keys.gather(-1, chosen.long().clamp(0, choice.keys.shape[-1] - 1))
    order = ranks.argsort(stable=True).movedim(-1, choice.dim)

    def sort(value: Any) -> Any:
        if not isinstance(value, Tensor) or value.shape != indices.shape:
            return value
        return value.reshape(order.shape).gather(choice.dim, order).reshape(value.shape)

    return list(map(sort, values))


def in_order_of(own: Tensor, got: Tensor, dim: int) -> Tensor:
    """The kernel's values along `dim`, each where the reference has the value of its rank."""
    places = widen(own).argsort(dim).argsort(dim).to(got.device)
    ranked: Tensor = widen(got).sort(dim).values
    return ranked.gather(dim, places).to(got.dtype)


def _is_a_right_choice(choices: list[Choice], got: Tensor) -> Tensor:
    chosen = laid_out(got, choices[0])
    assert chosen is not None
    right = torch.stack([choice.accepts(chosen) for choice in choices]).any(0)
    return right.movedim(-1, choices[0].dim).reshape(got.shape)
