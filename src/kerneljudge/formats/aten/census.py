"""How many tests each operator has."""

import statistics
import warnings
from collections.abc import Mapping
from dataclasses import dataclass

from kerneljudge.formats.aten.cases import OperatorCases
from kerneljudge.formats.aten.traces import Trace
from kerneljudge.numerics.calls import find_operator

THIN = 5  # an operator with fewer tests than this is named
BINS = {"1-4": 5, "5-9": 10, "10-24": 25, "25-49": 50, "50-99": 100, "100+": float("inf")}


@dataclass(frozen=True)
class Census:
    """The statistics are over the operators that have any test."""

    suite: str
    counts: dict[str, int]
    operators: int
    total: int
    mean: float | None
    median: float | None
    min: int | None
    max: int | None
    standard_deviation: float | None
    histogram: dict[str, int]
    thin: list[str]
    untested: list[str]


def summarise(suite: str, counts: Mapping[str, int]) -> Census:
    tested = [count for count in counts.values() if count]
    bins = [next(name for name, end in BINS.items() if count < end) for count in tested]
    return Census(
        suite,
        dict(counts),
        len(tested),
        sum(tested),
        statistics.fmean(tested) if tested else None,
        statistics.median(tested) if tested else None,
        min(tested, default=None),
        max(tested, default=None),
        statistics.stdev(tested) if len(tested) > 1 else None,
        {name: bins.count(name) for name in BINS},
        [name for name, count in counts.items() if 0 < count < THIN],
        [name for name, count in counts.items() if not count],
    )


def count_cases(suite: str, name: str, dtype: str, device: str, seed: int) -> int:
    cases = OperatorCases(find_operator(name), dtype, device, seed)
    with warnings.catch_warnings(action="ignore"):
        return sum(1 for _ in cases.of(suite))


def trace_counts(trace: Trace, names: tuple[str, ...]) -> dict[str, int]:
    return {name: len(trace.lines.get(name, ())) for name in names or sorted(trace.lines)}
