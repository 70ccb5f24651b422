"""Scaling a problem down: halve its sizes, the outer ones first, while it still runs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

from kerneljudge.formats.function.modules import ProblemFault
from kerneljudge.formats.function.sizes import global_sizes, written_sizes
from kerneljudge.formats.kernelbench.problem_file import ProblemFile
from kerneljudge.formats.kernelbench.runner import Placement
from kerneljudge.formats.kernelbench.setup import Footprint, Setup
from kerneljudge.formats.kernelbench.survey import survey_shapes, survey_values
from kerneljudge.numerics.tensors import leaves

SMALL = 1 << 20  # in units of `effort`; about a second of judging
_LEAST_SIZE, _LEAST_BATCH = 8, 2
# Statistics of fewer values are so ill-conditioned that a deep model's budget would be useless.
_LEAST_POPULATION = 16
_TRIAL_BYTES = 256 << 20
_TRIAL_CALLS = 2500  # a long recurrence is cut short before its sizes are tried one by one
_MAX_ROUNDS, _MAX_PAIRED = 40, 6

Sizes = dict[str, Any]
Trial = Callable[[Sizes], Setup | None]


def effort(footprint: Footprint) -> float:
    """Roughly the time that a budget takes, in elements of an elementwise operator."""
    elements = (footprint.inputs + footprint.weights + footprint.results) / 4
    return elements + footprint.products / 100 + footprint.calls * 2000


@dataclass(frozen=True)
class Shrunk:
    sizes: dict[str, str]  # to replace, as Python literals
    outer: tuple[str, ...] = ()  # those that only count rows


def shrink(
    problem: ProblemFile, placement: Placement, target: float = SMALL, start: Sizes | None = None
) -> Shrunk:
    """With the sizes that the problem was given already, which stay.

    `start` names the sizes that may change, with their first values. Default: all, as they are.
    """
    quick = partial(survey_shapes, most_calls=_TRIAL_CALLS)
    for survey in (quick, survey_shapes, partial(survey_values, limit=_TRIAL_BYTES)):
        trial = partial(_trial, problem, partial(survey, placement=placement))
        steps, outer = _descend(free_sizes(problem) if start is None else start, trial, target)
        # Without values PyTorch checks less, so the result is tried for real.
        for sizes, setup in reversed(steps):
            large = setup.footprint.weights + setup.footprint.peak > _TRIAL_BYTES / 2
            really = partial(survey_values, placement=placement, limit=_TRIAL_BYTES)
            if large or _trial(problem, really, sizes):
                return Shrunk(_spelled(problem, sizes), tuple(outer))
    return Shrunk(problem.sizes)


def free_sizes(problem: ProblemFile) -> Sizes:
    """Those that could be halved, with their values."""
    constants = (name for name, constant in global_sizes(problem.text).items() if constant)
    values = {name: getattr(problem.module, name, None) for name in constants}
    values |= {str(number): number for number in written_sizes(problem.text)}
    return {k: v for k, v in values.items() if k not in problem.sizes and _halved(k, v) != v}


def _halved(name: str, value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_halved(name, item) for item in value)
    least = _LEAST_BATCH if "batch" in name.lower() else _LEAST_SIZE
    if type(value) is not int or value < 2 * least:
        return value
    return value // 2 | value % 2  # odd sizes stay odd, for the ragged ends that they test


def _step(sizes: Sizes, names: list[str]) -> Sizes:
    return sizes | {name: _halved(name, sizes[name]) for name in names}


def _spelled(problem: ProblemFile, sizes: Sizes) -> dict[str, str]:
    before = free_sizes(problem)
    return problem.sizes | {k: repr(v) for k, v in sizes.items() if v != before[k]}


def _trial(
    problem: ProblemFile, survey: Callable[[ProblemFile], Setup], sizes: Sizes
) -> Setup | None:
    try:
        return survey(problem.with_sizes(_spelled(problem, sizes)))
    except ProblemFault:
        return None


def _descend(
    sizes: Sizes, trial: Trial, target: float
) -> tuple[list[tuple[Sizes, Setup]], list[str]]:
    """Every accepted step, the smallest last; and the outer sizes."""
    for _ in range(_MAX_ROUNDS):  # until it is within the trial's limits
        if start := trial(sizes):
            break
        if (smaller := _step(sizes, list(sizes))) == sizes:
            return [], []
        sizes = smaller
    else:
        return [], []
    steps = [(sizes, start)]
    if effort(start.footprint) <= target:
        return steps, []
    outer: list[str] = []

    def better(names: list[str]) -> tuple[Sizes, Setup] | None:
        now, was = _step(steps[-1][0], names), steps[-1][1]
        setup = trial(now) if now != steps[-1][0] else None
        return (now, setup) if setup and _is_better(setup.footprint, was.footprint) else None

    def helps(names: list[str]) -> bool:
        step = better(names)
        if step and _cuts_only_rows(step[1].footprint, start.footprint):
            outer.extend(names)
        return step is not None

    def halve(groups: list[list[str]]) -> None:
        while groups and effort(steps[-1][1].footprint) > target:
            if step := better([name for group in groups for name in group]):
                steps.append(step)
                continue
            for group in list(groups):
                if step := better(group):
                    steps.append(step)
                else:
                    groups.remove(group)

    groups = _groups(sizes, helps)
    halve([group for group in groups if group[0] in outer])
    halve([group for group in groups if group[0] not in outer])
    return steps, outer


def _cuts_only_rows(now: Footprint, was: Footprint) -> bool:
    """The first dimension of some inputs that have others, and no weight."""
    changed = [(new, old) for new, old in zip(now.shapes, was.shapes, strict=False) if new != old]
    rows = all(new[1:] == old[1:] for new, old in changed)
    return now.weights == was.weights and rows and any(len(old) > 1 for _, old in changed)


def _groups(sizes: Sizes, helps: Callable[[list[str]], bool]) -> list[list[str]]:
    """The sizes worth halving. One that fails alone may be tied to its equals, or to one other."""
    equals: dict[int, list[str]] = {}
    groups = [[name] for name in sizes if helps([name])]
    left = [name for name in sizes if [name] not in groups]
    for name in left:
        equals.setdefault(max(n for n in leaves(sizes[name]) if type(n) is int), []).append(name)
    for names in [*equals.values(), *map(list, combinations(left[:_MAX_PAIRED], 2))]:
        if names[1:] and set(names) <= set(left) and helps(names):
            groups.append(names)
            left = [name for name in left if name not in names]
    return groups


def _is_better(now: Footprint, was: Footprint) -> bool:
    enough = (now.population or 0) >= min(was.population or 0, _LEAST_POPULATION)
    return enough and now.outputs > 0 and effort(now) < 0.999 * effort(was)
