"""KernelBench's results and baseline times, joined only where they belong together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from kerneljudge.core.reading import read_json, typed
from kerneljudge.errors import InputError, some
from kerneljudge.store.observations import Answer, Canon, Status
from kerneljudge.study.importers.files import Imported, measured, named_paths
from kerneljudge.study.importers.kernelbench_results import RESULTS, Timing, read_samples
from kerneljudge.study.importers.kernelbench_runs import (
    RunFolder,
    problems_near,
    results_under,
    run_folder,
    with_levels_joined,
)
from kerneljudge.study.names import folder_of, problem_number
from kerneljudge.study.table import from_records


@dataclass(frozen=True, kw_only=True)
class Request:
    words: Sequence[str]  # each [NAME=]PATH
    level: int | None = None
    problems: Path | None = None
    allow_other_machine: bool = False
    attempted_only: bool = False


@dataclass(frozen=True)
class _Baseline:
    path: Path
    rows: dict[str, Canon]  # by `level1/23`


def read_kernelbench(request: Request) -> Imported:
    """Read runs as setups and baseline files as canon columns. The first is the runs' baseline."""
    baselines, runs, notes = _sources(request)
    for other in baselines[1:]:
        names = [row.kernel for row in other.rows.values()]
        _check_same_problems(baselines[0], names, other.path)
    tables = [from_records(one.path, list(one.rows.values())) for one in baselines]
    for run in runs:
        baseline = baselines[0] if baselines else None
        kernels, said = _problem_set(run, baseline, request)
        tables.append(from_records(run.results, list(_answers(run, kernels, baseline, request))))
        notes += said
    files = [*(one.path for one in baselines), *(run.results for run in runs)]
    return Imported(tables, files, list(dict.fromkeys(notes)))


def _sources(request: Request) -> tuple[list[_Baseline], list[RunFolder], list[str]]:
    baselines: list[_Baseline] = []
    runs: list[RunFolder] = []
    unnamed: list[RunFolder] = []  # their folders name them
    skipped: list[str] = []
    for word in request.words:
        name, paths = named_paths(word)
        before = len(baselines) + len(runs) + len(unnamed)
        for path in paths:
            if path.is_dir():
                files, empty = results_under(path)
                skipped += empty if files else [path.name]
                found = [run_folder(file, name, request.level) for file in files]
                (runs if name else unnamed).extend(
                    run for run in found if request.level in (None, run.level)
                )
            elif _is_baseline(content := read_json(path)):
                baselines.append(_baseline(path, name, content, request.level))
            else:
                runs.append(_named_file(path, name, request.level))
        if before == len(baselines) + len(runs) + len(unnamed):
            of_level = "" if request.level is None else f" of level {request.level}"
            raise InputError(f"--kernelbench {word}: holds no {RESULTS}{of_level}.")
    notes = [f"Left out the folders without {RESULTS}: {some(skipped, 3)}."] if skipped else []
    return baselines, runs + with_levels_joined(list(dict.fromkeys(unnamed))), notes


def _named_file(path: Path, name: str, level: int | None) -> RunFolder:
    read_samples(path)  # a file of another kind is refused as that, and not for its level
    run = run_folder(path, name, level)
    if level not in (None, run.level):
        raise InputError(f"{path}: its folder shows level {run.level}, not --level {level}.")
    return run


def _is_baseline(content: Any) -> bool:
    return isinstance(content, dict) and any(
        key.startswith("level") and isinstance(value, dict) for key, value in content.items()
    )


def _baseline(path: Path, name: str, content: Any, level: int | None) -> _Baseline:
    levels = typed(content, dict[str, dict[str, Timing | None]], path, "a KernelBench baseline")
    if level is not None and f"level{level}" not in levels:
        raise InputError(f"{path}: holds no level {level}.")
    rows: dict[str, Canon] = {}
    for folder, problems in levels.items():
        if level is not None and folder != f"level{level}":
            continue
        for problem, timing in problems.items():
            kernel = f"{folder}/{problem.removesuffix('.py')}"
            time = measured(timing.mean if timing else None)
            key = problem_number(kernel) or kernel
            if key in rows:
                raise InputError(f"{path}: {rows[key].kernel} and {kernel} have one number.")
            rows[key] = Canon(
                setup=name or path.stem.removeprefix("baseline_time_"),
                kernel=kernel,
                machine=timing.hardware if timing else "",
                status=Status.SOLVED if time else Status.FAILED,
                candidate_ms=time,
            )
    return _Baseline(path, rows)


