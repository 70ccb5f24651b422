"""Fresh values for every timed call, which the judge can make again to check the result."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from kerneljudge.core.case import Arguments, Case, CaseRng
from kerneljudge.numerics.tensors import deep_copy, raw_bytes, tensors
from kerneljudge.torchapi import storage_id

DRAWS = 1 << 13
# Scaling down a little keeps signs, probabilities and a matrix's condition as they were.
_LEAST_FACTOR = 0.875
_PERIOD = 1 << 24  # of the factors, whose pool would otherwise be as large as the largest input


class FreshInputs:
    """One set of buffers, which both sides of a pair use in turn.

    `held` says which of the tensors keep their values.
    """

    def __init__(self, inputs: Arguments, seed: int, held: Sequence[int] = ()) -> None:
        self._own: Arguments = deep_copy(inputs)
        self._views = list(zip(tensors(inputs), tensors(self._own), strict=True))
        self._pairs = list(zip(_memories(inputs), _memories(self._own), strict=True))
        self._numbers: list[int | None] = [None] * len(self._pairs)
        fixed = {storage_id(self._views[position][0]) for position in held}
        free = {
            p: given for p, (given, _) in enumerate(self._pairs) if storage_id(given) not in fixed
        }
        self.varying = floating = [p for p, given in free.items() if _scales(given)]
        if not (floating or held):
            self.varying = [p for p, given in free.items() if self._turns(given)][:1]
        scaled = [self._pairs[position][0] for position in floating]
        longest = min(max(map(len, scaled), default=0), _PERIOD)
        pool = torch.empty(longest + DRAWS, dtype=torch.float32, device="cpu")
        pool.uniform_(_LEAST_FACTOR, 1, generator=torch.Generator().manual_seed(seed))
        kinds = {(given.dtype, given.device) for given in scaled}
        self._pools = {(dtype, device): pool.to(device, dtype) for dtype, device in kinds}

    def draw(self, number: int | None, only: int | None = None) -> Arguments:
        """The arguments, at their usual addresses, with this draw's values; None: the given ones.

        With `only`, one of `varying`, the other memories keep the values of their last draw.
        """
        changed = set()
        for position in self.varying if only is None else [only]:
            if self._numbers[position] != number:
                self._numbers[position] = number
                changed.add(storage_id(self._pairs[position][1]))
        for (given, own), current in zip(self._pairs, self._numbers, strict=True):
            self._fill(own, given, current)
        for given, own in self._views:
            # An in-place view operator such as `t_` changes a tensor's shape.
            if own.shape != given.shape or own.stride() != given.stride():
                own.as_strided_(given.shape, given.stride(), given.storage_offset())
            # A kernel may keep a packed copy of its weights until their version changes.
            if storage_id(own) in changed:
                torch.autograd.graph.increment_version(own)
        return self._own

    def _fill(self, own: Tensor, given: Tensor, number: int | None) -> None:
        if number is None:
            own.copy_(given)
        elif _scales(given):
            _scale(given, self._pools[given.dtype, given.device][number:], out=own)
        else:
            cut = 1 + number % (len(given) - 1)
            own[cut:], own[:cut] = given[:-cut], given[-cut:]

    def _turns(self, memory: Tensor) -> bool:
        """Integers stay valid when rotated, unless they are sorted or lie among other values."""
        views = [given for given, _ in self._views if storage_id(given) == storage_id(memory)]
        dense = all(view.numel() == len(memory) for view in views)
        plain = memory.dtype.is_signed or memory.itemsize == 1  # wider unsigned types lack `<`
        usable = dense and plain and not memory.is_floating_point()
        return usable and bool((memory[1:] < memory[:-1]).any())


def values_seed(seed: int, case: Case) -> int:
    return CaseRng(seed, case.id).python.getrandbits(63)


def unseen_draws() -> int:
    """The first of `DRAWS` draws that no earlier run has used, even one with the same seed."""
    return secrets.randbits(24) * DRAWS


def seed_of_draws(seed: int, draw: int) -> int:
    return seed + draw // DRAWS


def timed_case(case: Case, seed: int, draw: int) -> Case:
    """The case as one timed call saw it."""
    fresh = FreshInputs(case.arguments, seed_of_draws(seed, draw), case.held)
    drawn = case.with_arguments(fresh.draw(draw % DRAWS))
    return replace(drawn.also("while timed"), id=f"{case.id}@{draw}", role="further", redrawn=True)


def _memories(inputs: Any) -> list[Tensor]:
    distinct = {storage_id(tensor): tensor for tensor in tensors(inputs)}
    return [raw_bytes(t).view(t.dtype.to_real()) for t in distinct.values() if t.numel()]


def _scale(given: Tensor, factors: Tensor, out: Tensor) -> None:
    whole = len(given) - len(given) % _PERIOD
    if whole:
        rows = given[:whole].view(-1, _PERIOD)
        torch.mul(rows, factors[:_PERIOD], out=out[:whole].view(-1, _PERIOD))
        given, out = given[whole:], out[whole:]
    torch.mul(given, factors[: len(given)], out=out)


def _scales(memory: Tensor) -> bool:
    return memory.is_floating_point() and memory.itemsize > 1
