"""The expectation for any function or module, by following its operators."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.arguments import Scratch, array_paths, scratch_arrays
from kerneljudge.numerics.budgets import (
    SAMPLES_A_ROUND,
    Lanes,
    doubt_after,
    noise_budget,
    sampled_spreads,
)
from kerneljudge.numerics.calls import Call, Outcome
from kerneljudge.numerics.compare import Budget
from kerneljudge.numerics.expectation import Assessment, Budgets, Expectation, Output
from kerneljudge.numerics.formats import AS_DERIVED, Tolerance, ulp
from kerneljudge.numerics.noise import Noise, moderated
from kerneljudge.numerics.results import aligned, named_leaves, path_name
from kerneljudge.numerics.rules.base import Kind
from kerneljudge.numerics.shadow import Shadow
from kerneljudge.numerics.tensors import deep_copy, is_inexact, same_values, tensors
from kerneljudge.numerics.unfused import unfused
from kerneljudge.torchapi import outside_modes

Follow = Callable[[Tolerance, int], tuple[Outcome, Shadow]]


@dataclass
class FunctionExpectation(Expectation):
    """Its reference's result is flat, by name. An outcome may come in any nesting."""

    def assess(self, outcome: Outcome, *, excusing: bool = True) -> Assessment:
        with outside_modes():
            return super().assess(self.flat(outcome), excusing=excusing)

    def flat(self, outcome: Outcome) -> Outcome:
        return replace(outcome, result=aligned(outcome.result, list(self.reference.result)))


def expect_function(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    tolerance: Tolerance = AS_DERIVED,
    *,
    scratch: Scratch = (),
) -> FunctionExpectation:
    """The expectation for a function or module.

    Inputs that it changes count as outputs, but for those that `scratch` names.
    """
    inputs = Outcome(None, args, kwargs)
    free, with_gradients = scratch_arrays(function, inputs, scratch), torch.is_grad_enabled()

    def follow(tolerance: Tolerance, seed: int) -> tuple[Outcome, Shadow]:
        if (tolerance, seed) in first:
            return first.pop((tolerance, seed))
        # Enabled kernels must not become the reference.
        with outside_modes(), torch.set_grad_enabled(with_gradients):
            outcome, shadow = _follow(function, inputs, tolerance, seed)
        return replace(outcome, result=named_leaves(outcome.result)), shadow

    plain = tolerance if tolerance.extreme else replace(tolerance, slack=1.0)
    first: dict[tuple[Tolerance, int], tuple[Outcome, Shadow]] = {}
    outcome, shadow = first[plain, 0] = follow(plain, 0)
    names = [path_name(path, "input") for path in array_paths(function, inputs)]
    expectation = form_of(inputs, outcome, free, names)
    expectation.rule = Kind.GENERIC if shadow.generic else Kind.COMPOSITE
    expectation.tolerance = tolerance
    expectation.stages = partial(_function_budgets, follow, expectation.outputs)
    return expectation


def form_of(
    inputs: Outcome, reference: Outcome, scratch: Collection[int] = (), names: Sequence[str] = ()
) -> FunctionExpectation:
    """All but the budgets, from the reference's own outcome.

    `scratch` and `names` go by position among the input arrays.
    """
    reference = replace(reference, result=named_leaves(reference.result))
    several = len(reference.result) > 1
    outputs = [Output(name if several else None, p) for p, name in enumerate(reference.result)]
    pairs = list(zip(inputs.arrays, reference.arrays, strict=True))
    changed = [p for p, (was, now) in enumerate(pairs) if not _unchanged(was, now)]
    outputs += [
        Output(names[p] if names else f"input tensor {p}", argument=p)
        for p in changed
        if p not in scratch
    ]
    writable = [inputs.arrays[p] for p in {*changed, *scratch}]
    return FunctionExpectation(inputs, reference, outputs, Kind.COMPOSITE, writable)


def run_repeatably(function: Callable[..., Any], inputs: Outcome) -> Outcome:
    """Call it on its own copy of the inputs, from a fixed seed, and undo updates to buffers."""
    with outside_modes():
        args, kwargs = deep_copy((inputs.args, inputs.kwargs))
    for copy, given in zip(
        *map(tensors, ((args, kwargs), (inputs.args, inputs.kwargs))), strict=True
    ):
        copy.requires_grad_(given.requires_grad)
    with repeatable(function):
        return Outcome(function(*args, **kwargs), args, kwargs)


@contextmanager
def repeatable(function: Callable[..., Any]) -> Iterator[None]:
    module = getattr(function, "__self__", function)
    buffers = list(module.buffers()) if isinstance(module, torch.nn.Module) else []
    with outside_modes():
        saved = [buffer.clone() for buffer in buffers]
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices):
        torch.default_generator.manual_seed(0)
        if devices:
            torch.cuda.manual_seed(0)
        try:
            yield
        finally:
            with outside_modes():
                for buffer, value in zip(buffers, saved, strict=True):
                    buffer.data.copy_(value)


def _follow(
    function: Callable[..., Any], inputs: Outcome, tolerance: Tolerance, seed: int
) -> tuple[Outcome, Shadow]:
    shadow = Shadow(SAMPLES_A_ROUND, Noise(seed), tolerance.precision, tolerance.noise_factor)

    def followed(*args: Any, **kwargs: Any) -> Any:
        with shadow:
            return function(*args, **kwargs)

    with unfused(), repeatable(function):
        return run_repeatably(followed, inputs), shadow


def _function_budgets(
    follow: Follow, outputs: list[Output], tolerance: Tolerance
) -> Iterator[Budgets]:
    truths: dict[int, tuple[Tensor, torch.dtype]] = {}
    smooth = True

    def sample(seed: int) -> Lanes:
        nonlocal smooth
        outcome, shadow = follow(tolerance, seed)
        smooth = not shadow.jumps
        lanes: Lanes = [None] * len(outputs)
        for position, output in enumerate(outputs):
            if isinstance(value := output.of(outcome), Tensor) and shadow.followed(value):
                lanes[position] = found = shadow.lanes(value)
                truths.setdefault(position, (found[0], value.dtype))
            elif type(value) is float and (numbers := shadow.number_lanes(value)):
                lanes[position] = numbers
                truths.setdefault(position, (numbers[0], torch.float64))
        return lanes

    def budget(truth: Tensor, dtype: torch.dtype, spread: Tensor | None, samples: int) -> Budget:
        doubt = doubt_after(samples, smooth)
        if not is_inexact(truth):
            return Budget(truth.double(), spread=spread, doubt=doubt)
        if tolerance.ulp_limit is not None:
            return Budget(truth, limit=tolerance.ulp_limit * ulp(truth, dtype))
        found = noise_budget(truth, dtype, None if spread is None else moderated(spread, samples))
        return replace(found, doubt=doubt)

    for samples, spreads in sampled_spreads(sample):
        yield [
            budget(*truths[p], s, samples) if p in truths else None for p, s in enumerate(spreads)
        ]


def _unchanged(before: Tensor, after: Tensor) -> bool:
    same = before.shape == after.shape
    return same and (torch.equal(before, after) or bool(same_values(before, after).all()))


def chain_budgets(call: Call, outputs: list[Output], tolerance: Tolerance) -> Iterator[Budgets]:
    """For an operator that PyTorch defines as calls of others."""
    inputs = Outcome(None, call.args, call.kwargs)
    return _function_budgets(partial(_follow, call.op, inputs), outputs, tolerance)
