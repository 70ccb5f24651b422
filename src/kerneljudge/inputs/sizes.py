"""Which dimensions change together, and to what. The reference is asked, on probes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import combinations
from math import lcm

from kerneljudge.core.assumptions import WIDE_ROW
from kerneljudge.core.case import CaseRng
from kerneljudge.inputs.space import SCALAR, InputSpace, Sizes, Slot

# For each of a format's named axes: (position among the arguments' leaves, dimension).
NamedAxes = Mapping[str, Sequence[Slot]]
ValidSizes = Callable[[dict[str, int]], bool]
Axis = tuple[Slot, ...]

_MOST_UNITS = 7  # every subset of them may be probed
_STEPS = (1, 2, 4, 8, 16, 32, 64, 128)


@dataclass(frozen=True)
class _Rule:
    """What must change with an axis, and the step between its valid sizes."""

    companions: tuple[Axis, ...]
    step: int


class Resizer:
    """Sizes are changed from `base`: the given ones, halved until no tensor exceeds `elements`."""

    def __init__(
        self,
        space: InputSpace,
        elements: float,
        named: NamedAxes | None = None,
        valid: ValidSizes | None = None,
    ) -> None:
        self._space, self._named, self._valid = space, named, valid
        self._rules: dict[Axis, _Rule | None] = {}
        self.given = space.sizes | {
            (position, SCALAR): value
            for position, value in enumerate(space.given)
            # A small one that the reference uses is more likely a dimension or a k.
            if type(value) is int and (value > 4 or position in space.ignored)
            if value in space.sizes.values()
        }
        self.base = dict(self.given)
        # Integers whose range no run shows may count on every size being as large as it is.
        self._only_grows = any(
            space.greatest(position, space.usage) is None and integers.given.itemsize > 1
            for position, integers in space.integers.items()
        )
        self._classes = self._of_equal_size()
        self._reduce(elements)

    @cached_property
    def axes(self) -> list[Axis]:
        """Those that can change, innermost first."""
        if self._named is None:
            self._classes = [part for axis in self._classes for part in self._untied(axis)]
        usable = [axis for axis in self._classes if self._rule(axis)]
        return sorted(usable, key=self.depth)

    @property
    def terms(self) -> list[str]:
        """The sizes that are held, and why."""
        free = self.axes
        fixed = [self.name(axis) for axis in self._classes if axis not in free]
        terms = [f"holding {', '.join(fixed)}, as no other size was found valid"] * bool(fixed)
        return (
            terms + ["at no smaller inner size, as an integer may be a length"] * self._only_grows
        )

    @property
    def is_free(self) -> bool:
        """Whether no format fixes the number of dimensions."""
        return self._named is None

    def depth(self, axis: Axis) -> int:
        """How far from the last dimension it comes, at the nearest."""
        return min(self._space.tensors[p].dim() - 1 - dim for p, dim in axis if dim != SCALAR)

    def name(self, axis: Axis) -> str:
        for name, slots in (self._named or {}).items():
            if axis[0] in slots:
                return name
        position, dim = next(slot for slot in axis if slot[1] != SCALAR)
        return f"{self._space.names[position]}.shape[{dim}]"

    def with_size(self, sizes: Sizes, axis: Axis, wanted: int) -> Sizes | None:
        """The axis at the first size from `wanted` up that its step allows."""
        rule = self._rule(axis)
        if rule is None:
            return None
        changed = self._changed(sizes, axis, -(-wanted // rule.step) * rule.step, rule.companions)
        return changed if changed != sizes and self._allows(changed) else None

    def accepts(self, sizes: Sizes) -> bool:
        if not self._allows(sizes):
            return False
        leaves = self._space.resized(sizes, CaseRng("probe"))
        return leaves is not None and self._space.run(leaves) is not None

    def _allows(self, sizes: Sizes) -> bool:
        if self._only_grows:
            batches = {self._space.tensors[p].shape[:1] for p in self._space.integers}
            for slot, size in self.given.items():
                if sizes[slot] < size and (slot[1] != 0 or (size,) not in batches):
                    return False
        if self._valid and self._named:
            return self._valid({name: sizes[slots[0]] for name, slots in self._named.items()})
        return True

    def _of_equal_size(self) -> list[Axis]:
        if self._named is not None:
            return [tuple(slots) for slots in self._named.values() if slots]
        space, classes = self._space, defaultdict(list)
        for (position, dim), size in self.given.items():
            window = position in space.usage.windows and dim >= 2
            # Elsewhere than in a batch, a size of 1 is there to be broadcast.
            batch = dim == 0 and space.tensors[position].dim() > 2
            if not window and (size > 1 or (size == 1 and batch)):
                classes[size].append((position, dim))
        return [tuple(slots) for slots in classes.values() if any(d != SCALAR for _, d in slots)]

    def _reduce(self, elements: float) -> None:
        shrinkable = list(self._classes)
        while shrinkable and self._largest() > elements:
            axis = max(shrinkable, key=lambda a: self.base[a[0]] * (4 if self.depth(a) else 1))
            size = self.base[axis[0]]
            options = (self._changed(self.base, axis, size // 2, c) for c in self._companions(axis))
            least = 2 if self.depth(axis) else WIDE_ROW  # most cases start from the base
            halved = next(filter(self.accepts, options), None) if size >= 2 * least else None
            if halved is None:
                shrinkable.remove(axis)
            else:
                self.base = halved

    def _largest(self) -> int:
        leaves = self._space.given
        run = self._space.first
        if self.base != self.given:
            leaves = self._space.resized(self.base, CaseRng("probe")) or leaves
            run = self._space.run(leaves) or run
        # What only the reference holds, such as attention's scores, costs a kernel less.
        return max(run.usage.largest // 2, *(leaves[p].numel() for p in self._space.tensors))

    def _untied(self, axis: Axis) -> list[Axis]:
        """Equal sizes are tied, unless a square tensor hints that they only coincide."""
        space, size = self._space, self.given[axis[0]]
        shapes = [t.shape for t in (*space.tensors.values(), *space.first.outputs)]
        if size == 1 or not any(shape.count(size) > 1 for shape in shapes):
            return [axis]
        # Tensors of one shape keep one shape: a kernel may read all their sizes from the first.
        alike = defaultdict(list)
        for position, dim in axis:
            shape = position if dim == SCALAR else space.tensors[position].shape
            alike[shape, dim].append((position, dim))
        parts = self._partition([tuple(slots) for slots in alike.values()])
        if len(parts) == 1 and len(alike) < len(axis):  # as in a product of square matrices
            return self._partition([(slot,) for slot in axis])
        return parts

    def _partition(self, units: list[Axis]) -> list[Axis]:
        """The smallest groups of them that the reference lets grow and shrink alone."""
        whole = tuple(slot for unit in units for slot in unit)
        if len(units) > _MOST_UNITS or any(dim == SCALAR for _, dim in whole):
            return [whole]
        size = self.base[whole[0]]
        for count in range(1, len(units) // 2 + 1):
            for chosen in combinations(units, count):
                part = tuple(slot for unit in chosen for slot in unit)
                probes = (self.base | dict.fromkeys(part, n) for n in (size // 2 or 3, 2 * size))
                if size // 2 != 1 and all(map(self.accepts, probes)):
                    return [part, *self._partition([u for u in units if u not in chosen])]
        return [whole]

    def _rule(self, axis: Axis) -> _Rule | None:
        if axis not in self._rules:
            self._rules[axis] = self._find_rule(axis)
        return self._rules[axis]

    def _find_rule(self, axis: Axis) -> _Rule | None:
        size = self.base[axis[0]]
        for companions in self._companions(axis):
            if any(
                self.accepts(self._changed(self.base, axis, probe, companions))
                for probe in (2 * size, *([size // 2] if size % 2 == 0 and size > 2 else []))
            ):
                ratios = [self._ratio(axis, other) for other in companions]
                least = lcm(*(ratio.denominator for ratio in ratios if ratio))
                steps = [n * least for n in _STEPS if n * least < size and size % (n * least) == 0]
                for step in steps:
                    if self.accepts(self._changed(self.base, axis, size + step, companions)):
                        return _Rule(companions, step)
                return _Rule(companions, size)
        return None

    def _companions(self, axis: Axis) -> Iterator[tuple[Axis, ...]]:
        """The fewest first; then axes whose size is a multiple or a part of this one's."""
        others = [other for other in self._classes if other != axis and self.given[other[0]] > 1]
        size, owners = self.given[axis[0]], {position for position, _ in axis}
        # Offsets are one more than their segments, and a filter one longer than its state,
        # though a reference may not notice.
        bound = tuple(
            other
            for other in others
            if abs(self.given[other[0]] - size) == 1
            and self._named is None
            and not owners & {position for position, _ in other}
        )
        yield bound
        related = [
            other
            for other in others
            if other not in bound
            and (self._ratio(axis, other) is not None or abs(self.given[other[0]] - size) == 1)
        ]
        for count in (1, 2):
            for chosen in combinations(related, count):
                yield (*bound, *chosen)
        if bound and not self._space.segments:
            yield ()

    def _ratio(self, axis: Axis, other: Axis) -> Fraction | None:
        ratio = Fraction(self.base[other[0]], self.base[axis[0]])
        return ratio if 1 in (ratio.numerator, ratio.denominator) else None

    def _changed(self, sizes: Sizes, axis: Axis, size: int, companions: Sequence[Axis]) -> Sizes:
        changed = sizes | dict.fromkeys(axis, size)
        for other in companions:
            before, theirs = sizes[axis[0]], sizes[other[0]]
            apart = self.given[other[0]] - self.given[axis[0]]
            follows = size + apart if abs(apart) == 1 else theirs * size // max(1, before)
            changed |= dict.fromkeys(other, max(0, follows))
        return changed
