"""Fresh values for every timed call, which the judge can make again to check the result."""

from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.tensors import deep_copy, raw_bytes, tensors
from kerneljudge.torchapi import storage_id

DRAWS = 1 << 13
# Scaling down a little keeps signs, probabilities and a matrix's condition as they were.
_LEAST_FACTOR = 0.875


class FreshInputs:
    """One set of buffers, which both sides of a pair use in turn."""

    def __init__(self, inputs: tuple[Any, Any], seed: int) -> None:
        self._given, self._own = inputs, deep_copy(inputs)
        self._pairs = list(zip(_memories(inputs), _memories(self._own), strict=True))
        longest = max((len(given) for given, _ in self._pairs), default=0)
        pool = torch.empty(longest + DRAWS, dtype=torch.float32, device="cpu")
        pool.uniform_(_LEAST_FACTOR, 1, generator=torch.Generator().manual_seed(seed))
        kinds = {(given.dtype, given.device) for given, _ in self._pairs if _varies(given)}
        self._pools = {(dtype, device): pool.to(device, dtype) for dtype, device in kinds}

    def draw(self, number: int) -> tuple[Any, Any]:
        """The arguments, at their usual addresses, with the values of this draw."""
        for given, own in self._pairs:
            if _varies(given):
                factors = self._pools[given.dtype, given.device]
                torch.mul(given, factors[number : number + len(given)], out=own)
            else:
                own.copy_(given)
        # An in-place view operator such as `t_` changes a tensor's shape.
        for given, own in zip(tensors(self._given), tensors(self._own), strict=True):
            if own.shape != given.shape or own.stride() != given.stride():
                own.as_strided_(given.shape, given.stride(), given.storage_offset())
        return self._own  # type: ignore[no-any-return]


def _memories(inputs: Any) -> list[Tensor]:
    distinct = {storage_id(tensor): tensor for tensor in tensors(inputs)}
    return [raw_bytes(t).view(t.dtype.to_real()) for t in distinct.values() if t.numel()]


def _varies(memory: Tensor) -> bool:
    return memory.is_floating_point() and memory.itemsize > 1
