"""How a reference copes with inputs that do not fit together, where a kernel need not.

PyTorch broadcasts, clips a slice, splits unevenly and lets a later write win. An invented input is
valid only if the reference takes no such liberty that it did not take on the example.
"""

import sys
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call, family
from kerneljudge.torchapi import Operator


def view_liberties(
    op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any], integers: list[Tensor]
) -> set[object]:
    """`integers` are the arguments from which a slice's bounds may come."""
    name = family(op)
    if name not in ("slice", "split") or not args[0].numel():
        return set()
    call = Call(op, args, kwargs)
    size = args[0].shape[call.get("dim", 0)]
    if name == "split":
        # Into a few parts, as gates and halves are. Many are tiles, whose last may be short.
        part = call["split_size"]
        is_uneven = isinstance(part, int) and part > 0 and size % part and size <= 4 * part
        return {"splits unevenly"} if is_uneven and size != part and size > 1 else set()
    start, end = call.get("start") or 0, call.get("end") or 0
    if not size < end < sys.maxsize:
        return set()
    # A loop over tiles clips its last one by design. Their width is fixed, and no argument's.
    is_tile = end > start and start % (end - start) == 0
    is_given = any(end in tensor or end - start in tensor for tensor in integers)
    return set() if is_tile and not is_given else {"clips a slice"}


def broadcasts(name: str, operands: list[Tensor], result: Any) -> set[object]:
    """`operands` come from arguments with one row, which may be a batch of one."""
    if not isinstance(result, Tensor):
        return set()
    return {
        ("broadcasts", name, operand.dim())
        for operand in operands
        if operand.dim() == result.dim() > 1 and len(operand) == 1 < len(result)
    }


class Writes:
    """Which elements have been assigned to, by their storage."""

    def __init__(self) -> None:
        self._assigned: WeakKeyDictionary[Any, Tensor] = WeakKeyDictionary()

    def overwrites(self, target: Tensor) -> set[object]:
        storage = target.untyped_storage()
        count = storage.nbytes() // target.itemsize
        if target.numel() in (0, count):  # the whole of a buffer may well be used again
            return set()
        assigned = self._assigned.get(storage)
        if assigned is None or len(assigned) != count:
            assigned = self._assigned[storage] = torch.zeros(count, dtype=torch.bool, device="cpu")
        part = assigned.as_strided(target.shape, target.stride(), target.storage_offset())
        is_again = bool(part.any())
        part.fill_(True)
        return {"overwrites its result"} if is_again else set()