def _check_same_problems(baseline: _Baseline, kernels: Sequence[str], source: Path) -> None:
    """Refuse a baseline of another version of the problems, whose names and sizes changed."""
    pairs = ((baseline.rows.get(problem_number(kernel) or kernel), kernel) for kernel in kernels)
    differing = [(row.kernel, kernel) for row, kernel in pairs if row and row.kernel != kernel]
    if differing:
        theirs, ours = differing[0]
        raise InputError(
            f"{baseline.path} is of another version of the problems than {source}: "
            f"{len(differing)} names differ, such as {theirs} and {ours}. Sizes changed between "
            "versions too, so no speedup would be true. Use a baseline of the same version"
            + ("; --problems names the version that ran." if source.is_dir() else ".")
        )


def _problem_set(
    run: RunFolder, baseline: _Baseline | None, request: Request
) -> tuple[list[str], list[str]]:
    """The level's kernels, by its problem files or else by the baseline; and notes on them."""
    level, folder = f"level{run.level}", request.problems or problems_near(run.results)
    files = sorted((folder / level).glob("[0-9]*_*.py")) if folder else []
    if request.problems and not files:
        raise InputError(f"--problems {folder}: holds no {level}/NUMBER_NAME.py.")
    kernels, notes = [f"{level}/{file.stem}" for file in files], []
    rows = baseline.rows.values() if baseline else ()
    timed = [row.kernel for row in rows if folder_of(row.kernel) == level]
    if baseline and not timed:
        notes.append(f"{baseline.path} has no level {run.level}, so that level has no speedups.")
    if baseline and folder and kernels:
        _check_same_problems(baseline, kernels, folder)
    elif timed:
        notes.append(
            "Not checked: that the baseline is of the version of the problems that ran. "
            "Name their folder with --problems."
        )
    elif not kernels and not request.attempted_only:
        notes.append(
            "Problems without a result are not counted, as nothing lists them. "
            "Add a baseline file, or --problems."
        )
    return kernels or timed, notes


def _answers(
    run: RunFolder, kernels: list[str], baseline: _Baseline | None, request: Request
) -> Iterator[Answer]:
    """Yield an answer for each sample, and a missing one for each that the run lacks."""
    names, seen = {problem_number(kernel): kernel for kernel in kernels}, set()
    row = partial(Answer, setup=run.setup, model=run.model)
    for number, samples in read_samples(run.results).items():
        key = f"level{run.level}/{number}"
        if names and key not in names:
            raise InputError(f"{run.results}: level {run.level} has no problem {number}.")
        base = baseline.rows.get(key) if baseline else None
        for sample in samples:
            elsewhere = base.machine if base and sample.hardware not in ("", base.machine) else ""
            if elsewhere and not request.allow_other_machine:
                raise InputError(
                    f"{run.results}: timed on {sample.hardware}, but its baseline on {elsewhere}. "
                    "Use a baseline from that machine. --allow-other-machine joins them as "
                    "KernelBench's script does, and labels every speedup so."
                )
            seen.add((names.get(key), sample.sample_id))
            yield row(
                kernel=names.get(key, key),
                slot=sample.sample_id,
                status=Status.SOLVED if sample.correctness else Status.FAILED,
                machine=sample.hardware,
                candidate_ms=measured(sample.runtime) if sample.correctness else None,
                note=sample.note,
                baseline=base.setup if base else "",
                baseline_ms=base.candidate_ms if base else None,
                baseline_machine=elsewhere,
            )
    if not request.attempted_only:
        for slot, kernel in product(sorted({slot for _, slot in seen}), names.values()):
            if (kernel, slot) not in seen:
                yield row(kernel=kernel, slot=slot, status=Status.MISSING)
