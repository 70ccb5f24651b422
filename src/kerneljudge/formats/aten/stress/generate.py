"""One recipe applied to an operator's valid calls."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from kerneljudge.core.case import CaseRng
from kerneljudge.formats.aten.stress import values
from kerneljudge.formats.aten.stress.recipes import HUGE, Recipe
from kerneljudge.formats.aten.stress.scalars import with_other_scalars
from kerneljudge.formats.aten.stress.sizes import (
    Axis,
    axes,
    has_too_many_pairs,
    longest_allowed,
    resized,
    worked_along,
)
from kerneljudge.formats.aten.stress.traits import Trait
from kerneljudge.formats.aten.validity import (
    corrupts_memory,
    keep_in_domain,
    knows_indices,
    make_indices_valid,
)
from kerneljudge.inputs.layouts import laid_out
from kerneljudge.inputs.shrinking import crop, shorter_lengths
from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.formats import widen
from kerneljudge.numerics.rules import rule_for
from kerneljudge.numerics.rules.base import Kind
from kerneljudge.numerics.tensors import is_inexact, map_tensors, tensors
from kerneljudge.torchapi import REJECTED, is_cuda_only

_INTEGER_DATA = ("self", "other", "input", "tensors", "src", "source", "values", "mat2", "elements")
_SORTED = ("sorted_sequence", "boundaries", "bins")
_MAX_RESULTS = 300  # of a `split`
_CHEAP = (Kind.EXACT, Kind.ROUNDING, Kind.ELEMENTARY)
_MODES = ("ord", "p", "reduction", "training", "mode", "log_target", "is_causal", "largest")
_PLAIN = Recipe("none", 0, 0)


@dataclass
class Template:
    """A valid call, and what probing has shown about resizing it."""

    call: Call
    _powers: dict[Axis, float | None] = field(default_factory=dict)

    @cached_property
    def rigid(self) -> bool:
        """Whether it holds values that we could not make valid at another size."""
        call = self.call
        structural = any(
            not _is_data(call, name, tensor)
            for name, value in call.named.items()
            for tensor in tensors(value)
        )
        scaled = any(name.startswith("scale") and "upsample" in str(call.op) for name in _set(call))
        return (structural and not knows_indices(call)) or scaled or self.frozen

    @cached_property
    def frozen(self) -> bool:
        kept = Trait.KEPT_AS_GIVEN.of(self.call.op)
        is_pointwise = torch.Tag.pointwise in self.call.op.tags
        return (kept and not is_pointwise) or "sorter" in _set(self.call)

    @property
    def is_cheap(self) -> bool:
        """Whether each result is one step from its operands, with no intermediate to overflow."""
        return rule_for(self.call).kind in _CHEAP

    @property
    def mode(self) -> tuple[Any, ...]:
        """The arguments that choose what is computed: a norm's order, a loss's reduction."""
        return tuple(
            value
            for name, value in self.call.named.items()
            if isinstance(value, str) or (name in _MODES and not tensors(value))
        )

    @cached_property
    def axes(self) -> list[Axis]:
        return [] if self.rigid else axes(self.call)

    @cached_property
    def elements(self) -> int:
        return _largest(self.call, _results(self.call) or [])

    def power(self, axis: Axis) -> float | None:
        """How the largest tensor grows with the axis; None if it cannot be resized."""
        if axis not in self._powers:
            counts = []
            for factor in (2, 4):
                probe = _filled(resized(self.call, {axis: factor * axis.size}), _PLAIN, CaseRng())
                if (results := _results(probe)) is None:
                    break
                counts.append([t.numel() for t in (*probe.tensors(), *results)])
            pairs = zip(*counts, strict=False) if len(counts) == 2 else ()
            powers = [math.log2(after / before) for before, after in pairs if before and after]
            self._powers[axis] = max(1, *map(round, powers)) if powers else None
        return self._powers[axis]


def generate(template: Template, recipe: Recipe, rng: CaseRng, exact: bool) -> Call | None:
    """A valid call, or None. If `exact`, None too where the length would have to be cut."""
    if not values.applies(recipe.values, template.call) or _is_unchecked(template.call, recipe):
        return None
    if recipe.elements == HUGE and not template.is_cheap:
        return None
    lengths = _lengths(template, recipe, rng, exact)
    if lengths is None or (recipe.growth == "scalar" and template.rigid):
        return None
    # Where a size must divide by a group count, a multiple of the old one does.
    multiples = {axis: -(-length // axis.size) * axis.size for axis, length in lengths.items()}
    choices = [lengths] if multiples == lengths else [lengths, multiples]
    for sizes in choices:
        call = resized(template.call, sizes)
        if recipe.growth == "scalar":
            call = call.map_tensors(lambda tensor: torch.empty((), dtype=tensor.dtype))
        if has_too_many_pairs(call) or corrupts_memory(call):
            continue
        try:
            call = call if template.frozen else _filled(call, recipe, rng)
        except REJECTED:
            continue
        call = with_other_scalars(call, recipe.scalars, rng) if recipe.scalars else call
        call = with_layout(call, recipe, rng)
        results = _results(call)
        if results is not None:
            unfit = values.is_indeterminate(recipe.values, call, results)
            unfit = unfit or _is_convention(call, results) or len(results) > _MAX_RESULTS
            return None if unfit or (recipe.layout and _minds_layout(call, results)) else call
    return None


def smaller_calls(call: Call) -> Iterator[Call]:
    """What to try in place of a call that fails."""
    template = Template(call)
    if template.frozen:
        return
    if not all(tensor.is_contiguous() for tensor in call.tensors()):
        yield call.map_tensors(Tensor.contiguous)
    for axis in sorted(template.axes, key=lambda axis: -axis.size):
        for length in dict.fromkeys(shorter_lengths(axis.size)):
            for from_end in (False, True):
                yield resized(call, {axis: length}, partial(crop, from_end=from_end))


def _is_unchecked(call: Call, recipe: Recipe) -> bool:
    """Whether PyTorch leaves such arguments to its callers to refuse, and may crash on them."""
    if recipe.layout:
        return Trait.NEEDS_DENSE_ROWS.of(call.op) and recipe.layout not in ("sliced", "unaligned")
    degenerate = recipe.growth == "scalar" or recipe.length == 0
    return degenerate and Trait.NEEDS_ELEMENTS.of(call.op)


def _is_convention(call: Call, results: list[Tensor]) -> bool:
    """Whether its result is arbitrary: a statistic of nothing, or a filter without taps."""
    if "convolution" in family(call.op):
        # Only oneDNN accepts an output without positions, and it has no float64.
        output = call.get("grad_output", results[0] if results else call["input"])
        return not call["weight"].numel() or 0 in output.shape[2:]
    if all(tensor.numel() for tensor in call.tensors()):
        return False
    defined = rule_for(call).kind in (Kind.EXACT, Kind.SUM, Kind.PRODUCT)
    return any(map(Tensor.numel, results)) and not (defined and "correction" not in call.named)


def _minds_layout(call: Call, results: list[Tensor]) -> bool:
    """Whether PyTorch's own kernel assumes a layout without checking, and so gives no truth."""
    if rule_for(call).kind in (Kind.RANDOM, Kind.UNINITIALISED, Kind.FACTORISATION):
        return False
    dense = _results(call.map_tensors(Tensor.contiguous))
    if not dense or not dense[0].numel() or dense[0].shape != results[0].shape:
        return False
    mine, theirs = (widen(side[0]).nan_to_num(0, 0, 0) * 1.0 for side in (results, dense))
    # A result of 0, such as the variance along a broadcast dimension, is all rounding.
    return bool((mine - theirs).abs().max() > 0.05 * theirs.abs().max() + 1e-4)


