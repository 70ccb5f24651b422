"""The expectation for any function or module, by following its operators."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.budgets import (
    SAMPLES_A_ROUND,
    Budgets,
    Lanes,
    noise_budget,
    sampled_spreads,
)
from kerneljudge.numerics.calls import Call, Outcome
from kerneljudge.numerics.compare import Budget, Mismatch, compare, excess
from kerneljudge.numerics.expectation import Expectation, Output
from kerneljudge.numerics.formats import AS_DERIVED, Precision, Tolerance, ulp
from kerneljudge.numerics.noise import Noise, moderated
from kerneljudge.numerics.results import aligned, named_leaves
from kerneljudge.numerics.rules.base import Kind
from kerneljudge.numerics.shadow import Shadow
from kerneljudge.numerics.tensors import deep_copy, is_inexact, same_values, tensors
from kerneljudge.numerics.unfused import unfused
from kerneljudge.torchapi import outside_modes

Follow = Callable[[int], tuple[Outcome, Shadow]]
# Three samples make a spread this many times too small once in a million.
_FAR_BUDGETS, _FAR_ELEMENTS = 100, 16


@dataclass
class FunctionExpectation(Expectation):
    """Its reference's result is flat, by name. An outcome may come in any nesting."""

    smooth: bool = False  # no rounding can make its results leap

    def check(self, outcome: Outcome) -> Mismatch | None:
        with outside_modes():
            return super().check(self.flat(outcome))

    def flat(self, outcome: Outcome) -> Outcome:
        return replace(outcome, result=aligned(outcome.result, list(self.reference.result)))

    def _check_values(self, outcome: Outcome, share: float = 1.0) -> Mismatch | None:
        if self.smooth and share <= 1:  # spare the further rounds, which could not rescue it
            found = zip(self.outputs, self._values(outcome), next(self.budgets()), strict=False)
            for output, got, budget in found:
                if output.judged and budget and _far_out(got, budget):
                    return replace(compare(got, budget), output=output.name)  # type: ignore[type-var]
        return super()._check_values(outcome, share)


def _far_out(got: Tensor, budget: Budget) -> bool:
    if budget.spread is None or not is_inexact(got):
        return False
    far = excess(got, budget.truth, budget.spread) > _FAR_BUDGETS
    return int(far.sum()) >= max(_FAR_ELEMENTS, got.numel() // 10)


def expect_function(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    tolerance: Tolerance = AS_DERIVED,
) -> FunctionExpectation:
    """The expectation for a function or module. Inputs that it changes count as outputs."""
    inputs = Outcome(None, args, kwargs)

    def follow(seed: int) -> tuple[Outcome, Shadow]:
        with outside_modes():  # enabled kernels must not become the reference
            outcome, shadow = _follow(function, inputs, tolerance.precision, seed)
        return replace(outcome, result=named_leaves(outcome.result)), shadow

    first = [follow(0)]
    expectation = form_of(inputs, first[0][0])
    expectation.rule = Kind.GENERIC if first[0][1].generic else Kind.COMPOSITE
    expectation.smooth = not first[0][1].jumps
    expectation.stages = _function_budgets(
        lambda seed: first.pop() if first else follow(seed), expectation.outputs, tolerance
    )
    return expectation


def form_of(inputs: Outcome, reference: Outcome) -> FunctionExpectation:
    """All but the budgets, from the reference's own outcome."""
    reference = replace(reference, result=named_leaves(reference.result))
    several = len(reference.result) > 1
    outputs = [Output(name if several else None, p) for p, name in enumerate(reference.result)]
    pairs = list(zip(*(tensors((o.args, o.kwargs)) for o in (inputs, reference)), strict=True))
    changed = [p for p, (was, now) in enumerate(pairs) if not _unchanged(was, now)]
    outputs += [Output(f"input tensor {p}", argument=p) for p in changed]
    writable = [pairs[p][0] for p in changed]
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
    function: Callable[..., Any], inputs: Outcome, precision: Precision, seed: int
) -> tuple[Outcome, Shadow]:
    shadow = Shadow(SAMPLES_A_ROUND, Noise(seed), precision)

    def followed(*args: Any, **kwargs: Any) -> Any:
        with shadow:
            return function(*args, **kwargs)

    with unfused(), repeatable(function):
        return run_repeatably(followed, inputs), shadow


def _function_budgets(
    follow: Follow, outputs: list[Output], tolerance: Tolerance
) -> Iterator[Budgets]:
    truths: dict[int, tuple[Tensor, torch.dtype]] = {}
    samples = 0

    def sample(seed: int) -> Lanes:
        nonlocal samples
        samples += SAMPLES_A_ROUND
        outcome, shadow = follow(seed)
        lanes: Lanes = [None] * len(outputs)
        for position, output in enumerate(outputs):
            if isinstance(value := output.of(outcome), Tensor) and shadow.followed(value):
                lanes[position] = found = shadow.lanes(value)
                truths.setdefault(position, (found[0], value.dtype))
            elif type(value) is float and (numbers := shadow.number_lanes(value)):
                lanes[position] = numbers
                truths.setdefault(position, (numbers[0], torch.float64))
        return lanes

    def budget(truth: Tensor, dtype: torch.dtype, spread: Tensor | None) -> Budget:
        if not is_inexact(truth):
            return Budget(truth.double(), spread=spread)
        if tolerance.ulp_limit is not None:
            return Budget(truth, limit=tolerance.ulp_limit * ulp(truth, dtype))
        return noise_budget(truth, dtype, None if spread is None else moderated(spread, samples))

    for spreads in sampled_spreads(sample):
        yield [budget(*truths[p], s) if p in truths else None for p, s in enumerate(spreads)]


def _unchanged(before: Tensor, after: Tensor) -> bool:
    same = before.shape == after.shape
    return same and (torch.equal(before, after) or bool(same_values(before, after).all()))


def chain_budgets(call: Call, outputs: list[Output], tolerance: Tolerance) -> Iterator[Budgets]:
    """For an operator that PyTorch defines as calls of others."""
    inputs = Outcome(None, call.args, call.kwargs)
    return _function_budgets(
        partial(_follow, call.op, inputs, tolerance.precision), outputs, tolerance
    )
