"""Memory for one tensor that shows an access outside it.

Guard bytes on either side show a write, and make a read give NaN. Watched pages show a read too:
the tensor lies against pages that nothing has touched, and afterwards the system says whether
they still are. That catches what an inaccessible page would, and the process lives to tell.
"""

import ctypes
import mmap
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from kerneljudge.numerics.calls import describe_value

Side = Literal["start", "end"]

_GUARD_BYTES = 1 << 16
WATCHED_BYTES = 1 << 20
UNWATCHED = (
    "A read outside a tensor was seen only if its value was used: "
    "this system does not say which pages are touched."
)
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


class Block(ABC):
    """The memory behind one tensor. `memory` is what the kernel gets, as bytes."""

    memory: Tensor

    def __init__(self, like: Tensor, name: str) -> None:
        self.name, self.shape, self.itemsize = name, describe_value(like), like.itemsize
        self.size = like.untyped_storage().nbytes()

    @cached_property
    def exact(self) -> Tensor:
        """In a storage of the size that was asked for."""
        return _bytes_of(self.memory.untyped_storage()[: self.size])

    @abstractmethod
    def overrun(self) -> Overrun | None: ...


class GuardedBlock(Block):
    """Between guard bytes. Its storage takes in those after it, as an allocator's block would."""

    def __init__(self, like: Tensor, name: str, number: int) -> None:
        super().__init__(like, name)
        bits = _BITS[like.itemsize]
        # Each has its own pattern, or a copy from one guard to another would not show.
        # As an index, a small negative integer leads into a guard and not into the unknown.
        self._pattern = _PATTERNS.get(like.dtype, -100) + number % 60
        count = -(-(self.size + 2 * _GUARD_BYTES) // bits.itemsize)
        self._whole = torch.full((count,), self._pattern, dtype=bits, device=like.device)
        self.memory = _bytes_of(self._whole.untyped_storage()[_GUARD_BYTES:])

    def overrun(self) -> Overrun | None:
        each = self._whole.itemsize
        guards: dict[Side, Tensor] = {
            "end": self._whole[-(-(_GUARD_BYTES + self.size) // each) :],
            "start": self._whole[: _GUARD_BYTES // each],
        }
        for side, guard in guards.items():
            if [int(end) for end in guard.aminmax()] != [self._pattern] * 2:
                changed = (guard != self._pattern).nonzero()
                reach = int(changed.max()) + 1 if side == "end" else len(guard) - int(changed.min())
                elements = -(-reach * each // self.itemsize)
                return Overrun(self.name, self.shape, side, elements, wrote=True)
        return None


class WatchedBlock(Block):
    """With untouched pages on one side, `gap` elements away."""

    def __init__(self, like: Tensor, name: str, side: Side, gap: int, alignment: int) -> None:
        super().__init__(like, name)
        reach = -(-(self.size + gap * like.itemsize) // alignment) * alignment
        used = -(-reach // mmap.PAGESIZE) * mmap.PAGESIZE
        self._side, self._pages = side, _fresh_pages(2 * WATCHED_BYTES + used)
        self._first = WATCHED_BYTES + used if side == "end" else 0
        start = self._first - reach if side == "end" else WATCHED_BYTES + gap * like.itemsize
        self.memory = torch.frombuffer(
            self._pages, dtype=torch.uint8, count=self.size, offset=start
        )

    def overrun(self) -> Overrun | None:
        if not _touched_pages(self._pages, self._first, WATCHED_BYTES).any():
            return None
        return Overrun(self.name, self.shape, self._side, None, wrote=False)

    def forget(self) -> None:
        self._pages.madvise(mmap.MADV_DONTNEED, self._first, WATCHED_BYTES)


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