def with_layout(call: Call, recipe: Recipe, rng: CaseRng) -> Call:
    """Lay out every tensor, or one. Only plain data can be broadcast and stay valid."""
    if recipe.layout is None:
        return call
    names = [name for name, value in call.named.items() if tensors(value)]
    if recipe.layout == "broadcast":
        free = rule_for(call).kind not in values.MATRIX_KINDS
        names = [n for n in names if free and _is_data(call, n, tensors(call[n])[0])]
        names = [name for name in names if name not in (*call.written(), *_SORTED)]
    chosen = rng.python.sample(names, 1) if recipe.first_only and names else names
    layout = recipe.layout
    return call.replace(
        **{name: map_tensors(lambda t: laid_out(layout, t, rng), call[name]) for name in chosen}
    )


def _lengths(
    template: Template, recipe: Recipe, rng: CaseRng, exact: bool
) -> dict[Axis, int] | None:
    if recipe.growth in ("none", "scalar"):
        return {}
    order = rng.python.sample(template.axes, len(template.axes))
    if rng.python.random() < 0.65 or recipe.length > 10_000 or recipe.along:
        order.sort(key=lambda axis: not worked_along(template.call, axis))
    usable = [axis for axis in order if template.power(axis)]
    if any(axis.dim is not None for axis in usable):
        usable = [axis for axis in usable if axis.dim is not None]
    if not usable:
        return None if exact or recipe.length < 2 else {}
    top = longest_allowed(template.call)
    room = min(recipe.elements, 2 * top**2) / max(1, template.elements)
    lengths = {}
    for position, axis in enumerate(usable):
        power = template.power(axis) or 1
        share = len(usable) - position if recipe.growth == "all" else 1
        fits = int(min(top, axis.size * max(1.0, room) ** (1 / (power * share))))
        if recipe.growth == "one" and position == 0:
            # A long axis comes first, even if the template's other axes then make the case large.
            fits = int(min(top, axis.size * (4 * room) ** (1 / power)))
            if exact and fits < recipe.length:
                return None
        wanted = (
            recipe.length if recipe.growth == "all" or not position else rng.python.randint(2, 40)
        )
        if wanted > 2 and wanted % 8:  # not always one past a block, nor all axes alike
            steps, is_moved = rng.python.randrange(4), rng.python.randrange(2)
            wanted += 2 * (position + steps if is_moved else position)
        length = min(wanted, max(fits, axis.size))
        lengths[axis] = length - length % 16 if length > 64 and not wanted % 8 else length
        room /= (max(1, lengths[axis]) / axis.size) ** power
    return lengths


