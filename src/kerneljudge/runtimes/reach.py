"""Where a verdict stops, as launches show: lines never run, and sizes at which they overflow."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

Line = tuple[str, int]  # a file's name, and a number

LARGEST_GRID = (2**31 - 1, 65535, 65535)
_TILES = [1 << shift for shift in range(11)]
_SHOWN = 8


@dataclass
class _GridAxis:
    lengths: set[int]
    counts: set[tuple[int, str]]  # each tile and size that gave its length in every launch


@dataclass
class Reach:
    """Of all the launches of one candidate."""

    lines: set[Line] = field(default_factory=set)  # that could run
    reached: set[Line] = field(default_factory=set)
    narrow: dict[str, str] = field(default_factory=dict)  # a line, by the pointer that it offsets
    followed: set[object] = field(default_factory=set)  # kernels and blocks, each read only once
    _axes: dict[tuple[str, int], _GridAxis] = field(default_factory=dict)

    def see_grid(self, kernel: str, grid: Sequence[int], sizes: Mapping[str, int]) -> None:
        """`sizes` are the launch's integers and its tensors' lengths, by name."""
        for axis in (1, 2):
            counts = {
                (tile, name)
                for name, size in sizes.items()
                for tile in _TILES
                if -(-size // tile) == grid[axis]
            }
            seen = self._axes.setdefault((kernel, axis), _GridAxis(set(), counts))
            seen.lengths.add(grid[axis])
            seen.counts &= counts

    def terms(self) -> list[str]:
        """What narrows the domain, in words."""
        return [*self._offsets(), *self._grids(), *self._unreached()]

    def _offsets(self) -> Iterator[str]:
        if self.narrow:
            names, line = _some(sorted(self.narrow)), self.narrow[min(self.narrow)]
            yield f"below 2^31 elements in {names}, where 32-bit offsets would overflow ({line})"

    def _grids(self) -> Iterator[str]:
        for (kernel, axis), seen in self._axes.items():
            if len(seen.lengths) == 1:
                continue
            edge = f"{LARGEST_GRID[axis]:,} programs"
            if seen.counts:
                tile, name = min(seen.counts, key=lambda count: ("." in count[1], count))
                edge = f"{name} = {LARGEST_GRID[axis] * tile:,}"
            yield f"up to {edge}, past which axis {axis} of the grid of {kernel} would overflow"

    def _unreached(self) -> Iterator[str]:
        by_file = defaultdict(list)
        for file, number in sorted(self.lines - self.reached):
            by_file[file].append(str(number))
        for file, numbers in by_file.items():
            yield f"never reaching {file}:{_some(numbers)}"


def _some(items: list[str]) -> str:
    more = f" and {len(items) - _SHOWN} more" if len(items) > _SHOWN else ""
    return ", ".join(items[:_SHOWN]) + more
