"""The stages of a function's budgets.

The first is that of a fused kernel which takes the reference's own decisions. Most right results
pass it, at the cost of one run. Later stages have more samples, and admit what else a right
kernel may do: store intermediates in the function's half type, or turn a close decision.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from kerneljudge.numerics.budgets import SAMPLES_A_ROUND, STAGES, doubt_after
from kerneljudge.numerics.expectation import Budgets
from kerneljudge.numerics.formats import HALF_TYPES, Tolerance
from kerneljudge.numerics.function_shadow import Latitude
from kerneljudge.numerics.samples import Sample, Samples
from kerneljudge.numerics.worlds import WORLDS
from kerneljudge.torchapi import Operator

# A kernel that stores every intermediate is the noisiest there is, and needs no room above
# itself. At half its noise it uses two thirds of the RMS limit.
_STORE_SHARE = 0.5
# A longer chain of steps is a recurrence, whose state is an accumulator and stays in float32.
_LONGEST_STORED = 24
_SHORTEST_RECURRENCE = 4  # additions; fewer are a bias, a mask and a residual


@dataclass(frozen=True)
class Run:
    """One run of a function's lanes, and what it met on the way."""

    samples: list[Sample | None]  # one an output; None for one that is not a number
    smooth: bool = True  # no rounding can make its results leap
    has_half: bool = False
    quantises: bool = False
    open_choices: frozenset[Operator] = frozenset()
    longest_chain: int = 0
    longest_sum: int = 0
    logits: int = 0


Runner = Callable[[Tolerance, Latitude, int], Run]  # the last argument is a seed


def function_budgets(runner: Runner, tolerance: Tolerance) -> Iterator[Budgets]:
    first = runner(tolerance, Latitude(), 0)
    all_float32 = not first.has_half and tolerance.precision == "full"
    for budgets in _stages(runner, tolerance, first):
        yield [budget and replace(budget, follows_slack=all_float32) for budget in budgets]


def _stages(runner: Runner, tolerance: Tolerance, first: Run) -> Iterator[Budgets]:
    if first.quantises or first.open_choices:
        # Stores before a decision would blur it, so these functions are held as written.
        own = [sample and replace(sample, choice=None) for sample in first.samples]
        yield _budgets(_started(own), tolerance, math.inf)
        yield _over_worlds(runner, tolerance, Latitude(open_choices=first.open_choices))
        return
    fused = _over_seeds(runner, tolerance, Latitude(), first)
    is_half = [sample is not None and sample.dtype in HALF_TYPES for sample in first.samples]
    recurs = first.longest_sum >= _SHORTEST_RECURRENCE
    if not (first.longest_chain or recurs) or not any(is_half):
        yield from fused
        return
    budgets = next(fused)
    yield [budget and replace(budget, doubt=math.inf) for budget in budgets]
    share = _STORE_SHARE * min(1.0, _LONGEST_STORED / max(first.longest_chain, 1))
    latitude = Latitude(stores=share, terms=_STORE_SHARE * recurs, logits=first.logits)
    # A wider output asks for more than half precision, and is not given these roundings.
    for stage, stored in enumerate(_over_seeds(runner, tolerance, latitude)):
        if stage and not all(is_half):
            budgets = next(fused)
        yield [a if half else b for a, b, half in zip(stored, budgets, is_half, strict=True)]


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
    return _budgets(outputs, tolerance, doubt=1.0)


def _started(first: list[Sample | None]) -> list[Samples | None]:
    return [Samples(sample) if sample else None for sample in first]


def _add(outputs: list[Samples | None], run: Run, world: int = 0) -> None:
    for samples, sample in zip(outputs, run.samples, strict=True):
        if samples and sample:
            samples.add(sample, world)


def _budgets(outputs: list[Samples | None], tolerance: Tolerance, doubt: float) -> Budgets:
    return [replace(each.budget(tolerance), doubt=doubt) if each else None for each in outputs]
