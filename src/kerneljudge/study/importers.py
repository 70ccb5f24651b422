"""Result files of KernelBench and BackendBench, as observations."""

import json
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import pandas as pd

from kerneljudge.config import read_text
from kerneljudge.errors import InputError
from kerneljudge.store.observations import Answer, Canon, Status
from kerneljudge.study.table import from_records

_T = TypeVar("_T")


class _Timing(msgspec.Struct):
    mean: float | None = None
    hardware: str = ""


class _Sample(msgspec.Struct):
    correctness: bool
    sample_id: int = 0
    runtime: float | None = None
    runtime_stats: _Timing | None = None
    metadata: Any = None


class _Test(msgspec.Struct):
    op_name: str
    test_type: str
    is_correct: bool | None = None  # of a correctness test
    successfully_ran: bool | None = None  # of a performance test
    benchmark_time_ms: float | None = None
    reference_time_ms: float | None = None

    def __post_init__(self) -> None:
        if self.is_correct is None and self.successfully_ran is None:
            raise ValueError("a test has neither is_correct nor successfully_ran")


@dataclass(frozen=True)
class _File:
    name: str  # blank unless the user gave one
    path: Path
    content: Any

    @classmethod
    def read(cls, word: str) -> "_File":
        """From `[NAME=]FILE`."""
        name, _, rest = (
            ("", "", word) if Path(word).exists() or "=" not in word else word.partition("=")
        )
        path = Path(rest)
        try:  # both harnesses write NaN and Infinity, which only this parser reads
            return cls(name, path, json.loads(read_text(path)))
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(f"{path}: not JSON: {error}.") from None

    def typed(self, kind: type[_T], what: str) -> _T:
        try:
            return msgspec.convert(self.content, kind)
        except msgspec.ValidationError as error:
            raise InputError(f"{self.path}: not {what}: {error}.") from None

    @property
    def setup(self) -> str:
        return self.name or self.path.resolve().parent.name

    def table(self, rows: Sequence[Answer | Canon]) -> pd.DataFrame:
        return from_records(self.path, map(msgspec.to_builtins, rows))


def kernelbench(words: Sequence[str], level: int | None) -> list[pd.DataFrame]:
    """Baseline files become canon columns, and the first is the baseline of any results."""
    files = [_File.read(word) for word in words]
    columns = [(file, list(_column(file, level))) for file in files if _is_baseline(file)]
    baseline = columns[0][1] if columns else []
    results = [
        (file, list(_results(file, level, baseline))) for file in files if not _is_baseline(file)
    ]
    return [file.table(rows) for file, rows in columns] + [f.table(rows) for f, rows in results]


def _is_baseline(file: _File) -> bool:
    return isinstance(file.content, dict) and any(key.startswith("level") for key in file.content)


def _column(file: _File, level: int | None) -> Iterator[Canon]:
    levels = file.typed(dict[str, dict[str, _Timing | None]], "a KernelBench baseline file")
    if level is not None and f"level{level}" not in levels:
        raise InputError(f"{file.path}: holds no level {level}.")
    for folder, problems in levels.items():
        for problem, timing in (
            problems.items() if level is None or folder == f"level{level}" else ()
        ):
            time = _measured(timing.mean if timing else None)
            yield Canon(
                setup=file.name or file.path.stem.removeprefix("baseline_time_"),
                kernel=f"{folder}/{problem.removesuffix('.py')}",
                machine=timing.hardware if timing else "",
                status=Status.SOLVED if time else Status.FAILED,
                candidate_ms=time,
            )


def _results(file: _File, level: int | None, baseline: list[Canon]) -> Iterator[Answer]:
    problems = file.typed(dict[str, list[_Sample] | _Sample], "KernelBench's eval_results.json")
    folder = f"level{_level_beside(file.path) if level is None else level}"
    known = {row.kernel.partition("_")[0]: row for row in baseline}
    for problem, samples in problems.items():
        base = known.get(f"{folder}/{problem}")
        if baseline and base is None:
            raise InputError(
                f"{file.path}: the baseline file has no problem {problem} in {folder}."
            )
        for sample in samples if isinstance(samples, list) else [samples]:
            machine = _hardware(sample)
            if base and machine and base.machine not in ("", machine):
                raise InputError(
                    f"{file.path}: timed on {machine}, but its baseline on {base.machine}."
                )
            yield Answer(
                setup=file.setup,
                kernel=base.kernel if base else f"{folder}/{problem}",
                slot=sample.sample_id,
                machine=machine,
                status=Status.SOLVED if sample.correctness else Status.FAILED,
                baseline=base.setup if base else "",
                baseline_ms=base.candidate_ms if base else None,
                candidate_ms=_measured(sample.runtime) if sample.correctness else None,
            )


def _hardware(sample: _Sample) -> str:
    noted = sample.metadata.get("hardware") if isinstance(sample.metadata, dict) else None
    return str((sample.runtime_stats and sample.runtime_stats.hardware) or noted or "")


def _level_beside(path: Path) -> int:
    names = (file.name for file in path.parent.glob("level_*_kernel.py"))
    levels = {int(match[1]) for name in names if (match := re.match(r"level_(\d+)_", name))}
    if len(levels) != 1:
        raise InputError(f"{path}: the kernels beside it do not show its level. Give --level.")
    return levels.pop()


def backendbench(word: str) -> pd.DataFrame:
    """An operator is solved if all its tests passed; its times are geomeans over its cases."""
    file = _File.read(word)
    operators = defaultdict(list)
    for test in file.typed(list[_Test], "BackendBench's full_results.json"):
        operators["aten." + test.op_name.removeprefix("aten.")].append(test)
    return file.table([_operator(file.setup, *operator) for operator in operators.items()])


def _operator(setup: str, name: str, tests: list[_Test]) -> Answer:
    solved = all(test.is_correct or test.successfully_ran for test in tests)
    times = [(_measured(t.reference_time_ms), _measured(t.benchmark_time_ms)) for t in tests]
    timed = [(before, after) for before, after in times if solved and before and after]
    return Answer(
        setup=setup,
        kernel=name,
        status=Status.SOLVED if solved else Status.FAILED,
        baseline="aten",
        baseline_ms=statistics.geometric_mean(pair[0] for pair in timed) if timed else None,
        candidate_ms=statistics.geometric_mean(pair[1] for pair in timed) if timed else None,
    )


def _measured(time: float | None) -> float | None:
    """These files hold -1 or 0 where nothing was timed."""
    return time if time is not None and time > 0 else None
