"""Running a problem's `generate_input`, with its allocations watched."""

import math
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call
from kerneljudge.torchapi import TorchDispatchMode

# What uninitialised memory holds instead, so that a case is the same whenever it is made.
_FILL = 77


class TooMany(Exception):
    def __init__(self, elements: int) -> None:
        self.elements = elements


class Allocations(TorchDispatchMode):
    """Raises `TooMany` before a tensor of over `limit` elements is made."""

    def __init__(self, limit: float = math.inf) -> None:
        super().__init__()
        self._limit = limit

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = Call(op, args, kwargs or {})
        if not call.tensors() and (count := math.prod(call.get("size", ()))) > self._limit:
            raise TooMany(count)
        result = call.run()
        if "empty" in str(op) and isinstance(result, Tensor):
            if result.dtype == torch.float4_e2m1fn_x2:
                result.view(torch.uint8).fill_(_FILL)
            else:
                result.fill_(_FILL)
        return result
