"""From a task's stored problem to something that runs."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from kerneljudge.candidates.enable import importing_from
from kerneljudge.candidates.sources import write_source
from kerneljudge.core.records import Source, Task
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.kernelbench.problem_file import Problem
from kerneljudge.formats.kernelbench.runner import Maker, Placement


@contextmanager
def neighbours(source: Source) -> Iterator[Path | None]:
    """While it lasts, the problem can import the files that were beside it."""
    if len(source.files) + len(source.binaries) == 1:
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="kerneljudge-problem-") as folder:
        write_source(source, Path(folder))
        with importing_from(Path(folder)):
            yield Path(folder)


def load_problem(source: Source, sizes: dict[str, str]) -> Problem:
    if source.entry not in source.files:
        raise InputError(f"{source.entry}: not UTF-8. Save it as UTF-8.")
    with neighbours(source):
        return Problem(source.files[source.entry], source.entry, sizes)


def task_problem(task: Task, settings: Settings) -> tuple[Problem, Maker]:
    """The problem at its planned sizes, and the maker of its own model."""
    assert task.problem and task.setup and settings.seed is not None
    if task.setup.refusal:
        raise InputError(task.setup.refusal)
    problem, seed = load_problem(task.problem, task.setup.sizes), settings.seed
    placement = Placement(getattr(torch, task.key.dtype), settings.device)
    return problem, Maker(lambda: problem.model(seed), task.setup, placement, seed)
