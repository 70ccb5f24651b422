"""Finding KernelBench's problems and solutions on disk, and pairing them."""

import re
from pathlib import Path

from kerneljudge.config import read_text
from kerneljudge.core.python_files import (
    MAX_CODE_BYTES,
    defines,
    python_files,
    read_kernel,
    read_with_neighbours,
)
from kerneljudge.core.records import Kernel, Source
from kerneljudge.errors import InputError

SOLUTION_CLASS = "ModelNew"
_SAMPLE = re.compile(r"level_(\d+)_problem_(\d+)_sample_(\d+)_kernel", re.IGNORECASE)
_LEVEL = re.compile(r"level_?(\d+)", re.IGNORECASE)

Solutions = dict[str, dict[int, Path]]  # by problem, then by sample


def problem_name(file: Path) -> str:
    """As in KernelBench's baseline files: `level1/19_ReLU`."""
    level = _level(file)
    return file.stem if level is None else f"level{level}/{file.stem}"


def find_problems(path: Path) -> dict[str, Path]:
    """One file, or those in and under a folder that define `Model` and `get_inputs`."""
    if not path.is_dir():
        read_text(path, MAX_CODE_BYTES)  # for its errors; loading it shows what it defines
        return {problem_name(path): path}
    found: dict[str, Path] = {}
    files = (file for depth in ("*", "*/*", "*/*/*") for file in python_files(path, depth))
    for file in sorted(files, key=_in_order):
        # Solutions often copy their problem's text.
        if not _is_sample(file) and is_problem(file):
            other = found.setdefault(problem_name(file), file)
            if other != file:
                raise InputError(f"{other} and {file} would both be {problem_name(file)}.")
    if not found:
        raise InputError(f"{path}: no problems. Each defines Model and get_inputs().")
    return found


def find_solutions(candidate: Path, problems: dict[str, Path]) -> tuple[Solutions, list[str]]:
    """Those in a file or a run folder, and warnings about files that match no problem."""
    if candidate.is_file() and len(problems) == 1:
        numbered = _SAMPLE.fullmatch(candidate.stem)
        return {next(iter(problems)): {int(numbered[3]) if numbered else 0: candidate}}, []
    found: Solutions = {}
    strays = []
    for file in python_files(candidate) if candidate.is_dir() else [candidate]:
        numbered = _SAMPLE.fullmatch(file.stem)
        names = _matches(file, problems)
        if names[1:]:
            raise InputError(f"{file} could solve {names[0]} or {names[1]}.")
        if names:
            sample = int(numbered[3]) if numbered else 0
            if (other := found.setdefault(names[0], {}).setdefault(sample, file)) != file:
                raise InputError(f"{other} and {file} are both sample {sample} of {names[0]}.")
        elif numbered:
            if len(problems) > 1:  # one problem is meant to be judged out of a whole run
                strays.append(file.name)
        elif defines(file, SOLUTION_CLASS):
            strays.append(file.name)
    if not found:
        raise InputError(
            f"{candidate}: solves none of the problems. Name a solution as its problem's file, or "
            "level_<L>_problem_<P>_sample_<S>_kernel.py, or give --problems one file."
        )
    return found, [f"No problem matches {len(strays)} files, such as {s}." for s in strays[:1]]


def in_levels_tried(problems: dict[str, Path], solutions: Solutions) -> list[str]:
    """The problems of the levels that have a solution. A run folder is one level's."""
    levels = {_level(problems[name]) for name in solutions}
    return [name for name, file in problems.items() if _level(file) in levels]


def read_solution(file: Path) -> Kernel:
    return read_kernel(file, SOLUTION_CLASS, skip=_is_sample)


def read_problem(file: Path) -> Source:
    return read_with_neighbours(file, skip=_is_sample)


def is_problem(file: Path) -> bool:
    return defines(file, "Model", "get_inputs")


def _is_sample(file: Path) -> bool:
    return _SAMPLE.fullmatch(file.stem) is not None


def _level(file: Path) -> int | None:
    found = _LEVEL.fullmatch(file.absolute().parent.name)
    return int(found[1]) if found else None


def _number(file: Path) -> int | None:
    found = re.match(r"(\d+)(_|$)", file.stem)
    return int(found[1]) if found else None


def _in_order(file: Path) -> tuple[Path, int, str]:
    return file.parent, _number(file) or 0, file.name


def _matches(solution: Path, problems: dict[str, Path]) -> list[str]:
    if numbered := _SAMPLE.fullmatch(solution.stem):
        level, number = int(numbered[1]), int(numbered[2])
        return [
            n for n, f in problems.items() if _number(f) == number and _level(f) in (level, None)
        ]
    same = [n for n, f in problems.items() if f.stem == solution.stem and not f.samefile(solution)]
    return [name for name in same if name == problem_name(solution)] or same
