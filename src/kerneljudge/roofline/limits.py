"""A machine's limits, and the least time in which it can do some work. All rates are a second."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec

from kerneljudge.config import read_toml
from kerneljudge.errors import InputError, suggestion

OTHER = "other"  # arithmetic outside products
# For each type, the next that can hold it, and so do its products.
_WIDER = {
    **dict.fromkeys(("float8_e4m3fn", "float8_e5m2", "int8"), "bfloat16"),
    **dict.fromkeys(("float16", "bfloat16"), "tf32"),
    "tf32": "float32",
    "float32": "float64",
}
TYPES = (*_WIDER, "float64")
_LEAST_RATE = 1e6  # anything less was meant in other units


@dataclass(frozen=True)
class Work:
    read: int  # bytes of inputs and weights
    written: int  # of results, and of inputs that the call changes
    updated: int  # those among them that are both read and written
    operations: dict[str, int]  # of products by their type, and OTHER
    complete: bool = True  # if not, some was done outside PyTorch

    @property
    def bytes(self) -> int:
        return self.read + self.written

    @property
    def working_set(self) -> int:
        return self.bytes - self.updated


class Level(msgspec.Struct, frozen=True):
    """The bandwidth at working sets of `size` bytes and more, by what is done with them."""

    size: int
    read: float
    copy: float
    update: float
    write: float

    def bandwidth(self, work: Work) -> float:
        """Interpolate between the measured patterns, by the share of the bytes that is written."""
        share = work.written / work.bytes
        mixed = self.copy
        if work.updated:
            mixed += max(0.0, self.update - self.copy) * work.updated / work.written
        pure = self.read if share < 0.5 else self.write
        return mixed + (pure - mixed) * abs(2 * share - 1)


class Limits(msgspec.Struct, frozen=True):
    levels: list[Level]  # by size
    rates: dict[str, float]  # of products, by type

    def memory_seconds(self, work: Work, cold: bool) -> float:
        """The least time to move the bytes. With `cold` caches, what is read comes from memory."""
        if not work.bytes:
            return 0.0
        below = [level.size for level in self.levels if level.size <= work.working_set]
        # Small sizes measure the cost of a call, and no cache is slower than what lies beyond it.
        levels = [level for level in self.levels if level.size >= max(below, default=0)]
        seconds = work.bytes / max(level.bandwidth(work) for level in levels)
        return max(seconds, work.read / self.levels[-1].read) if cold else seconds

    def compute_seconds(self, work: Work, precision: str = "full") -> float:
        """The least time for the arithmetic. Matrix units and vector units can work at once."""
        lowered = {"tf32": "tf32", "bf16": "bfloat16"}.get(precision, "float32")
        products = math.fsum(
            operations / self.rate(lowered if kind == "float32" else kind)
            for kind, operations in work.operations.items()
            if kind != OTHER
        )
        return max(products, work.operations.get(OTHER, 0) / self.rate("float32"))

    def rate(self, kind: str | None) -> float:
        """The best of that type's and of the wider ones'. Other types are priced as float32."""
        found = []
        kind = kind if kind in TYPES else "float32"
        while kind:
            found.append(self.rates.get(kind, 0.0))
            kind = _WIDER.get(kind)
        return max(found) or self.rates["float32"]


_Rate = Annotated[float, msgspec.Meta(gt=0, lt=1e30)]


class _Cache(msgspec.Struct, forbid_unknown_fields=True):
    size: Annotated[float, msgspec.Meta(ge=1024, lt=1e18)]
    bandwidth: _Rate


class _File(msgspec.Struct, forbid_unknown_fields=True):
    bandwidth: _Rate
    rates: dict[str, _Rate]
    caches: list[_Cache] = []


def read_limits(path: Path) -> Limits:
    """Read a data sheet's figures. `docs/roofline.md` shows the file."""
    try:
        file = msgspec.convert(read_toml(path), _File, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}.") from None
    rates = {kind.strip().lower(): rate for kind, rate in file.rates.items()}
    for kind in rates:
        if kind not in TYPES:
            hint = suggestion(kind, TYPES) or f" The types are {', '.join(TYPES)}."
            raise InputError(f"{path}: rates.{kind} is not a type.{hint}")
    if "float32" not in rates:
        raise InputError(f"{path}: rates.float32 is missing.")
    caches = sorted(file.caches, key=lambda cache: cache.size)
    bandwidths = [*(cache.bandwidth for cache in caches), file.bandwidth]
    if (least := min(*bandwidths, *rates.values())) < _LEAST_RATE:
        raise InputError(
            f"{path}: {least:g} is too small. Give bytes and operations a second: 3.35e12."
        )
    sizes = [0, *(int(cache.size) + 1 for cache in caches)]
    levels = [
        Level(size, read=rate, copy=rate, update=rate, write=rate)
        for size, rate in zip(sizes, bandwidths, strict=True)
    ]
    return Limits(levels, rates)