def _filled(call: Call, recipe: Recipe, rng: CaseRng) -> Call:
    matrices = rule_for(call).kind in values.MATRIX_KINDS
    changes: dict[str, Any] = {}
    for name, value in call.named.items():

        def fill(tensor: Tensor, name: str = name) -> Tensor:
            if not _is_data(call, name, tensor):
                return tensor
            kind = recipe.values if _takes_recipe(call, recipe, not changes) else "signed"
            drawn = values.draw(kind, tensor, rng)
            if name in _SORTED:
                return drawn.nan_to_num(0).sort().values
            return values.conditioned(call, drawn) if matrices else drawn

        if tensors(value) and not name.endswith("tol"):
            changes[name] = map_tensors(fill, value)
    call = make_indices_valid(call.replace(**changes), rng)
    return keep_in_domain(call, natural=recipe.values not in ("negative", "ties", "infinite"))


def _takes_recipe(call: Call, recipe: Recipe, first: bool) -> bool:
    if first or recipe.layout:
        return True
    # A NaN among a norm's weights or statistics is no input that a model would give it.
    special = recipe.values in values.NON_FINITE and not _is_symmetric(call)
    return not (recipe.first_only or special)


def _is_symmetric(call: Call) -> bool:
    return torch.Tag.pointwise in call.op.tags or family(call.op) in ("where", "cat")


def _is_data(call: Call, name: str, tensor: Tensor) -> bool:
    if is_inexact(tensor) or (tensor.dtype == torch.bool and name != "indices"):
        return True
    return name in _INTEGER_DATA and not Trait.BOUNDED_INTEGERS.of(call.op)


def _set(call: Call) -> list[str]:
    return [name for name, value in call.named.items() if value is not None]


def _results(call: Call) -> list[Tensor] | None:
    try:
        if is_cuda_only(call.op) and torch.cuda.is_initialized():
            return [result.cpu() for result in tensors(call.copy("cuda").run())]
        return tensors((call.copy() if call.written() else call).run())
    except REJECTED:
        return None


def _largest(call: Call, results: list[Tensor]) -> int:
    return max((tensor.numel() for tensor in (*call.tensors(), *results)), default=1)
