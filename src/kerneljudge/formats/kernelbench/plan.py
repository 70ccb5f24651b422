"""Tasks for problems: which there are, at what sizes, and whether they fit."""

import warnings
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

import torch

from kerneljudge.core.records import Kernel, Source, Task, TaskKey
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.function.halving import effort
from kerneljudge.formats.function.modules import neighbours
from kerneljudge.formats.function.scope import check_recast
from kerneljudge.formats.function.sizes import sizes_to_set
from kerneljudge.formats.kernelbench import memory
from kerneljudge.formats.kernelbench.downsizing import SMALL, Shrunk, shrink
from kerneljudge.formats.kernelbench.files import problem_name, read_problem
from kerneljudge.formats.kernelbench.loading import load_problem
from kerneljudge.formats.kernelbench.problem_file import ProblemFile
from kerneljudge.formats.kernelbench.runner import Placement
from kerneljudge.formats.kernelbench.setup import Setup
from kerneljudge.formats.kernelbench.survey import TooLarge, survey

_MOST_INTERPRETED = 32 * SMALL


def problem_task(file: Path, kernel: Kernel | None, settings: Settings, sample: int = 0) -> Task:
    """One problem in the first of `settings.dtype`. InputError if it cannot be judged.

    Planning takes a dry run, so `dataclasses.replace` the kernel to judge another solution.
    """
    source, dtype = read_problem(file), settings.dtype[0]
    sizes = sizes_to_set({file.name: source}, settings)[file.name]
    setup = plan_setup(source, dtype, settings, sizes)
    if setup.refusal:
        raise InputError(f"{file}: {setup.refusal}")
    return planned_task(TaskKey(problem_name(file), dtype, sample), kernel, source, setup)


def planned_task(key: TaskKey, kernel: Kernel | None, source: Source, setup: Setup) -> Task:
    format_name = "kernelbench" if setup.operators is None else "models"
    return Task(key, kernel, source, format_name, asdict(setup))


def plan_setup(
    source: Source,
    dtype: str,
    settings: Settings,
    sizes: dict[str, str],
    operators: tuple[str, ...] | None = None,
    choose: Callable[[ProblemFile, Placement], Shrunk] = shrink,
) -> Setup:
    """Survey a problem, at the sizes that `choose` picks if it is to be shrunk.

    A problem that cannot be judged gets a refusal, so that the others in its run go on.
    """
    check_recast(dtype)
    limit = memory.memory_limit(settings)
    placement = Placement(getattr(torch, dtype), settings.device)
    try:
        with warnings.catch_warnings(action="ignore"), neighbours(source):
            problem = load_problem(source, sizes)
            chosen = choose(problem, placement) if settings.shrink else Shrunk(sizes)
            shrunk = tuple(name for name in chosen.sizes if name not in sizes)
            problem = problem.with_sizes(chosen.sizes) if shrunk else problem
            setup = survey(problem, placement, limit // 4)
            setup = replace(setup, backward=settings.backward, operators=operators)
            setup = _described(replace(setup, shrunk=shrunk, outer=chosen.outer), problem)
    except TooLarge as why:
        return Setup(refusal=f"{why}. Resize it with --shrink or --set NAME=VALUE.")
    except InputError as why:
        return Setup(refusal=f"the problem itself does not run: {why}")
    if memory.held_bytes(setup, settings.device) + memory.truth_bytes(setup)[1] >= limit:
        return replace(setup, refusal=memory.refusal(setup, settings))
    return setup


def plan_emulated_setup(
    source: Source,
    dtype: str,
    settings: Settings,
    sizes: dict[str, str],
    operators: tuple[str, ...] | None = None,
) -> Setup:
    """Shrunk, if the Triton interpreter could not finish it at its own size."""
    setup = plan_setup(source, dtype, settings, sizes, operators)
    if settings.shrink or not (setup.refusal or effort(setup.footprint) > _MOST_INTERPRETED):
        return setup
    shrunk = plan_setup(source, dtype, replace(settings, shrink=True), sizes, operators)
    return replace(shrunk, emulated=True)


def _described(setup: Setup, problem: ProblemFile) -> Setup:
    labels = ["backward"] if setup.backward else []
    notes = []
    if setup.sizes:
        before = problem.with_sizes({}).module
        changes = (
            f"{name}={value} (was {getattr(before, name, None)})"
            if name.isidentifier()
            else f"the written size {name} is {value}"
            for name, value in setup.sizes.items()
        )
        labels.append("resized")
        notes.append(f"Resized: {', '.join(changes)}.")
    if setup.evaluate:
        labels.append("eval mode")
        notes.append("It has dropout, so both sides run in eval mode.")
    if setup.random:
        notes.append("It draws random numbers: a solution must draw the same from the same seed.")
    return replace(setup, labels=tuple(labels), notes=tuple(notes))
