"""The inputs that one reference takes, as far as one example and its runs show them."""

import math
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from kerneljudge.core.assumptions import (
    WIDE_ROW,
    Assume,
    Predicate,
    parse_assumptions,
    predicates_in,
    words_of,
)
from kerneljudge.core.case import OPTIONS, Arguments, CaseRng, Function
from kerneljudge.errors import InputError
from kerneljudge.inputs.arguments import (
    Leaves,
    flatten,
    leaf_names,
    replaced,
    tensors_by_position,
    unflatten,
)
from kerneljudge.inputs.calling import Wrap, as_reference, gradient_options
from kerneljudge.inputs.floats import Floats, NoSuchInput, describe_floats, tiled
from kerneljudge.inputs.integers import Integers, Segments, describe_integers, describe_segments
from kerneljudge.inputs.layouts import laid_out_like
from kerneljudge.inputs.masks import Mask, describe_mask
from kerneljudge.inputs.usage import Tracer, Usage
from kerneljudge.numerics import nested
from kerneljudge.numerics.arguments import Scratch, scratch_arrays
from kerneljudge.numerics.arrays import is_array
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.leniency import typical_size
from kerneljudge.numerics.repeatable import repeatable
from kerneljudge.numerics.results import named_leaves
from kerneljudge.numerics.tensors import as_real, deep_copy, is_inexact, same_values
from kerneljudge.torchapi import outside_modes

Slot = tuple[int, int]  # an argument's position, and a dimension or SCALAR
Sizes = dict[Slot, int]
SCALAR = -1  # a Python integer that gives a size

# What is done with a scale, a decay or a threshold, whose being positive is meant.
AS_FACTOR = {"mul", "div", "reciprocal", "rsub", "pow", "cumprod", "lerp", "addcmul", "addcdiv"}
AS_FACTOR |= {"log", "log2", "log1p", "sqrt", "rsqrt", "lt", "le", "gt", "ge", "xlogy"}
_MOST_ELEMENTS, _MOST_OPERATIONS = 1 << 19, 1500


@dataclass(frozen=True)
class Run:
    """One call of the reference."""

    results: list[Any]  # the result's leaves
    after: Leaves  # the arguments, as it left them
    usage: Usage

    @property
    def outputs(self) -> list[Tensor]:
        written = [self.after[position] for position in sorted(self.usage.written)]
        return [value for value in (*self.results, *written) if isinstance(value, Tensor)]

    def agrees_with(self, other: "Run") -> bool:
        mine, theirs = (run.outputs for run in (self, other))
        numbers = [[r for r in run.results if isinstance(r, int | float)] for run in (self, other)]
        return (
            numbers[0] == numbers[1]
            and len(mine) == len(theirs)
            and all(map(_is_same, mine, theirs))
        )


