"""From a rule to budgets for each output, the cheap ones first.

A sampled budget comes in stages. Passing any stage is a pass, and only the last can fail a
result. So an accurate result costs little, and a rejection rests on 30 samples.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call
from kerneljudge.numerics.compare import Budget
from kerneljudge.numerics.expectation import Budgets
from kerneljudge.numerics.formats import Arithmetic, ulp, widen
from kerneljudge.numerics.noise import Noise
from kerneljudge.numerics.rules.base import Kind, Rule
from kerneljudge.numerics.rules.special import SPECIAL
from kerneljudge.numerics.semantics import as_tensor
from kerneljudge.numerics.shadow import Shadow
from kerneljudge.numerics.tensors import is_inexact, leaves, tensors
from kerneljudge.numerics.truth import deviations, evaluate, promote, with_underflow

Lanes = list[Sequence[Any] | None]  # for each output: its truth, then noisy samples

SAMPLES_A_ROUND = 3
STAGES = (1, 3, 10)  # rounds after which the budget is tried


def operator_budgets(
    call: Call, rule: Rule, arithmetic: Arithmetic, expected: list[Any], ulp_limit: float | None
) -> Iterator[Budgets]:
    """`expected` is PyTorch's outputs: the results, then any other arguments that it wrote."""
    wide = promote(_as_floating(call, arithmetic))
    ran = wide.copy() if wide.written() else wide
    result = evaluate(rule, ran, arithmetic)
    truths = [as_tensor(truth) for truth in _with_written(ran, leaves(result))]
    pairs = [
        (truth, out.dtype) if is_inexact(out) and is_inexact(truth) else None
        for truth, out in zip(
            truths + [None] * len(expected), map(as_tensor, expected), strict=False
        )
    ]
    if ulp_limit is not None:
        yield [pair and Budget(pair[0], limit=ulp_limit * ulp(*pair)) for pair in pairs]
        return
    if rule.limit and not truths[0].is_complex():
        yield [Budget(truths[0], limit=_hard_limit(wide, rule, truths[0], arithmetic))]
        return
    rule = SPECIAL if rule.limit else rule

    def with_spreads(spreads: Sequence[Tensor | None], doubt: float = math.inf) -> Budgets:
        padded = [*spreads, *[None] * len(pairs)]
        return [
            pair and noise_budget(*pair, spread, doubt=doubt)
            for pair, spread in zip(pairs, padded, strict=False)
        ]

    yield with_spreads([])
    if rule.noise:
        yield with_spreads(deviations(rule, wide, result, arithmetic))
    if rule.parts or rule.backward:
        sample = partial(_lanes, wide, rule, arithmetic, len(leaves(result)))
        for samples, spreads in sampled_spreads(sample):
            yield with_spreads(spreads, doubt_after(samples, smooth=False))


def doubt_after(samples: int, smooth: bool) -> float:
    """By what factor a spread from this many samples may be too small."""
    if smooth:
        return 100.0  # from three samples, once in a million
    # Few samples may all miss a jump.
    return math.inf if samples == SAMPLES_A_ROUND else 1e4


def _as_floating(call: Call, arithmetic: Arithmetic) -> Call:
    """A pointwise function of integers alone, such as their `exp`, first makes floats of them."""
    if torch.Tag.pointwise not in call.op.tags or any(map(is_inexact, call.tensors())):
        return call
    return call.map_tensors(lambda tensor: tensor.to(arithmetic.working))


def noise_budget(
    truth: Tensor, dtype: torch.dtype, spread: Tensor | None, slack: float = 1.0, doubt: float = 1.0
) -> Budget:
    """Floor a spread with the rounding of the result itself."""
    floor = ulp(truth, dtype).mul_(slack / math.sqrt(12))
    if spread is not None and spread.shape == truth.shape:
        floor = torch.hypot(floor, spread)
    return Budget(truth, spread=floor.mul_(_truth_allowance(dtype)), doubt=doubt)


