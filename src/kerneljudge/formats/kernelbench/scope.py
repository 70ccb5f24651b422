"""From `run CANDIDATE --problems PATH` to tasks."""

from dataclasses import replace
from pathlib import Path

from kerneljudge.candidates.folders import find_implementations
from kerneljudge.core.records import Kernel, Task, TaskKey
from kerneljudge.core.settings import BUILTINS, Settings
from kerneljudge.errors import InputError, suggestion
from kerneljudge.formats.kernelbench.files import (
    find_problems,
    find_solutions,
    in_levels_tried,
    read_solution,
    read_with_neighbours,
)
from kerneljudge.formats.kernelbench.plan import check_sizes_exist, plan_setup
from kerneljudge.formats.models.plan import backend
from kerneljudge.study.tags import read_tag

Kernels = dict[str, dict[int, Kernel | None]]  # by problem, then by sample


def problem_tasks(candidate: str, settings: Settings) -> tuple[list[Task], list[str]]:
    """The tasks, and warnings."""
    assert settings.problems is not None
    problems, operators = find_problems(settings.problems), None
    warnings: list[str] = []
    chosen = _chosen(problems, settings)
    if candidate in ("aten", "compile"):
        kernels: Kernels = {name: {0: Kernel(candidate)} for name in chosen or problems}
    elif candidate in BUILTINS or _is_kernel_folder(Path(candidate)):
        kernel, operators = backend(candidate, replace(settings, ops=()))
        kernels = {name: {0: kernel} for name in chosen or problems}
    else:
        kernels, warnings = _solutions(Path(candidate), problems, chosen)
    if settings.attempt is not None and operators is None:
        raise InputError("--attempt chooses among the files of a kernel folder, not solutions.")
    sources = {name: read_with_neighbours(problems[name]) for name in kernels}
    check_sizes_exist(list(sources.values()), settings)
    tasks = []
    for dtype in settings.dtype:
        for name, samples in kernels.items():
            supplied = any(samples.values())
            setup = plan_setup(sources[name], dtype, settings, operators) if supplied else None
            for sample, found in sorted(samples.items()):
                tasks.append(Task(TaskKey(name, dtype, sample), found, sources[name], setup=setup))
    planned = [(task.key.name, task.setup.refusal) for task in tasks if task.setup]
    if planned and all(refusal for _, refusal in planned):
        raise InputError(f"{planned[0][0]}: {planned[0][1]}")
    return tasks, warnings


def _is_kernel_folder(path: Path) -> bool:
    return path.is_dir() and bool(find_implementations(path))


def _solutions(
    candidate: Path, problems: dict[str, Path], chosen: list[str]
) -> tuple[Kernels, list[str]]:
    files, warnings = find_solutions(candidate, problems)
    names = chosen or (in_levels_tried(problems, files) if candidate.is_dir() else list(files))
    kernels: Kernels = {
        name: {sample: read_solution(file) for sample, file in files.get(name, {}).items()}
        for name in names
    }
    return {name: samples or {0: None} for name, samples in kernels.items()}, warnings


def _chosen(problems: dict[str, Path], settings: Settings) -> list[str]:
    """The scope from --ops or --tag-file: `level1/19_ReLU`, `19_ReLU`, `level1/19` or `19`."""
    words = read_tag(settings.tag_file, problems) if settings.tag_file else settings.ops
    chosen = []
    for word in words:
        found = [n for n in problems if word.lower().removesuffix(".py") in _spellings(n.lower())]
        if len(found) != 1:
            hint = f" It could be {' or '.join(found)}." if found else suggestion(word, problems)
            raise InputError(f"'{word}' does not name one of the problems.{hint}")
        chosen += found
    return list(dict.fromkeys(chosen))


def _spellings(name: str) -> set[str]:
    level, slash, stem = name.rpartition("/")
    number = stem.partition("_")[0]
    return {name, stem, *((number, level + slash + number) if number.isdigit() else ())}
