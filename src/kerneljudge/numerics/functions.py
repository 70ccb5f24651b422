"""The expectation for any function or module, by following its operators."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
from kerneljudge.numerics.compare import Budget
from kerneljudge.numerics.expectation import Expectation, Output
from kerneljudge.numerics.formats import AS_DERIVED, Precision, Tolerance, ulp
from kerneljudge.numerics.noise import Noise
from kerneljudge.numerics.rules.base import Kind
from kerneljudge.numerics.shadow import Shadow
from kerneljudge.numerics.tensors import deep_copy, is_inexact, leaves, same_values, tensors


def expect_function(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    tolerance: Tolerance = AS_DERIVED,
) -> Expectation:
    """The expectation for a function or module. Inputs that it changes count as outputs."""
    inputs = Outcome(None, args, kwargs)
    follow = partial(_follow, function, inputs, tolerance.precision)
    first = [follow(0)]
    reference, shadow = first[0]
    count = len(leaves(reference.result))
    outputs = [Output(f"output {p}" if count > 1 else None, result=p) for p in range(count)]
    pairs = list(zip(*(tensors((o.args, o.kwargs)) for o in (inputs, reference)), strict=True))
    changed = [p for p, (was, now) in enumerate(pairs) if not _unchanged(was, now)]
    outputs += [Output(f"input tensor {p}", argument=p) for p in changed]
    return Expectation(
        inputs,
        reference,
        outputs,
        Kind.GENERIC if shadow.generic else Kind.COMPOSITE,
        writable=[pairs[p][0] for p in changed],
        stages=_function_budgets(
            lambda seed: first.pop() if first else follow(seed), outputs, tolerance
        ),
    )


def run_repeatably(function: Callable[..., Any], inputs: Outcome) -> Outcome:
    """Call it on its own copy of the inputs, from a fixed seed, and undo updates to buffers."""
    args, kwargs = deep_copy((inputs.args, inputs.kwargs))
    for copy, given in zip(
        *map(tensors, ((args, kwargs), (inputs.args, inputs.kwargs))), strict=True
    ):
        copy.requires_grad_(given.requires_grad)
    with repeatable(function):
        return Outcome(function(*args, **kwargs), args, kwargs)


@contextmanager
def repeatable(function: Callable[..., Any]) -> Iterator[None]:
    buffers = list(function.buffers()) if isinstance(function, torch.nn.Module) else []
    saved = [buffer.clone() for buffer in buffers]
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices):
        torch.manual_seed(0)
        try:
            yield
        finally:
            for buffer, value in zip(buffers, saved, strict=True):
                buffer.data.copy_(value)


def _follow(
    function: Callable[..., Any], inputs: Outcome, precision: Precision, seed: int
) -> tuple[Outcome, Shadow]:
    shadow = Shadow(SAMPLES_A_ROUND, Noise(seed), precision)

    def followed(*args: Any, **kwargs: Any) -> Any:
        with shadow:
            return function(*args, **kwargs)

    with _plain_operators(), repeatable(function):
        return run_repeatably(followed, inputs), shadow


@contextmanager
def _plain_operators() -> Iterator[None]:
    """Turn off the fused layers (LSTM, encoder) that exist in single precision alone."""
    backends = torch.backends
    before = backends.mkldnn.enabled, backends.cudnn.enabled, backends.mha.get_fastpath_enabled()
    try:
        _set_fused(False, False, False)
        yield
    finally:
        _set_fused(*before)


def _set_fused(mkldnn: Any, cudnn: Any, attention: bool) -> None:
    torch.backends.mkldnn.enabled, torch.backends.cudnn.enabled = mkldnn, cudnn
    torch.backends.mha.set_fastpath_enabled(attention)


def _function_budgets(
    follow: Callable[[int], tuple[Outcome, Shadow]], outputs: list[Output], tolerance: Tolerance
) -> Iterator[Budgets]:
    truths: dict[int, tuple[Tensor, torch.dtype]] = {}

    def sample(seed: int) -> Lanes:
        outcome, shadow = follow(seed)
        lanes: Lanes = [None] * len(outputs)
        for position, output in enumerate(outputs):
            if isinstance(value := output.of(outcome), Tensor) and shadow.followed(value):
                lanes[position] = found = shadow.lanes(value)
                truths.setdefault(position, (found[0], value.dtype))
        return lanes

    def budget(truth: Tensor, dtype: torch.dtype, spread: Tensor | None) -> Budget:
        if not is_inexact(truth):
            return Budget(truth.double(), spread=spread)
        if tolerance.ulp_limit is not None:
            return Budget(truth, limit=tolerance.ulp_limit * ulp(truth, dtype))
        return noise_budget(truth, dtype, spread)

    for spreads in sampled_spreads(sample):
        yield [budget(*truths[p], s) if p in truths else None for p, s in enumerate(spreads)]


def _unchanged(before: Tensor, after: Tensor) -> bool:
    return before.shape == after.shape and bool(same_values(before, after).all())


def chain_budgets(call: Call, outputs: list[Output], tolerance: Tolerance) -> Iterator[Budgets]:
    """For an operator that PyTorch defines as calls of others."""
    inputs = Outcome(None, call.args, call.kwargs)
    return _function_budgets(
        partial(_follow, call.op, inputs, tolerance.precision), outputs, tolerance
    )
