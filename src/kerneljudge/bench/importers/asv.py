"""asv's results of one commit and environment, in version 2 of its format."""

import itertools
import math
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec

from kerneljudge.bench.importers.common import Found, Named
from kerneljudge.core.reading import read_json
from kerneljudge.core.records import GitState
from kerneljudge.errors import InputError
from kerneljudge.store.bench_records import Quantity, Reported, Result

SIDE_FILES = ("benchmarks.json", "machine.json")
_TOOL = "asv"
_KINDS: dict[str, tuple[Quantity, str]] = {
    "time": ("wall_time", "seconds"),
    "peakmem": ("peak_memory", "bytes"),
    "mem": ("object_size", "bytes"),
}


class _File(msgspec.Struct):
    result_columns: list[str]
    results: dict[str, list[Any] | None]
    commit_hash: str | None = None
    date: Annotated[int, msgspec.Meta(ge=0, le=10**14)] | None = None  # the commit's, in ms
    python: str | None = None
    params: dict[str, Any] = {}


class _Row(msgspec.Struct):
    """Each list has an entry for each combination of parameters."""

    result: list[float | None] | None = None
    params: list[list[str]] | None = None
    version: str | None = None
    stats_ci_99_a: list[float | None] | None = None
    stats_ci_99_b: list[float | None] | None = None
    stats_number: list[int | None] | None = None
    samples: list[list[float] | None] | None = None


class _Described(msgspec.Struct):
    param_names: list[str] = []
    unit: str = "unit"


def recognises(document: dict[str, Any]) -> bool:
    return "result_columns" in document or {"results", "commit_hash"} <= document.keys()


def read(document: dict[str, Any], path: Path) -> Found:
    if "result_columns" not in document:
        raise InputError("this is version 1 of asv's format. `asv update` converts it.")
    file = msgspec.convert(document, _File)
    index = path.resolve().parent.parent / "benchmarks.json"
    described = read_json(index) if index.is_file() else {}
    results = []
    for name, values in file.results.items():
        row = msgspec.convert(dict(zip(file.result_columns, values or (), strict=False)), _Row)
        about = described.get(name, {}) if isinstance(described, dict) else {}
        results += _results(name, row, msgspec.convert(about, _Described))
    return Found(
        _TOOL,
        results,
        when=None if file.date is None else datetime.fromtimestamp(file.date / 1000, UTC),
        machine={"name": file.params.get("machine"), "cpu": file.params.get("cpu")},
        versions={"python": file.python} if file.python else {},
        git=GitState(file.commit_hash, dirty=False) if file.commit_hash else None,
    )


def _results(name: str, row: _Row, about: _Described) -> list[Result]:
    axes = row.params or []
    count = math.prod(map(len, axes))
    if row.result is None:  # all of it failed
        axes = axes if count <= 10_000 else []
    elif len(row.result) != count:
        raise InputError(f"{name} has {len(row.result)} results for {count} combinations.")
    keys = about.param_names
    if len(set(keys)) != len(axes):
        keys = [f"param{at}" for at in range(1, len(axes) + 1)]
    function = name.rpartition(".")[2].lower()
    kinds = (kind for prefix, kind in _KINDS.items() if function.startswith(prefix))
    quantity, unit = next(kinds, ("tracked", about.unit))
    results = []
    for at, reprs in enumerate(itertools.product(*axes)):
        named = Named(name, dict(zip(keys, map(_label, reprs), strict=True)), quantity, unit)
        results.append(replace(_result(named, row, at), source=row.version))
    return results


def _label(spelled: str) -> str:
    """Label a value as our own runs do: text loses its quotes."""
    quoted = len(spelled) > 2 and spelled[0] == spelled[-1] and spelled[0] in "'\""
    return spelled[1:-1] if quoted else spelled


def _result(named: Named, row: _Row, at: int) -> Result:
    def entry(column: list[Any] | None) -> Any:
        return column[at] if column and at < len(column) else None

    if (value := entry(row.result)) is None:
        return named.without_value(_TOOL, "failed", "it failed under asv")
    if math.isnan(value):
        return named.without_value(_TOOL, "skipped", None)
    if samples := entry(row.samples):
        return named.from_samples(_TOOL, samples, number=entry(row.stats_number) or 1)
    ends = entry(row.stats_ci_99_a), entry(row.stats_ci_99_b)
    # With few samples its interval is unbounded, or reaches below zero.
    if all(end is not None and 0 < end < math.inf for end in ends):
        return named.from_summary(value, Reported(_TOOL, "median", *ends, confidence=0.99))
    return named.from_summary(value, Reported(_TOOL))
