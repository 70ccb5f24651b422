"""The sizes at which a problem is judged with --shrink."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from kerneljudge.formats.function.halving import Footprint, Sizes, halve
from kerneljudge.formats.function.modules import ProblemFault
from kerneljudge.formats.function.sizes import global_sizes, written_sizes
from kerneljudge.formats.kernelbench.problem_file import ProblemFile
from kerneljudge.formats.kernelbench.runner import Placement
from kerneljudge.formats.kernelbench.setup import Setup
from kerneljudge.formats.kernelbench.survey import survey_shapes, survey_values

SMALL = 1 << 20  # in units of `effort`; about a second of judging
_LEAST_SIZE, _LEAST_BATCH = 8, 2
_TRIAL_BYTES = 256 << 20
_TRIAL_CALLS = 2500  # a long recurrence is cut short before its sizes are tried one by one


@dataclass(frozen=True)
class Shrunk:
    sizes: dict[str, str]  # to replace, as Python literals
    outer: tuple[str, ...] = ()  # those that only count rows


def shrink(
    problem: ProblemFile, placement: Placement, target: float = SMALL, start: Sizes | None = None
) -> Shrunk:
    """Choose small sizes for it. Those that it was given already stay.

    `start` names the sizes that may change, with their first values. Default: all, as they are.
    """
    start = free_sizes(problem) if start is None else start
    shapes = partial(survey_shapes, placement=placement)
    values = partial(survey_values, placement=placement, limit=_TRIAL_BYTES)
    for survey in (partial(shapes, most_calls=_TRIAL_CALLS), shapes, values):
        steps, outer = halve(start, halved, partial(_trial, problem, survey), target)
        # Without values PyTorch checks less, so the result is tried for real.
        for sizes, footprint in reversed(steps):
            large = footprint.weights + footprint.peak > _TRIAL_BYTES / 2
            if large or _trial(problem, values, sizes):
                return Shrunk(_spelled(problem, sizes), tuple(outer))
    return Shrunk(problem.sizes)


def free_sizes(problem: ProblemFile) -> Sizes:
    """Those that could be halved, with their values."""
    constants = (name for name, constant in global_sizes(problem.text).items() if constant)
    values = {name: getattr(problem.module, name, None) for name in constants}
    values |= {str(number): number for number in written_sizes(problem.text)}
    return {k: v for k, v in values.items() if k not in problem.sizes and halved(k, v) != v}


def halved(name: str, value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(halved(name, item) for item in value)
    least = _LEAST_BATCH if "batch" in name.lower() else _LEAST_SIZE
    if type(value) is not int or value < 2 * least:
        return value
    return value // 2 | value % 2  # odd sizes stay odd, for the ragged ends that they test


def _spelled(problem: ProblemFile, sizes: Sizes) -> dict[str, str]:
    before = free_sizes(problem)
    return problem.sizes | {k: repr(v) for k, v in sizes.items() if v != before[k]}


def _trial(
    problem: ProblemFile, survey: Callable[[ProblemFile], Setup], sizes: Sizes
) -> Footprint | None:
    try:
        return survey(problem.with_sizes(_spelled(problem, sizes))).footprint
    except ProblemFault:
        return None
