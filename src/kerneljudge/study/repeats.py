"""The numbers behind `plot kernel-runs`: every slot of a planned repeat."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from kerneljudge.errors import InputError
from kerneljudge.stats.estimate import Estimate
from kerneljudge.stats.repeats import Spread, bootstrap_median, rate, spread
from kerneljudge.store.observations import Status
from kerneljudge.study.cells import GRADED, Series, Study
from kerneljudge.study.table import place


@dataclass(frozen=True)
class Sample:
    """One quantity, over the runs that have it."""

    values: list[float]
    of_ratios: bool

    @cached_property
    def spread(self) -> Spread:
        return spread(self.values, of_ratios=self.of_ratios)

    @cached_property
    def bootstrapped_median(self) -> Estimate:
        if self.of_ratios:
            return bootstrap_median(list(map(math.log2, self.values))).mapped(math.exp2)
        return bootstrap_median(self.values)


class Repeat:
    """One setup's runs of one kernel, out of `planned` slots."""

    def __init__(self, series: Series, kernel: str, runs: pd.DataFrame, planned: int) -> None:
        self.series, self.kernel, self.runs = series, kernel, runs
        graded = runs[runs["status"].isin(GRADED)]
        self.graded = len(graded)
        self.solved = int((graded["status"] == Status.SOLVED).sum())
        self.owed = len(runs) - len(graded)  # or untested
        self.pending = planned - len(runs)
        self.solve_rate = rate(self.solved, self.graded) if self.graded else None
        self.samples = {
            name: Sample(values, of_ratios=name == "speedup")
            for name in ("speedup", "tokens")
            if (values := graded[name].dropna().tolist())
        }

    def values(self, name: str) -> list[float]:
        return self.samples[name].values if name in self.samples else []


def repeats(
    study: Study, setups: Sequence[Series], kernels: Sequence[str], *, allow_owed: bool
) -> list[Repeat]:
    """Group the runs kernel by kernel, and within a kernel in the order of `setups`."""
    study.check_slots(setups)
    runs = study.runs_of(setups, kernels).sort_values(["series", "kernel", "slot"])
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
        Repeat(one, kernel, groups.get((one.name, kernel), runs.iloc[:0]), planned)
        for kernel in kernels
        for one in setups
    ]
