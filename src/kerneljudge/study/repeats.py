"""The numbers behind `plot kernel-runs`: every slot of a planned repeat."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from kerneljudge.errors import InputError
from kerneljudge.stats.estimate import Estimate
from kerneljudge.stats.repeats import Spread, bootstrap_median, log_density, rate, spread
from kerneljudge.store.observations import Status
from kerneljudge.study.cells import GRADED, Series, Study
from kerneljudge.study.table import place


@dataclass(frozen=True)
class Violin:
    density: list[tuple[float, float]]
    median: Estimate


@dataclass(frozen=True)
class Sample:
    """One quantity, over the runs that have it."""

    values: list[float]
    spread: Spread
    violin: Violin | None


@dataclass(frozen=True)
class Repeat:
    series: Series
    kernel: str
    runs: pd.DataFrame  # a row a slot, in order
    solved: int
    graded: int
    owed: int  # or untested
    pending: int  # slots of the plan without a row
    solve_rate: Estimate | None
    speedup: Sample | None
    tokens: Sample | None
    baseline_ms: float  # medians; NaN without a time
    candidate_ms: float


def repeats(
    study: Study,
    setups: Sequence[Series],
    kernels: Sequence[str],
    *,
    allow_owed: bool,
    violins: bool,
) -> list[Repeat]:
    """Kernel by kernel, and within a kernel in the order of `setups`."""
    study.check_slots(setups)
    runs = pd.concat([study.runs(one) for one in setups])
    runs = runs[runs["kernel"].isin(kernels)].sort_values(["series", "kernel", "slot"])
    if runs.empty:
        raise InputError("The selected setups have no run of the tag's kernels.")
    planned = int(pd.concat([study.cells(one)["n"] for one in setups]).max())
    owed = runs[runs["status"] == Status.OWED]
    if len(owed) and not allow_owed:
        first = owed.iloc[0]
        raise InputError(
            f"{len(owed)} runs are owed a grade, such as {first['series']} on {first['kernel']} "
            f"({place(first)}). Grade them, or leave them out with --allow-owed."
        )
    groups = dict(iter(runs.groupby(["series", "kernel"])))
    return [
        _repeat(study, one, kernel, groups.get((one.name, kernel), runs.iloc[:0]), planned, violins)
        for kernel in kernels
        for one in setups
    ]


def _repeat(
    study: Study, series: Series, kernel: str, runs: pd.DataFrame, planned: int, violins: bool
) -> Repeat:
    cells = study.cells(series)
    graded = runs[runs["status"].isin(GRADED)]
    timed = graded[graded["speedup"].notna()]
    solved = int((graded["status"] == Status.SOLVED).sum())
    return Repeat(
        series,
        kernel,
        runs,
        solved,
        len(graded),
        len(runs) - len(graded),
        planned - len(runs),
        rate(solved, len(graded)) if len(graded) else None,
        _ratio_sample(timed["speedup"].tolist(), violins),
        _sample(graded["tokens"].dropna().tolist(), violins),
        float(cells["baseline_ms"].get(kernel, math.nan)),
        float(cells["candidate_ms"].get(kernel, math.nan)),
    )


def _ratio_sample(values: list[float], violins: bool) -> Sample | None:
    if not values:
        return None
    violin = None
    if violins:
        median = bootstrap_median(list(map(math.log2, values))).mapped(math.exp2)
        violin = Violin(log_density(values), median)
    return Sample(values, spread(values, of_ratios=True), violin)


def _sample(values: list[float], violins: bool) -> Sample | None:
    if not values:
        return None
    violin = Violin(log_density(values), bootstrap_median(values)) if violins else None
    return Sample(values, spread(values), violin)
