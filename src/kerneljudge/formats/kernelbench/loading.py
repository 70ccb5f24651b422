"""From a task's stored problem to something that runs."""

import torch

from kerneljudge.core.records import Source, Task
from kerneljudge.core.settings import Settings
from kerneljudge.formats.function.modules import entry_text, neighbours
from kerneljudge.formats.kernelbench.problem_file import ProblemFile
from kerneljudge.formats.kernelbench.runner import Maker, Placement
from kerneljudge.formats.kernelbench.setup import setup_of


def load_problem(source: Source, sizes: dict[str, str]) -> ProblemFile:
    with neighbours(source):
        return ProblemFile(entry_text(source), source.entry, sizes)


def task_problem(task: Task, settings: Settings) -> tuple[ProblemFile, Maker]:
    """The problem at its planned sizes, and the maker of its own model."""
    assert task.problem and settings.seed is not None
    setup = setup_of(task)
    problem, seed = load_problem(task.problem, setup.sizes), settings.seed
    placement = Placement(getattr(torch, task.key.dtype), settings.device)
    return problem, Maker(lambda: problem.model(seed), setup, placement, seed)