def sampled_spreads(sample: Callable[[int], Lanes]) -> Iterator[tuple[int, list[Tensor | None]]]:
    """At each stage: the count of noisy lanes, and their RMS distance from the true one."""
    totals: dict[int, Tensor] = {}
    for seed in range(STAGES[-1]):
        outputs = sample(seed)
        for position, lanes in enumerate(outputs):
            if lanes is not None and isinstance(lanes[0], Tensor):
                for lane in lanes[1:]:
                    gap = distance(lane, lanes[0])
                    totals[position] = gap.hypot(totals.get(position, gap.new_zeros(())))
        if seed + 1 in STAGES:
            samples = (seed + 1) * SAMPLES_A_ROUND
            spreads = {position: total / math.sqrt(samples) for position, total in totals.items()}
            yield samples, [spreads.get(position) for position in range(len(outputs))]


def distance(lane: Tensor, truth: Tensor) -> Tensor:
    """Infinite where noise leaves the function's domain, or changes an integer."""
    if lane.shape != truth.shape:
        return torch.zeros_like(truth, dtype=torch.float64)
    if not is_inexact(truth):
        return torch.where(lane == truth, 0.0, math.inf).double()
    return (lane - truth).abs().nan_to_num_(math.inf, math.inf).masked_fill_(~truth.isfinite(), 0)


def _lanes(wide: Call, rule: Rule, arithmetic: Arithmetic, returned: int, seed: int) -> Lanes:
    calls = [wide.copy() if wide.written() else wide for _ in range(SAMPLES_A_ROUND + 1)]
    shadow = Shadow(SAMPLES_A_ROUND, Noise(seed), arithmetic.precision)
    results: Lanes = list(shadow.step(rule, calls, arithmetic))
    if not wide.written():
        return results
    results += [None] * (returned - len(results))
    return results + list(zip(*(tensors(call.written()) for call in calls), strict=True))


def _with_written(call: Call, results: list[Any]) -> list[Any]:
    return results + [t for t in tensors(call.written()) if not any(t is r for r in results)]


def _hard_limit(wide: Call, rule: Rule, truth: Tensor, arithmetic: Arithmetic) -> Tensor:
    assert rule.limit is not None
    limit: Tensor = rule.limit(wide, truth, arithmetic) + _scalar_rounding(wide, truth, arithmetic)
    if rule.kind == Kind.ELEMENTARY:
        limit = with_underflow(limit, truth, arithmetic)
    if arithmetic.narrow:
        # Half-precision library functions are themselves accurate to 1 ULP, not correctly rounded.
        limit = limit + ulp(truth, arithmetic.result) * (0.5 if rule.kind == Kind.ROUNDING else 1)
    return limit.nan_to_num_(0.0, 0.0).mul_(_truth_allowance(arithmetic.result) + 2**-20)


def _scalar_rounding(wide: Call, truth: Tensor, arithmetic: Arithmetic) -> Tensor | float:
    """How far the result moves when scalars take the working type, or the tensor's own."""
    moved: Tensor | float = 0.0
    for dtype in {arithmetic.working, arithmetic.result}:
        for name, value in wide.named.items():
            if type(value) in (float, int) or (is_inexact(value) and value.dim() == 0):
                exact = torch.as_tensor(value, dtype=torch.float64)
                rounded = widen(exact.to(dtype))
                if bool(rounded.isfinite()) and bool(rounded != exact):
                    change = {name: rounded if isinstance(value, Tensor) else rounded.item()}
                    moved = moved + (wide.replace(**change).run() - truth).abs().nan_to_num(0, 0)
    return moved


def _truth_allowance(dtype: torch.dtype) -> float:
    """For a float64 kernel the truth is no better than the kernel, and both errors count."""
    return 2.0 if dtype.to_real() == torch.float64 else 1.0
