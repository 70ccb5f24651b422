"""The stages of a function's budgets.

The first is that of a fused kernel which takes the reference's own decisions. Most right results
pass it, at the cost of one run. Later stages have more samples, and admit what else a right
kernel may do: store intermediates in the function's half type, or turn a close decision.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeGuard

import torch

from kerneljudge.numerics.budgets import SAMPLES_A_ROUND, STAGES, doubt_after
from kerneljudge.numerics.expectation import Budgets
from kerneljudge.numerics.formats import HALF_TYPES, Tolerance, roundoff
from kerneljudge.numerics.function_shadow import Latitude
from kerneljudge.numerics.gates import with_gate_floors
from kerneljudge.numerics.lost_values import with_found_values
from kerneljudge.numerics.origins import Met
from kerneljudge.numerics.samples import Sample, Samples
from kerneljudge.numerics.tensors import is_finite
from kerneljudge.numerics.worlds import WORLDS
from kerneljudge.torchapi import Operator

# A kernel that stores every intermediate is the noisiest there is, and needs no room above
# itself. At half its noise it uses two thirds of the RMS limit.
_STORE_SHARE = 0.5
_TERM_SHARE = _STORE_SHARE * math.sqrt(2)  # a term has two factors, and each may be stored
# A longer chain of steps is a recurrence, whose state is an accumulator and stays in float32.
_LONGEST_STORED = 24
_SHORTEST_RECURRENCE = 4  # additions; fewer are a bias, a mask and a residual


@dataclass(frozen=True)
class Run:
    """One run of a function's lanes, and what it met on the way."""

    samples: list[Sample | None]  # one an output; None for one that is not a number
    smooth: bool = True  # no rounding can make its results leap
    met: Met = field(default_factory=Met)
    open_choices: frozenset[Operator] = frozenset()


Runner = Callable[[Tolerance, Latitude, int], Run]  # the last argument is a seed


def function_budgets(runner: Runner, tolerance: Tolerance) -> Iterator[Budgets]:
    first = runner(tolerance, Latitude(), 0)
    halves = [sample.dtype for sample in first.samples if _is_half(sample)]
    if tolerance.precision == "split-k" and halves:
        runner = partial(_ending_in, max(halves, key=roundoff), runner)
        first = runner(tolerance, Latitude(), 0)
    all_float32 = not first.met.has_half and tolerance.precision == "full"
    may_be_lost = not all(is_finite(sample.lanes[0]) for sample in first.samples if sample)
    gates = [p for p, sample in enumerate(first.samples) if sample and sample.origin.gate]
    for stage in _stages(runner, tolerance, first):
        floored = with_gate_floors(stage, gates, first.met.longest_sum) if gates else stage
        budgets = [budget and replace(budget, follows_slack=all_float32) for budget in floored]
        yield _undecided(budgets) if may_be_lost else budgets
    if may_be_lost:
        probes = runner(tolerance, Latitude(probing=True), 0).samples
        yield [with_found_values(*pair) for pair in zip(budgets, probes, strict=True)]


def _undecided(budgets: Budgets) -> Budgets:
    """So that no result is rejected on them, since a later stage admits another kind of error."""
    return [budget and replace(budget, doubt=math.inf) for budget in budgets]


def _stages(runner: Runner, tolerance: Tolerance, first: Run) -> Iterator[Budgets]:
    met = first.met
    if met.quantises or first.open_choices:
        # Stores before a decision would blur it, so these functions are held as written.
        own = [sample and replace(sample, choice=None) for sample in first.samples]
        yield _budgets(_started(own), tolerance, math.inf)
        yield _over_worlds(runner, tolerance, Latitude(open_choices=first.open_choices))
        return
    fused = _over_seeds(runner, tolerance, Latitude(), first)
    if not met.has_half:
        yield from fused
        return
    yield _undecided(next(fused))
    latitudes = [_with_half_data(met, sample) for sample in first.samples]
    stages = {latitude: _over_seeds(runner, tolerance, latitude) for latitude in latitudes}
    for _ in STAGES:
        budgets = {latitude: next(each) for latitude, each in stages.items()}
        yield [budgets[latitude][position] for position, latitude in enumerate(latitudes)]


def _with_half_data(met: Met, output: Sample | None) -> Latitude:
    """What a kernel may round on its way from half-precision data to this output."""
    is_gradient = output is not None and output.origin.gradient
    stored = Latitude(
        stores=_STORE_SHARE * min(1.0, _LONGEST_STORED / max(met.longest_chain, 1)),
        logits=met.logits,
        recomputes=is_gradient and met.has_softmax,
    )
    if _is_half(output):
        return replace(stored, terms=_STORE_SHARE * (met.longest_half_sum >= _SHORTEST_RECURRENCE))
    # A wider output asks for a wide accumulator, and gets only the roundings of what that adds.
    # A backward pass also reads what the forward pass has stored.
    return replace(stored if is_gradient else Latitude(), terms=_TERM_SHARE, every_sum=True)


def _is_half(sample: Sample | None) -> TypeGuard[Sample]:
    return sample is not None and sample.dtype in HALF_TYPES


def _ending_in(
    half: torch.dtype, runner: Runner, tolerance: Tolerance, latitude: Latitude, seed: int
) -> Run:
    return runner(tolerance, replace(latitude, output=half), seed)


def _over_seeds(
    runner: Runner, tolerance: Tolerance, latitude: Latitude, first: Run | None = None
) -> Iterator[Budgets]:
    first = first or runner(tolerance, latitude, 0)
    outputs = _started(first.samples)
    for rounds in range(1, STAGES[-1] + 1):
        if rounds > 1:
            _add(outputs, runner(tolerance, latitude, rounds - 1))
        if rounds in STAGES:
            yield _budgets(outputs, tolerance, doubt_after(rounds * SAMPLES_A_ROUND, first.smooth))


def _over_worlds(runner: Runner, tolerance: Tolerance, latitude: Latitude) -> Budgets:
    first = runner(tolerance, replace(latitude, world=0), 0)
    outputs = _started(first.samples)
    for world in range(1, WORLDS):
        _add(outputs, runner(tolerance, replace(latitude, world=world), world), world)
    budgets = _budgets(outputs, tolerance, doubt=1.0)
    # Two codes that few worlds turn may cancel in all of those, and so only seem to keep a total.
    return [b and replace(b, total=None) for b in budgets] if first.met.quantises else budgets


def _started(first: list[Sample | None]) -> list[Samples | None]:
    return [Samples(sample) if sample else None for sample in first]


def _add(outputs: list[Samples | None], run: Run, world: int = 0) -> None:
    for samples, sample in zip(outputs, run.samples, strict=True):
        if samples and sample:
            samples.add(sample, world)


def _budgets(outputs: list[Samples | None], tolerance: Tolerance, doubt: float) -> Budgets:
    return [replace(each.budget(tolerance), doubt=doubt) if each else None for each in outputs]
