"""Sets of elements within tensors' memories."""

from typing import NamedTuple

import torch
from torch import Tensor


class Region(NamedTuple):
    """Where a tensor lies. It keeps no values alive."""

    memory: int
    memory_bytes: int
    itemsize: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int

    @property
    def elements(self) -> int:
        return torch.Size(self.shape).numel()

    @property
    def is_whole(self) -> bool:
        spanned = 1
        for stride, size in sorted(zip(self.stride, self.shape, strict=True)):
            if stride and size != 1:
                if stride != spanned:
                    return False
                spanned *= size
        return self.elements > 0 and spanned * self.itemsize == self.memory_bytes


# All of a region, none of it, or a flag for each element.
Part = bool | Tensor


class Marks:
    """Marked elements. A memory has flags only while it is marked in part."""

    def __init__(self) -> None:
        self._whole: dict[int, int] = {}  # the memory's bytes
        self._flags: dict[int, tuple[Tensor, int]] = {}  # with the bytes that each stands for

    def mark(self, region: Region, part: Part = True) -> None:
        if part is False or not region.elements or region.memory in self._whole:
            return
        flags = None if part is True and region.is_whole else self.flags(region)
        if flags is None:
            self._flags.pop(region.memory, None)
            self._whole[region.memory] = region.memory_bytes
        elif part is True:
            flags.fill_(True)
        else:
            repeated = [dim for dim, stride in enumerate(region.stride) if not stride]
            once = tuple(slice(None if stride else 1) for stride in region.stride)
            part = part.expand(region.shape)
            flags[once].logical_or_(part.any(repeated, keepdim=True) if repeated else part)

    def part(self, region: Region) -> Part:
        if region.memory not in self._flags:
            return region.memory in self._whole
        flags = self.flags(region)
        if flags is None or bool(flags.all()):
            return True
        return flags.clone() if bool(flags.any()) else False

    def clear(self, region: Region) -> None:
        if region.is_whole:
            self._whole.pop(region.memory, None)
            self._flags.pop(region.memory, None)
        elif self.part(region) is not False and (flags := self.flags(region)) is not None:
            flags.fill_(False)

    def flags(self, region: Region) -> Tensor | None:
        """A view to write into. None if the memory is also seen as a type of another size."""
        if region.memory not in self._flags:
            whole = self._whole.pop(region.memory, None) is not None
            count = region.memory_bytes // region.itemsize
            self._flags[region.memory] = torch.full((count,), whole, device="cpu"), region.itemsize
        flags, itemsize = self._flags[region.memory]
        if itemsize != region.itemsize or len(flags) * itemsize != region.memory_bytes:
            return None
        return flags.as_strided(region.shape, region.stride, region.offset)

    def bytes_in(self, memory: int) -> int:
        if memory not in self._flags:
            return self._whole.get(memory, 0)
        flags, itemsize = self._flags[memory]
        return int(flags.count_nonzero()) * itemsize
