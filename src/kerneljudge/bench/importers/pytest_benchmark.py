"""pytest-benchmark's JSON, from --benchmark-json or its storage folder."""

from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from kerneljudge.bench.importers.common import Found, Named, moment
from kerneljudge.core.records import GitState
from kerneljudge.store.bench_records import Reported, cell_title, is_number

_TOOL = "pytest-benchmark"


class _Stats(msgspec.Struct):
    median: float
    iterations: int = 1
    data: list[Any] | None = None  # seconds an iteration


class _Benchmark(msgspec.Struct):
    name: str
    stats: _Stats
    fullname: str | None = None
    params: dict[str, Any] | None = None


class _Commit(msgspec.Struct):
    id: str | None = None
    dirty: bool = False


class _File(msgspec.Struct):
    benchmarks: list[_Benchmark]
    datetime: str | None = None
    machine_info: dict[str, Any] = {}
    commit_info: _Commit = msgspec.field(default_factory=_Commit)


def recognises(document: dict[str, Any]) -> bool:
    rows = document.get("benchmarks")
    if not isinstance(rows, list):
        return False
    return "machine_info" in document or any(isinstance(r, dict) and "stats" in r for r in rows)


def read(document: object, path: Path) -> Found:
    file = msgspec.convert(document, _File)
    cells = [_named(benchmark) for benchmark in file.benchmarks]
    titles = [cell_title(cell.name, dict(cell.labels)) for cell in cells]
    shared = Counter(titles)
    results, warnings = [], []
    for benchmark, named, title in zip(file.benchmarks, cells, titles, strict=True):
        if shared[title] > 1:  # its parameters print alike, and only pytest's id tells it apart
            named = Named(benchmark.fullname or benchmark.name)
        stats = benchmark.stats
        if stats.data and all(map(is_number, stats.data)):
            results.append(named.from_samples(_TOOL, stats.data, number=stats.iterations))
            continue
        if stats.data:
            warnings.append(
                f"The samples of {title} are not all numbers, so only its median is kept."
            )
        results.append(named.from_summary(stats.median, Reported(_TOOL)))
    info, commit = file.machine_info, file.commit_info
    cpu = info.get("cpu")
    return Found(
        _TOOL,
        results,
        warnings,
        when=moment(file.datetime),
        machine={
            "name": info.get("node"),
            "cpu": cpu.get("brand_raw") if isinstance(cpu, dict) else None,
        },
        versions={"python": str(info["python_version"])} if "python_version" in info else {},
        git=None
        if commit.id in (None, "unversioned", "unknown")
        else GitState(commit.id, commit.dirty),
    )


def _named(benchmark: _Benchmark) -> Named:
    name = benchmark.fullname or benchmark.name
    if not benchmark.params:
        return Named(name)
    function, _, case = name.partition("[")
    labels = {key: str(value) for key, value in benchmark.params.items()}
    # An object is saved with its address, which is another in every run.
    if any(label.startswith("UNSERIALIZABLE") for label in labels.values()):
        labels = {"case": case.removesuffix("]")}
    return Named(function, labels)