class InputSpace:
    """Raises what the reference raises on the given arguments."""

    def __init__(
        self,
        reference: Function,
        arguments: Arguments,
        scratch: Scratch,
        wrap: Wrap | None,
        assume: Assume = (),
    ) -> None:
        self.predicates = predicates_in(assume)
        self.in_range = "in-range" in parse_assumptions(assume)
        self._wide_rows = "wide-rows" in parse_assumptions(assume)
        self._capped: set[int] = set()  # integers that stay below the greatest that was given
        self.arguments, self.names = arguments, leaf_names(reference, arguments)
        self.options: dict[str, Any] = gradient_options(reference, *arguments)
        self.most_elements = _MOST_ELEMENTS  # in one tensor, unless the given inputs have more
        self.reference = as_reference(reference, wrap)
        original = flatten(arguments)
        self.given = [leaf.detach() if isinstance(leaf, Tensor) else leaf for leaf in original]
        self.tensors = tensors_by_position(self.given)
        # One tensor that is passed twice stays one.
        self._twins = {
            position: next(p for p in self.tensors if original[p] is original[position])
            for position in self.tensors
        }
        self.arrays = [p for p, leaf in enumerate(nested.leaves(arguments)) if is_array(leaf)]
        for predicate in self.predicates:
            if not _holds(predicate, arguments):
                raise InputError(f"The given inputs break an assumption: {words_of(predicate)}.")
        self.first = self._run(self.given, self.options, knees=True)
        self.usage = self.first.usage
        self._nonfinite = [_nonfinite(output) for output in self.first.outputs]
        self.unread = {position for position in self.tensors if self._is_unread(position)}
        # The kernel's own integers: a block size, or a size that the reference takes from a shape.
        self.ignored = {
            position
            for position, value in enumerate(self.given)
            if type(value) is int and value > 0 and self._is_ignored(position, value + 1)
        }
        self.floats: dict[int, Floats] = {}
        self.integers: dict[int, Integers] = {}
        self.segments: dict[int, Segments] = {}
        self.masks: dict[int, Mask] = {}
        for position, tensor in self.tensors.items():
            if tensor.numel() and position not in self.unread and self._twins[position] == position:
                self._describe(position, tensor)
        if self.predicates or self.in_range:
            for position in self.integers:
                self._narrow(position)
        self._ordered = self._ordered_pairs()
        declared = scratch_arrays(reference, Outcome(None, *arguments), scratch)
        workspaces = {position for n, position in enumerate(self.tensors) if n in declared}
        # The kernel may read what the reference recomputes, such as saved statistics.
        self.derived = [
            position
            for position in sorted(self.unread - self.usage.written - workspaces)
            if len(as_real(self.tensors[position]).unique()) > 1
        ]

    @property
    def strides(self) -> list[str]:
        """The kernel's own integers that seem to give a stride, which a change would falsify."""
        given = {stride for tensor in self.tensors.values() for stride in tensor.stride()}
        return [
            self.names[position]
            for position in sorted(self.ignored)
            if "stride" in self.names[position] and self.given[position] in given
            if self.given[position] > 4
        ]

    @cached_property
    def usual_sizes(self) -> list[float]:
        """The typical magnitude of each result, on the given inputs."""
        return [typical_size(result) for result in self.first.results]

    @property
    def sizes(self) -> Sizes:
        return {(p, dim): n for p, t in self.tensors.items() for dim, n in enumerate(t.shape)}

    def admits(self, leaves: Leaves) -> bool:
        """Whether the user's own assumptions hold."""
        if self._wide_rows and self.has_narrow_rows(leaves):
            return False
        try:
            with outside_modes():
                return all(_holds(p, unflatten(self.arguments, leaves)) for p in self.predicates)
        except Exception:  # noqa: BLE001 - the user's code, on inputs that it did not expect
            return False

    def has_narrow_rows(self, leaves: Leaves) -> bool:
        """Where the given ones are wide."""
        wide = [p for p, given in self.tensors.items() if given.shape[-1:] >= (WIDE_ROW,)]
        return any(leaves[position].shape[-1:] < (WIDE_ROW,) for position in wide)

    def run(self, leaves: Leaves, options: dict[str, Any] | None = None) -> Run | None:
        """None unless they fit together as the given ones do, and keep the user's assumptions."""
        run = self._tried(leaves, options) if self.admits(leaves) else None
        # A backward pass has liberties of its own, and its inputs have had a forward run.
        is_free = run and not options and not run.usage.liberties <= self.usage.liberties
        return None if is_free else run

    def _tried(self, leaves: Leaves, options: dict[str, Any] | None = None) -> Run | None:
        """None if the reference refuses them, or they cost far more than the given ones."""
        try:
            return self._run(
                leaves,
                self.options if options is None else options,
                most_operations=max(_MOST_OPERATIONS, 4 * self.usage.operations),
                most_elements=max(self.most_elements, 2 * self.usage.largest),
            )
        except (torch.AcceleratorError, torch.OutOfMemoryError):
            raise
        except Exception:  # noqa: BLE001 - the reference is the user's code, and may raise anything
            return None

    def valid_run(self, leaves: Leaves) -> Run | None:
        """None too unless the reference means something there, as it does on the given inputs."""
        if not all(self._in_order(leaves, *pair) for pair in self._ordered):
            return None
        run = self.run(leaves)
        if run is None or run.usage.random > self.usage.random:
            return None
        # Tensor cores take their operands in float16, so no honest kernel need survive that.
        if run.usage.undefined > self.usage.undefined or run.usage.overflows > self.usage.overflows:
            return None
        known = self._nonfinite + [set()] * len(run.outputs)
        pairs = zip(run.outputs, known, strict=False)
        return run if all(_nonfinite(output) <= before for output, before in pairs) else None

    def changed(self, leaves: Leaves, changes: dict[int, Any]) -> Leaves:
        """With these changes, and those that follow from them."""
        leaves = replaced(leaves, changes)
        for position, twin in self._twins.items():
            leaves[position] = leaves[twin]
        for position, value in enumerate(self.given):
            if type(value) is int and value > 4 and position not in changes:
                leaves[position] = self._following(position, leaves)
        return leaves

    def resized(self, sizes: Sizes, rng: CaseRng) -> Leaves | None:
        """Fresh floating values at other sizes, with integers and masks to suit."""
        shapes = {
            position: [sizes.get((position, dim), size) for dim, size in enumerate(tensor.shape)]
            for position, tensor in self.tensors.items()
        }
        scalars = {position: size for (position, dim), size in sizes.items() if dim == SCALAR}
        return self.reshaped(shapes, scalars, rng)

    def reshaped(
        self, shapes: dict[int, list[int]], scalars: dict[int, int], rng: CaseRng
    ) -> Leaves | None:
        if max(map(math.prod, shapes.values()), default=0) > max(
            self.most_elements, 2 * max((t.numel() for t in self.tensors.values()), default=0)
        ):
            return None
        try:
            made = {position: self._filled(position, shapes, rng) for position in shapes}
            bounded = [p for p in self.integers if self.greatest(p, self.usage) is not None]
            if bounded and any(list(self.tensors[p].shape) != shapes[p] for p in shapes):
                # The least values are valid at any size, and show how far the range now goes.
                least = {p: torch.full_like(made[p], self.integers[p].low) for p in bounded}
                run = self._tried(self.changed(self.given, made | least | scalars))
                if run is None:
                    return None
                for position in bounded:
                    high = self.greatest(position, run.usage)
                    made[position] = self.integers[position].fit(shapes[position], high, rng)
        except NoSuchInput:
            return None
        return self.changed(self.given, made | scalars)

    def greatest(self, position: int, usage: Usage) -> int | None:
        """The top of an integer argument's range, if the run showed it."""
        if position in usage.places:
            top = usage.places[position] - 1
            return min(top, self.integers[position].high) if position in self._capped else top
        if position not in usage.longest:
            return None
        # A length can reach the end. A position, which starts at 0, stops one short.
        top = usage.longest[position] - (self.integers[position].low == 0)
        return min(top, self.integers[position].high) if position in self._capped else top

    def _filled(self, position: int, shapes: dict[int, list[int]], rng: CaseRng) -> Tensor:
        given, shape = self.tensors[position], shapes[position]
        same = list(given.shape) == shape
        if position in self.floats:
            return self.floats[position].draw(shape, rng)
        if segments := self.segments.get(position):
            owner, dim = segments.of
            if not shape:
                raise NoSuchInput
            if same and shapes[owner][dim] == self.tensors[owner].shape[dim]:
                return given
            # Equal offsets, as of queries and keys, stay equal.
            alike = CaseRng(shape, shapes[owner][dim], rng.torch.initial_seed())
            return segments.draw(shape[0], shapes[owner][dim], alike)
        if same:
            return given
        if position in self.masks:
            return self.masks[position].fit(shape)
        if position in self.integers and self.greatest(position, self.usage) is None:
            return self.integers[position].fit(shape, None, rng)
        return laid_out_like(tiled(given, shape), given)

    def _run(self, leaves: Leaves, options: dict[str, Any], **tracing: Any) -> Run:
        with outside_modes(), warnings.catch_warnings(action="ignore"):
            own = deep_copy(leaves)
            args, kwargs = unflatten(self.arguments, own)
            kwargs = kwargs | {OPTIONS: options}
            with repeatable(self.reference), Tracer(tensors_by_position(own), **tracing) as tracer:
                result = self.reference(*args, **kwargs)
            after = flatten((args, {k: v for k, v in kwargs.items() if k != OPTIONS}))
            # A trace misses what NumPy writes.
            tracer.usage.written |= {p for p in self.arrays if not _is_same(leaves[p], after[p])}
            return Run(list(named_leaves(result).values()), after, tracer.usage)

    def _is_unread(self, position: int) -> bool:
        """A trace misses what NumPy or `tolist` reads, so other values must confirm it."""
        tensor = self.tensors[position]
        if self.usage.reached.get(position) or not tensor.numel():
            return False
        other = CaseRng().normal(tensor.shape) if is_inexact(tensor) else tensor == 0
        return self._is_ignored(position, laid_out_like(other, tensor))

    def _is_ignored(self, position: int, other: Any) -> bool:
        run = self._tried(replaced(self.given, {position: other}))
        return run is not None and run.agrees_with(self.first)

    def _describe(self, position: int, tensor: Tensor) -> None:
        usage = self.usage
        places, reached = usage.places.get(position), usage.reached[position]
        others = {slot: size for slot, size in self.sizes.items() if slot[0] != position}
        if places is None and (mask := describe_mask(tensor)):
            self.masks[position] = mask
        elif is_inexact(tensor):
            signed = any(
                is_inexact(t) and bool((as_real(t) < 0).any()) for t in self.tensors.values()
            )
            keeps_sign = signed and usage.direct[position] <= AS_FACTOR
            solved = any(("linalg" in n and "norm" not in n) or "cholesky" in n for n in reached)
            square = tensor.dim() > 1 and tensor.shape[-1] == tensor.shape[-2]
            self.floats[position] = describe_floats(tensor, keeps_sign, rigid=solved and square)
        elif tensor.dtype == torch.bool:
            return
        elif position not in usage.longest and (segments := describe_segments(tensor, others)):
            if places is None or segments.form == "offsets":
                self.segments[position] = segments
            else:
                self.integers[position] = describe_integers(tensor, places, may_repeat=False)
        else:
            seen = places is not None or position in usage.longest
            may_repeat = position not in usage.scattered and (seen or not usage.written)
            self.integers[position] = describe_integers(tensor, places, may_repeat)

    def _narrow(self, position: int) -> None:
        """To the given range, at each end of its own that the user's assumptions leave out."""
        integers, given = self.integers[position], self.tensors[position]

        def is_admitted(value: int) -> bool:
            changed = given.clone(memory_format=torch.contiguous_format)
            changed.view(-1)[0] = value
            return not self.in_range and self.admits(replaced(self.given, {position: changed}))

        if not is_admitted(integers.low):
            least = int(given.long()[given.long() >= integers.low].min())
            self.integers[position] = replace(integers, low=least)
        top = self.greatest(position, self.usage)
        if top is not None and not is_admitted(top):
            self._capped.add(position)

    def _lengths(self, leaves: Leaves, position: int) -> Tensor:
        segments = self.segments.get(position)
        return segments.lengths(leaves[position]) if segments else leaves[position]

    def _ordered_pairs(self) -> list[tuple[int, int]]:
        """Lengths that never pass others, as a start its end, or a query's length its key's."""
        lengths = [p for p in (*self.integers, *self.segments) if p not in self.usage.places]
        return [
            (first, second)
            for first in lengths
            for second in lengths
            if first != second
            and self._lengths(self.given, first).shape == self._lengths(self.given, second).shape
            and self._in_order(self.given, first, second)
        ]

    def _in_order(self, leaves: Leaves, first: int, second: int) -> bool:
        less, more = self._lengths(leaves, first), self._lengths(leaves, second)
        return less.shape == more.shape and bool((less.cpu().long() <= more.cpu().long()).all())

    def _following(self, position: int, leaves: Leaves) -> int:
        """An integer that counts elements or rows, or gives the longest segment, follows them."""
        value = self.given[position]
        for owner, segments in self.segments.items():
            if value == int(segments.lengths(segments.given).max()):
                return int(max(self._lengths(leaves, owner).tolist(), default=0))
        for owner, tensor in self.tensors.items():
            if value == tensor.numel():
                return int(leaves[owner].numel())
        if position in self.ignored and value not in self.sizes.values():
            for owner, tensor in self.tensors.items():
                for start, end in combinations(range(tensor.dim() + 1), 2):
                    if value == math.prod(tensor.shape[start:end]):
                        return int(math.prod(leaves[owner].shape[start:end]))
        return int(leaves[position])


def _holds(predicate: Predicate, arguments: Arguments) -> bool:
    return bool(predicate(*arguments[0], **arguments[1]))


def _is_same(first: Tensor, second: Tensor) -> bool:
    same_form = (first.shape, first.dtype) == (second.shape, second.dtype)
    return same_form and bool(same_values(first.detach(), second.detach()).all())


def _nonfinite(tensor: Tensor) -> set[str]:
    if not is_inexact(tensor):
        return set()
    values = as_real(tensor)
    if bool(values.sum().isfinite()):
        return set()
    kinds = {"nan": values.isnan(), "inf": values.isposinf(), "-inf": values.isneginf()}
    return {kind for kind, where in kinds.items() if where.any()}
