"""Finding accesses outside a tensor, which no comparison of results can see.

Guard bytes on either side show a write, and make a read give NaN. Watched pages show a read too:
the tensor lies against pages that nothing has touched, and afterwards the system says whether
they still are. That catches what an inaccessible page would, and the process lives to tell.
"""

import ctypes
import mmap
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from kerneljudge.numerics import nested
from kerneljudge.numerics.calls import describe_value, family
from kerneljudge.numerics.tensors import deep_copy, map_tensors, raw_bytes, tensors, view_like
from kerneljudge.torchapi import DispatchMode, Operator, outside_modes, run_kernel, storage_id

Side = Literal["start", "end"]

_GUARD_BYTES = 1 << 16
_WATCHED_BYTES = 1 << 20
_MOST_ALLOCATIONS, _MOST_COPIES = 64, 8
_UNINITIALISED = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
_FILLED = ("zeros", "zeros_like", "new_zeros", "full", "full_like", "new_full", "ones", "ones_like")
_COPIES = ("clone", "_to_copy")
# Signalling NaNs: arithmetic changes their bits, so even `x[n] *= 2` shows.
_PATTERNS = {
    torch.float64: 0x7FF4_0000_0000_0001,
    torch.float32: 0x7FA0_0001,
    torch.complex64: 0x7FA0_0001_7FA0_0001,
    torch.float16: 0x7D01,
    torch.bfloat16: 0x7F81,
}
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.int64}


@dataclass(frozen=True)
class Overrun:
    name: str
    shape: str
    side: Side
    elements: int | None  # how far it reaches, if that is known
    wrote: bool

    def __str__(self) -> str:
        where = "past the end" if self.side == "end" else "before the start"
        far = f"{self.elements:,} element{'s' * (self.elements != 1)} " if self.elements else ""
        return f"{'wrote' if self.wrote else 'read'} {far}{where} of {self.name}, {self.shape}"


