"""One series over some kernels: the counts and means that every table and figure gives."""

from dataclasses import dataclass
from functools import cached_property
from statistics import geometric_mean

import pandas as pd

from kerneljudge.stats.estimate import Estimate
from kerneljudge.stats.means import arithmetic_mean, geomean
from kerneljudge.store.observations import Status
from kerneljudge.study.cells import GRADED, PENDING, Series


@dataclass(frozen=True)
class Tally:
    series: Series
    cells: pd.DataFrame  # by kernel

    @property
    def kernels(self) -> int:
        return len(self.cells)

    @property
    def served(self) -> int:
        return int((self.cells["status"] != PENDING).sum())

    @property
    def graded(self) -> int:
        return int(self.cells["status"].isin(GRADED).sum())

    @property
    def untested(self) -> int:
        return int((self.cells["status"] == Status.UNTESTED).sum())

    @property
    def solved(self) -> int:
        """Kernels that passed in any slot."""
        return int((self.cells["status"] == Status.SOLVED).sum())

    @property
    def speedups(self) -> "pd.Series[float]":
        return self.cells["speedup"].dropna()

    @property
    def timed(self) -> int:
        return len(self.speedups)

    @property
    def priced(self) -> int:
        return int(self.cells["tokens"].count())

    @cached_property
    def speedup(self) -> Estimate | None:
        """The geomean over the `timed` kernels."""
        return geomean(self.speedups) if self.timed else None

    @cached_property
    def cost(self) -> Estimate | None:
        """The mean over the `priced` kernels."""
        return arithmetic_mean(self.cells["tokens"].dropna().tolist()) if self.priced else None

    @property
    def median_cost(self) -> float | None:
        return float(self.cells["tokens"].median()) if self.priced else None

    @property
    def times(self) -> dict[str, float | None]:
        """The geomeans of the two times behind `speedup`, by their columns' names."""
        times = self.cells.loc[self.speedups.index, ["baseline_ms", "candidate_ms"]].dropna()
        return {name: geometric_mean(times[name]) if len(times) else None for name in times.columns}
