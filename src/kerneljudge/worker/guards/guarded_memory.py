"""Finding accesses outside a tensor, which no comparison of results can see."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics import nested
from kerneljudge.numerics.calls import family
from kerneljudge.numerics.tensors import deep_copy, map_tensors, raw_bytes, tensors, view_like
from kerneljudge.torchapi import DispatchMode, Operator, outside_modes, run_kernel, storage_id
from kerneljudge.worker.guards.blocks import (
    WATCHED_BYTES,
    Block,
    GuardedBlock,
    Overrun,
    Side,
    WatchedBlock,
)

_VECTOR_BYTES = 64  # the alignment of PyTorch's own allocations
_MOST_ALLOCATIONS, _MOST_COPIES, _MOST_BYTES = 64, 8, 1 << 28
_ALLOCATED = "a tensor that it allocated"
_RESIZES = ("resize", "resize_as")
UNINITIALISED = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
_FILLED = ("zeros", "zeros_like", "new_zeros", "full", "full_like", "new_full", "ones", "ones_like")
_COPIES = ("clone", "_to_copy")


class GuardedMemory(DispatchMode):
    """For one call: `arguments` guards its inputs, and under the mode so are its allocations."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Block] = {}  # by their own storage
        self._inputs: dict[int, Block] = {}  # by the storage that they are a copy of
        self._allocations = self._copies = self._allocated_bytes = 0
        self.operators: set[str] = set()  # the families that ran

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or `torch.compile` would run the candidate eagerly

    def arguments(self, arguments: Any, names: list[str]) -> Any:
        """A copy. `names` go by position among its leaves."""
        leaves = nested.leaves(arguments)
        with outside_modes():
            for name, leaf in zip(names, leaves, strict=True):
                if _is_plain(leaf) and storage_id(leaf) not in self._inputs:
                    self._inputs[storage_id(leaf)] = self._place(leaf, name, copy=True)
            blocks = [
                self._inputs.get(storage_id(t)) if isinstance(t, Tensor) else None for t in leaves
            ]
            others = iter(deep_copy([t for t, b in zip(leaves, blocks, strict=True) if not b]))
            copies = [
                view_like(block.memory, leaf) if block else next(others)
                for leaf, block in zip(leaves, blocks, strict=True)
            ]
        return nested.unflatten(arguments, copies)

    def copy_of(self, memory: Tensor) -> Tensor | None:
        """What became of an input's memory, as `without_guards` gives it."""
        block = self._inputs.get(storage_id(memory))
        return block.exact if block else None

    def dispatch(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not isinstance(op, Operator):
            return op(*args, **kwargs)
        if op.namespace != "aten":  # a custom operator allocates inside
            return run_kernel(op, args, kwargs, self)
        name = family(op)
        self.operators.add(name)
        if name in _RESIZES and storage_id(args[0]) in self._blocks:  # ours cannot grow
            args[0].set_(args[0].clone())
        result = self._run(op, args, kwargs)
        if name in _COPIES:
            self._copies += 1
            wanted = self._copies <= _MOST_COPIES
        else:
            wanted = name in UNINITIALISED or name in _FILLED
            self._allocations += wanted
            wanted = wanted and self._allocations <= _MOST_ALLOCATIONS
        if not wanted or "out" in kwargs or not _is_plain(result):
            return result
        if self._allocated_bytes > _MOST_BYTES:  # they are all kept until the call ends
            return result
        block = self._place(result, _ALLOCATED, copy=name not in UNINITIALISED)
        self._allocated_bytes += block.size
        return view_like(block.memory, result)

    def overrun(self, result: Any = None) -> Overrun | None:
        with outside_modes():
            for key, block in self._blocks.items():
                if found := block.overrun():
                    returned = any(storage_id(tensor) == key for tensor in tensors(result))
                    if returned and block.name == _ALLOCATED:
                        return replace(found, name="its result")
                    return found
        return None

    def without_guards(self, value: Any) -> Any:
        """The same tensors, in storage of the size that they had or asked for."""

        def trim(tensor: Tensor) -> Tensor:
            dense = type(tensor) is Tensor and tensor.layout == torch.strided
            block = self._blocks.get(storage_id(tensor)) if dense else None
            if block is None or (tensor.numel() and _reach(tensor) > block.size):
                return tensor
            return view_like(block.exact, tensor)

        with outside_modes():
            return map_tensors(trim, value)

    def _run(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return op(*args, **kwargs)

    def _new_block(self, like: Tensor, name: str) -> Block:
        return GuardedBlock(like, name, len(self._blocks))

    def _place(self, tensor: Tensor, name: str, copy: bool) -> Block:
        block = self._new_block(tensor, name)
        if copy:
            block.memory[: block.size] = raw_bytes(tensor)
        self._blocks[storage_id(block.memory)] = block
        return block


class WatchedMemory(GuardedMemory):
    """The same on a CPU, with watched pages on one side in place of guard bytes.

    `alignment`, in bytes, is what the kernel may rely on; up to that much stays unwatched at a
    tensor's end. With `own_code`, what PyTorch's operators touch does not count.
    """

    def __init__(self, side: Side, alignment: int, gap: int = 0, own_code: bool = False) -> None:
        super().__init__()
        self._side, self._alignment, self._gap, self._own_code = side, alignment, gap, own_code

    def _new_block(self, like: Tensor, name: str) -> Block:
        if not like.is_cpu:
            return super()._new_block(like, name)
        return WatchedBlock(like, name, self._side, self._gap, self._alignment)

    def _run(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self._own_code:
            return op(*args, **kwargs)
        untouched = [
            b for b in self._blocks.values() if isinstance(b, WatchedBlock) and not b.overrun()
        ]
        result = op(*args, **kwargs)
        for block in untouched:
            block.forget()
        return result


def find_overread(
    call: Callable[[GuardedMemory], Any], side: Side = "end", aligned: bool = False
) -> Overrun | None:
    """`call` makes one call in that memory, and returns the result.

    A page only shows that it was touched, so the distance comes from moving the pages away.
    """

    def touched(gap: int, own_code: bool = True) -> Overrun | None:
        memory = WatchedMemory(side, _VECTOR_BYTES if aligned else 1, gap, own_code)
        return memory.overrun(call(memory))

    found = touched(0, own_code=False) and touched(0)
    if not found or aligned:  # aligned pages cannot move by single elements
        return found
    near, far = 0, 1
    while touched(far):
        near, far = far, 2 * far
        if far > WATCHED_BYTES:
            return found
    while far - near > 1:
        middle = (near + far) // 2
        near, far = (middle, far) if touched(middle) else (near, middle)
    return replace(found, elements=far)


def _is_plain(value: Any) -> bool:
    if type(value) is not Tensor or value.layout != torch.strided or value.is_nested:
        return False
    return value.numel() > 0 and not (value.is_meta or value.is_quantized)


def _reach(tensor: Tensor) -> int:
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    last = int(tensor.storage_offset()) + sum((size - 1) * stride for size, stride in steps)
    return (last + 1) * tensor.itemsize
