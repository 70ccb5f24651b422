"""FlashInfer-Bench's traces. A definition is a kernel, and an author in one language a setup."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from kerneljudge.config import read_text
from kerneljudge.core.reading import parse_json, read_json, typed
from kerneljudge.errors import InputError, some
from kerneljudge.store.observations import Answer, Status, brief, setup_name
from kerneljudge.study.importers.files import Imported, mean_times, named_paths
from kerneljudge.study.sheets import MAX_TABLE_BYTES
from kerneljudge.study.table import from_records

_PASSED = "PASSED"
_NOT_TRACES = {"workloads", "definitions", "solutions", "blob"}


class _Performance(msgspec.Struct):
    reference_latency_ms: float | None = None
    latency_ms: float | None = None


class _Environment(msgspec.Struct):
    hardware: str = ""


class _Evaluation(msgspec.Struct):
    status: str
    timestamp: str = ""
    environment: _Environment = msgspec.field(default_factory=_Environment)
    performance: _Performance | None = None


class _Workload(msgspec.Struct):
    uuid: str


class _Trace(msgspec.Struct):
    definition: str
    workload: _Workload
    solution: str | None = None
    evaluation: _Evaluation | None = None


class _Spec(msgspec.Struct):
    language: str = ""


class _Solution(msgspec.Struct):
    name: str
    definition: str
    author: str = ""
    spec: _Spec = msgspec.field(default_factory=_Spec)


class _Entry(NamedTuple):
    """One solution on one machine."""

    author: str
    language: str
    hardware: str
    definition: str
    solution: str


def read_flashinfer(word: str) -> Imported:
    """Read an answer for each solution: solved if all workloads passed, with their geomeans."""
    name, paths = named_paths(word)
    files = [file for path in paths for file in _trace_files(path)]
    roots = {file: _root(file) for file in files}
    solutions = {root: _solutions(root) for root in set(roots.values()) if root}
    entries: dict[_Entry, dict[str, _Evaluation]] = defaultdict(dict)
    for file, root in roots.items():
        for trace in _traces(file):
            if trace.solution is None or trace.evaluation is None:
                continue
            known = solutions[root].get((trace.definition, trace.solution)) if root else None
            entry = _Entry(
                author=name or (known and known.author) or (root and root.name) or trace.solution,
                language=known.spec.language if known and not name else "",
                hardware=trace.evaluation.environment.hardware,
                definition=trace.definition,
                solution=trace.solution,
            )
            earlier = entries[entry].get(trace.workload.uuid)
            if earlier is None or earlier.timestamp <= trace.evaluation.timestamp:
                entries[entry][trace.workload.uuid] = trace.evaluation
    if not entries:
        raise InputError(
            f"{paths[0]}: holds no trace with an evaluation. Workloads alone are not results."
        )
    return Imported([from_records(paths[0], list(_answers(entries)))], files, _partial(entries))


def _trace_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = sorted(path.rglob("*.jsonl"))
    return [file for file in found if not _NOT_TRACES & set(file.relative_to(path).parts)]


def _root(file: Path) -> Path | None:
    """The data set's folder, which holds `traces` and `solutions`."""
    return next((up.parent for up in file.resolve().parents if up.name == "traces"), None)


def _solutions(root: Path) -> dict[tuple[str, str], _Solution]:
    found = (
        typed(read_json(file), _Solution, file, "a FlashInfer-Bench solution")
        for file in sorted((root / "solutions").rglob("*.json"))
    )
    return {(one.definition, one.name): one for one in found}


def _traces(file: Path) -> Iterator[_Trace]:
    for row, line in enumerate(read_text(file, MAX_TABLE_BYTES).split("\n"), 1):
        if line.strip():
            where = f"{file}, line {row}"
            yield typed(parse_json(line, where), _Trace, where, "a FlashInfer-Bench trace")


def _answers(entries: dict[_Entry, dict[str, _Evaluation]]) -> Iterator[Answer]:
    """Make an author's solutions of one definition its slots, in the order of their names."""
    several_machines = len({entry.hardware for entry in entries}) > 1
    slots: dict[tuple[str, str], int] = defaultdict(int)
    for entry, workloads in sorted(entries.items()):
        setup = setup_name("", entry.author, entry.language)
        if several_machines:
            setup += f"-{entry.hardware}"
        failed = sorted({one.status for one in workloads.values()} - {_PASSED})
        timed = [one.performance for one in workloads.values() if one.performance and not failed]
        baseline_ms, candidate_ms = mean_times(map(msgspec.structs.astuple, timed))
        yield Answer(
            setup=setup,
            model=entry.author,
            language=entry.language,
            kernel=entry.definition,
            slot=slots[setup, entry.definition],
            machine=entry.hardware,
            status=Status.FAILED if failed else Status.SOLVED,
            baseline="reference",
            baseline_ms=baseline_ms,
            candidate_ms=candidate_ms,
            graded_at=max(one.timestamp for one in workloads.values()),
            tests_passed=sum(one.status == _PASSED for one in workloads.values()),
            tests_total=len(workloads),
            note=brief(", ".join(failed)),
        )
        slots[setup, entry.definition] += 1


def _partial(entries: dict[_Entry, dict[str, _Evaluation]]) -> list[str]:
    every: dict[str, set[str]] = defaultdict(set)
    for entry, workloads in entries.items():
        every[entry.definition] |= set(workloads)
    short = [
        f"{entry.solution} ({len(workloads)} of {len(every[entry.definition])})"
        for entry, workloads in sorted(entries.items())
        if len(workloads) < len(every[entry.definition])
    ]
    if not short:
        return []
    return [
        "These solutions ran on fewer workloads than others of their definition, so their times "
        f"are not comparable with those: {some(short, 3)}."
    ]
