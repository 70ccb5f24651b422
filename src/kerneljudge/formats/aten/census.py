"""How many tests each operator has."""

import statistics
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from kerneljudge.core.devices import check_device
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.aten.cases import OperatorCases
from kerneljudge.formats.aten.opinfo import samples
from kerneljudge.formats.aten.traces import read_traces
from kerneljudge.numerics.calls import find_operator

Progress = Callable[[Sequence[str], str], Iterable[str]]  # given the operators and the suite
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


def take_census(settings: Settings, progress: Progress) -> list[Census]:
    """Count the tests of each suite that a run with these settings would use."""
    check_device(settings.device)
    if "models" in settings.suite:
        raise InputError("--suite models has whole models, and no tests per operator to count.")
    dtype, device = settings.dtype[0], settings.device
    chosen = [str(find_operator(name)) for name in settings.ops]
    censuses = []
    for suite in (suite for suite in settings.suite if suite != "trace"):
        counts = {}
        for name in progress(chosen or samples(dtype, device).operators(), suite):
            cases = OperatorCases(find_operator(name), dtype, device, settings.seed or 0)
            with warnings.catch_warnings(action="ignore"):
                counts[name] = sum(1 for _ in cases.of(suite))
        censuses.append(summarise(suite, counts))
    if settings.trace:
        lines = read_traces(list(settings.trace)).lines
        counts = {name: len(lines.get(name, ())) for name in chosen or sorted(lines)}
        censuses.append(summarise("trace", counts))
    return censuses
