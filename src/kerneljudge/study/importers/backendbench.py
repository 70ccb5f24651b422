"""BackendBench's full_results.json, in each layout that it has had."""

from collections import defaultdict
from enum import StrEnum
from pathlib import Path
from typing import Literal

import msgspec

from kerneljudge.core.reading import read_json, typed
from kerneljudge.errors import InputError
from kerneljudge.store.observations import Answer, Status, brief
from kerneljudge.study.importers.files import Imported, mean_times, measured, named_paths
from kerneljudge.study.table import from_records

# No call of PyTorch, and no pair of CUDA events, takes under half a microsecond.
_LEAST_MS = 5e-4


class Device(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


class _Test(msgspec.Struct):
    """A correctness test, a performance test or, in the older layouts, both."""

    op_name: str
    args: str = ""
    is_correct: bool | None = None
    correctness_score: float | None = None
    successfully_ran: bool | None = None
    benchmark_time_ms: float | None = None
    reference_time_ms: float | None = None
    benchmark_time: float | Literal[""] | None = None
    speedup: float | Literal[""] | None = None
    error_msg: str | None = None
    correctness_errors: str | None = None

    def __post_init__(self) -> None:
        if self.correct is None and self.successfully_ran is None and not self.benchmark_time:
            raise ValueError("a test has neither is_correct nor successfully_ran")

    @property
    def correct(self) -> bool | None:
        return self.is_correct if self.correctness_score is None else self.correctness_score == 1

    @property
    def failed(self) -> bool:
        return self.correct is False or self.successfully_ran is False

    @property
    def times(self) -> tuple[float | None, float | None]:
        """The reference's and the kernel's, in the file's unit."""
        if self.benchmark_time and self.speedup:
            return self.benchmark_time * self.speedup, self.benchmark_time
        return self.reference_time_ms, self.benchmark_time_ms


def read_backendbench(word: str, device: Device | None) -> Imported:
    """Read an answer for each operator: solved if all tests passed, with its cases' geomeans."""
    name, paths = named_paths(word)
    files = [path / "full_results.json" if path.is_dir() else path for path in paths]
    tables, notes = [], []
    for file in files:
        tests = typed(read_json(file), list[_Test], file, "BackendBench's full_results.json")
        if not tests:
            raise InputError(f"{file}: holds no test.")
        scale, note = _unit(file, tests, device)
        operators = defaultdict(list)
        for test in tests:
            operators["aten." + test.op_name.removeprefix("aten.")].append(test)
        setup = name or file.resolve().parent.name
        rows = [_operator(setup, operator, own, scale) for operator, own in operators.items()]
        tables.append(from_records(file, rows))
        if note:
            notes.append(note)
    return Imported(tables, files, notes)


def _unit(file: Path, tests: list[_Test], device: Device | None) -> tuple[float, str]:
    """Milliseconds in the file's unit, and what to say of it.

    On a CPU, BackendBench puts seconds in the fields named `_ms`, and it records no device.
    """
    references = [time for test in tests if (time := measured(test.times[0]))]
    if device is not None or not references:
        return (1e3 if device == Device.CPU else 1.0), ""
    if min(references) < _LEAST_MS:
        return 1e3, (
            f"{file}: a time of {min(references):.2g} cannot be milliseconds, so this is a CPU "
            "run, whose times BackendBench writes in seconds. They were converted."
        )
    if any("cuda" in test.args for test in tests):
        return 1.0, ""
    return 1.0, (
        f"{file} does not name its device, so its times are taken as a GPU's milliseconds. "
        "A CPU's are seconds: give --backendbench-device cpu. Speedups are the same either way."
    )


def _operator(setup: str, name: str, tests: list[_Test], scale: float) -> Answer:
    failures = [test for test in tests if test.failed]
    checked = [test.correct for test in tests if test.correct is not None]
    baseline_ms, candidate_ms = mean_times(test.times for test in tests if not failures)
    said = (test.error_msg or test.correctness_errors for test in failures)
    return Answer(
        setup=setup,
        kernel=name,
        status=Status.FAILED if failures else Status.SOLVED,
        baseline="aten",
        baseline_ms=baseline_ms and scale * baseline_ms,
        candidate_ms=candidate_ms and scale * candidate_ms,
        tests_passed=sum(checked) if checked else None,
        tests_total=len(checked) or None,
        note=brief(next(filter(None, said), "")),
    )
