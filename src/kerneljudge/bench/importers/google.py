"""Google Benchmark's JSON. Each repetition is a sample; an aggregate is none."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from kerneljudge.bench.importers.common import SECONDS, Found, Named, moment
from kerneljudge.errors import InputError, some
from kerneljudge.store.bench_records import TIMES, Reported, Result

_TOOL = "Google Benchmark"
_ARGUMENT = re.compile(r"(?:(?P<key>[^:]+):)?(?P<value>-?\d[\d.]*[kMG]?)")
_OLD_AGGREGATE = re.compile(r"(.+)_(mean|median|stddev|cv|BigO|RMS)")


class _Row(msgspec.Struct):
    name: str
    run_name: str | None = None
    run_type: str | None = None
    aggregate_name: str | None = None
    iterations: int = 1
    real_time: float | None = None
    cpu_time: float | None = None
    time_unit: str = "ns"
    error_occurred: bool = False
    error_message: str | None = None
    skipped: bool = False
    skip_message: str | None = None


class _Context(msgspec.Struct):
    date: str | None = None
    host_name: str | None = None
    num_cpus: int | None = None
    library_build_type: str | None = None


class _File(msgspec.Struct):
    benchmarks: list[_Row]
    context: _Context = msgspec.field(default_factory=_Context)


def recognises(document: dict[str, Any]) -> bool:
    return isinstance(document.get("benchmarks"), list)


def read(document: object, path: Path) -> Found:
    file = msgspec.convert(document, _File, strict=False)  # a count may be written 1e3
    names = {row.name for row in file.benchmarks}
    groups: dict[str, list[_Row]] = {}
    for row in file.benchmarks:
        row = _with_run_name(row, names)
        groups.setdefault(row.run_name or row.name, []).append(row)
    results, unusable = [], []
    for name, rows in groups.items():
        made = [_result(replace(_named(name), quantity=quantity), rows) for quantity in TIMES]
        results += [result for result in made if result]
        if not any(made) and not all(row.aggregate_name in ("BigO", "RMS") for row in rows):
            unusable.append(name)
    warnings = []
    if unusable:
        warnings.append(f"No repetition, median or mean gives a time for {some(unusable, 1)}.")
    context = file.context
    if context.library_build_type == "debug":
        warnings.append("Google Benchmark was built for debugging, which affects its times.")
    machine = {"name": context.host_name, "cores": context.num_cpus}
    return Found(_TOOL, results, warnings, moment(context.date), machine)


def _with_run_name(row: _Row, names: set[str]) -> _Row:
    """Recognise an aggregate of an old version, which marks it only by the end of its name."""
    match = _OLD_AGGREGATE.fullmatch(row.name)
    if row.run_name or not match or row.run_type == "iteration":
        return row
    if row.run_type is None and names.isdisjoint(
        {match[1], f"{match[1]}_stddev", f"{match[1]}_RMS"}
    ):
        return row  # a benchmark that happens to be called so
    return msgspec.structs.replace(
        row, run_name=match[1], run_type="aggregate", aggregate_name=match[2]
    )


def _named(run_name: str) -> Named:
    """Split a name: BM_copy/64/threads:2 has the parameters arg1 and threads."""
    first, *parts = run_name.split("/")
    words, labels = [first], dict[str, str]()
    for part in parts:
        if (match := _ARGUMENT.fullmatch(part)) and match["key"] not in labels:
            labels[match["key"] or f"arg{len(labels) + 1}"] = match["value"]
        else:
            words.append(part)
    return Named("/".join(words), labels)


def _result(named: Named, rows: list[_Row]) -> Result | None:
    for row in rows:
        if row.error_occurred:
            return named.without_value(_TOOL, "failed", row.error_message or "it reported an error")
        if row.skipped:
            return named.without_value(_TOOL, "skipped", row.skip_message)
    samples, aggregates = [], {}
    for row in rows:
        time = row.real_time if named.quantity == "wall_time" else row.cpu_time
        if time is None:
            continue
        if row.time_unit not in SECONDS:
            raise InputError(f"{row.name} has the unknown time_unit '{row.time_unit}'.")
        if row.run_type == "aggregate":
            aggregates[row.aggregate_name] = time * SECONDS[row.time_unit]
        else:
            samples.append(time * SECONDS[row.time_unit])
    if samples:
        return named.from_samples(_TOOL, samples, number=max(1, rows[0].iterations))
    for statistic in ("median", "mean"):
        if statistic in aggregates:
            return named.from_summary(aggregates[statistic], Reported(_TOOL, statistic))
    return None