class _Guarded:
    """Memory between guard bytes. Its storage takes in those after it, as an allocator's block
    would, and starts where the tensor's did."""

    def __init__(self, like: Tensor, name: str, number: int) -> None:
        self.like, self.name = like, name
        self.size = like.untyped_storage().nbytes()
        bits = _BITS[like.itemsize]
        # Each has its own pattern, or a copy from one guard to another would not show.
        # As an index, a small negative integer leads into a guard and not into the unknown.
        self._pattern = _PATTERNS.get(like.dtype, -100) + number % 60
        count = -(-(self.size + 2 * _GUARD_BYTES) // bits.itemsize)
        self._whole = torch.full((count,), self._pattern, dtype=bits, device=like.device)
        self.memory = _bytes_of(self._whole.untyped_storage()[_GUARD_BYTES:])

    def overrun(self) -> tuple[Side, int | None] | None:
        each = self._whole.itemsize
        before = self._whole[: _GUARD_BYTES // each].flip(0)
        after = self._whole[-(-(_GUARD_BYTES + self.size) // each) :]
        sides: dict[Side, Tensor] = {"end": after, "start": before}
        for side, guard in sides.items():
            if (changed := guard != self._pattern).any():
                return side, -(-(int(changed.nonzero().max()) + 1) * each // self.like.itemsize)
        return None


class _Watched:
    """Memory with untouched pages on one side, `gap` elements away."""

    def __init__(self, like: Tensor, name: str, side: Side, gap: int, alignment: int) -> None:
        self.like, self.name, self._side = like, name, side
        self.size = like.untyped_storage().nbytes()
        reach = -(-(self.size + gap * like.itemsize) // alignment) * alignment
        used = -(-reach // mmap.PAGESIZE) * mmap.PAGESIZE
        self._pages = _fresh_pages(2 * _WATCHED_BYTES + used)
        self._first = _WATCHED_BYTES + used if side == "end" else 0
        start = self._first - reach if side == "end" else _WATCHED_BYTES + gap * like.itemsize
        self.memory = torch.frombuffer(
            self._pages, dtype=torch.uint8, count=self.size, offset=start
        )

    def overrun(self) -> tuple[Side, int | None] | None:
        touched = _touched_pages(self._pages, self._first, _WATCHED_BYTES).any()
        return (self._side, None) if touched else None


class GuardedMemory(DispatchMode):
    """For one call: `arguments` guards its inputs, and under the mode so are its allocations.

    With `watch`, CPU memory has watched pages on that side. `alignment`, in bytes, is what the
    kernel may rely on; it leaves that much unwatched at a tensor's end.
    """

    supports_higher_order_operators = True

    def __init__(self, watch: Side | None = None, gap: int = 0, alignment: int = 1) -> None:
        super().__init__()
        self._watch, self._gap, self._alignment = watch, gap, alignment
        self._blocks: dict[int, _Guarded | _Watched] = {}
        self._allocations = self._copies = 0

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or `torch.compile` would run the candidate eagerly

    def arguments(self, arguments: Any, names: list[str]) -> Any:
        """A copy. `names` go by position among its leaves."""
        memories: dict[int, Tensor] = {}
        copies = []
        with outside_modes():
            for name, leaf in zip(names, nested.leaves(arguments), strict=True):
                if isinstance(leaf, Tensor) and leaf.numel():
                    if storage_id(leaf) not in memories:
                        memories[storage_id(leaf)] = self._place(leaf, name, copy=True)
                    copies.append(view_like(memories[storage_id(leaf)], leaf))
                else:
                    copies.append(deep_copy(leaf))
        return nested.unflatten(arguments, copies)

    def dispatch(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not isinstance(op, Operator):
            return op(*args, **kwargs)
        if op.namespace != "aten":  # a custom operator allocates inside
            return run_kernel(op, args, kwargs, self)
        name = family(op)
        if name == "resize" and storage_id(args[0]) in self._blocks:  # ours cannot grow
            args[0].set_(args[0].clone())
        result = op(*args, **kwargs)
        if name in _COPIES:
            self._copies += 1
            wanted = self._copies <= _MOST_COPIES
        else:
            wanted = name in _UNINITIALISED or name in _FILLED
            self._allocations += wanted
            wanted = wanted and self._allocations <= _MOST_ALLOCATIONS
        if not wanted or "out" in kwargs or not _is_plain(result):
            return result
        memory = self._place(result, "a tensor that it allocated", name not in _UNINITIALISED)
        return view_like(memory, result)

    def overrun(self, result: Any = None) -> Overrun | None:
        with outside_modes():
            for key, block in self._blocks.items():
                if found := block.overrun():
                    returned = any(storage_id(tensor) == key for tensor in tensors(result))
                    own = returned and block.name.startswith("a tensor ")
                    name = "its result" if own else block.name
                    return Overrun(name, describe_value(block.like), *found, not self._watch)
        return None

    def without_guards(self, value: Any) -> Any:
        """The same tensors, in storage of the size that they had or asked for."""
        memories: dict[int, Tensor] = {}

        def trim(tensor: Tensor) -> Tensor:
            block = self._blocks.get(key := storage_id(tensor)) if _is_plain(tensor) else None
            if block is None or _reach(tensor) > block.size:
                return tensor
            if key not in memories:
                memories[key] = _bytes_of(tensor.untyped_storage()[: block.size])
            return view_like(memories[key], tensor)

        with outside_modes():
            return map_tensors(trim, value)

    def _place(self, tensor: Tensor, name: str, copy: bool) -> Tensor:
        block: _Guarded | _Watched
        if self._watch and tensor.is_cpu:
            block = _Watched(tensor, name, self._watch, self._gap, self._alignment)
        else:
            block = _Guarded(tensor, name, len(self._blocks))
        if copy:
            block.memory[: block.size] = raw_bytes(tensor)
        self._blocks[storage_id(block.memory)] = block
        return block.memory


def find_overread(
    call: Callable[[GuardedMemory], Any], side: Side = "end", alignment: int = 1
) -> Overrun | None:
    """`call` makes one call in that memory, and returns the result.

    A page only shows that it was touched, so the distance comes from moving the pages away.
    """

    def touched(gap: int) -> Overrun | None:
        memory = GuardedMemory(side, gap, alignment)
        return memory.overrun(call(memory))

    found = touched(0)
    if found is None:
        return None
    if alignment > 1:  # the pages cannot move by single elements
        return found
    near, far = 0, 1
    while touched(far):
        near, far = far, 2 * far
        if far > _WATCHED_BYTES:
            return found
    while far - near > 1:
        middle = (near + far) // 2
        near, far = (middle, far) if touched(middle) else (near, middle)
    return Overrun(found.name, found.shape, side, far, wrote=False)


@cache
def can_watch_pages() -> bool:
    """Linux says which pages a process has touched. Some sandboxes claim that all are."""
    if sys.platform != "linux":
        return False
    pages = _fresh_pages(3 * mmap.PAGESIZE)
    pages[mmap.PAGESIZE]
    return bool(_touched_pages(pages, 0, len(pages)).tolist() == [0, 1, 0])


def _fresh_pages(size: int) -> mmap.mmap:
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    pages.madvise(mmap.MADV_NOHUGEPAGE)  # one huge page would take in its neighbours
    return pages


def _touched_pages(pages: mmap.mmap, start: int, size: int) -> Any:
    resident = np.ones(size // mmap.PAGESIZE, dtype=np.uint8)
    address = np.frombuffer(pages, dtype=np.uint8).ctypes.data + start
    _libc().mincore(*map(ctypes.c_void_p, (address, size, resident.ctypes.data)))
    return resident & 1


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _bytes_of(storage: Any) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _is_plain(value: Any) -> bool:
    if type(value) is not Tensor or value.layout != torch.strided or value.is_nested:
        return False
    return value.numel() > 0 and not (value.is_meta or value.is_quantized)


def _reach(tensor: Tensor) -> int:
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    last = int(tensor.storage_offset()) + sum((size - 1) * stride for size, stride in steps)
    return (last + 1) * tensor.itemsize
