"""The numbers behind the leaderboard and the fast_p curve: each setup on the same kernels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import pandas as pd
from scipy.special import betaincinv

from kerneljudge.stats.estimate import CONFIDENCE, MIN_VALUES, Estimate
from kerneljudge.stats.resampling import arithmetic_mean, weighted_geomean
from kerneljudge.store.observations import Status
from kerneljudge.study.cells import GRADED, Series, over
from kerneljudge.study.scope import Scope

THRESHOLDS = (0.0, 0.5, 0.8, 1.0, 1.5, 2.0)  # those that KernelBench reports


class RankBy(StrEnum):
    SOLVED = "solved"
    FAST = "fast"
    SPEEDUP = "speedup"
    COST = "cost"


@dataclass(frozen=True)
class Standing:
    series: Series
    cells: pd.DataFrame  # by kernel
    samples: pd.DataFrame  # a row a kernel and slot; `weight` sums to 1 over a kernel's
    speedup: Estimate | None  # the geomean over the `timed` kernels
    cost: Estimate | None  # the mean over the `priced` kernels

    @property
    def kernels(self) -> int:
        return len(self.cells)

    @property
    def graded(self) -> int:
        return int(self.cells["status"].isin(GRADED).sum())

    @property
    def solved(self) -> int:
        """Kernels that passed in any slot."""
        return int((self.cells["status"] == Status.SOLVED).sum())

    @property
    def timed(self) -> int:
        return int(self.cells["speedup"].count())

    @property
    def priced(self) -> int:
        return int(self.cells["tokens"].count())

    @property
    def slots(self) -> int:
        return int(self.cells["n"].max())

    @property
    def solve_rate(self) -> Estimate:
        """The chance that one slot of one kernel passes: pass@1."""
        return self.share(self.samples["status"] == Status.SOLVED)

    def fast(self, p: float) -> Estimate | None:
        """fast_p. None if kernels were solved and none has a speedup."""
        if self.solved and not self.timed:
            return None
        return self.share(self.samples["speedup"] > p)

    def share(self, chosen: "pd.Series[bool]") -> Estimate:
        """The share of kernels that some of the samples make up."""
        return share_of_kernels(math.fsum(self.samples.loc[chosen, "weight"]), self.kernels)


def standings(scope: Scope, rank_by: RankBy = RankBy.SOLVED, p: float = 1.0) -> list[Standing]:
    """Best first. `p` is the threshold by which `fast` ranks."""
    found = [_standing(scope, setup) for setup in scope.setups]

    def place(one: Standing) -> tuple[float, float, float, str]:
        fast, speedup = one.fast(p), one.speedup.value if one.speedup else 0.0
        merits = {
            RankBy.SOLVED: one.solve_rate.value,
            RankBy.FAST: fast.value if fast else -1.0,
            RankBy.SPEEDUP: speedup,
            RankBy.COST: -one.cost.value if one.cost else -math.inf,
        }
        return -merits[rank_by], -merits[RankBy.SOLVED], -speedup, one.series.name

    return sorted(found, key=place)


def share_of_kernels(count: float, kernels: int) -> Estimate:
    """With a Clopper-Pearson interval, which takes the kernels as a sample of such problems.

    With several slots a kernel counts by its share of them. That varies less than all or
    nothing does, so the interval is then on the wide side.
    """
    count = min(count, kernels)
    if kernels < MIN_VALUES:
        return Estimate(count / kernels)
    tail = (1 - CONFIDENCE) / 2
    low = betaincinv(count, kernels - count + 1, tail) if count > 0 else 0.0
    high = betaincinv(count + 1, kernels - count, 1 - tail) if count < kernels else 1.0
    return Estimate(count / kernels, float(low), float(high))


def curve(standing: Standing, thresholds: Sequence[float]) -> pd.DataFrame:
    """By threshold p: `fast_p`, and the `low` and `high` ends of its interval."""
    points = [standing.share(standing.samples["speedup"] > p) for p in thresholds]
    rows = [(point.value, point.low, point.high) for point in points]
    index = pd.Index(thresholds, name="p")
    return pd.DataFrame(rows, index, ["fast_p", "low", "high"], dtype=float)


def _standing(scope: Scope, setup: Series) -> Standing:
    cells = over(scope.study.cells(setup), scope.kernels)
    samples = scope.study.samples(setup, scope.kernels)
    speedups, tokens = cells["speedup"].dropna().tolist(), cells["tokens"].dropna().tolist()
    return Standing(
        series=setup,
        cells=cells,
        samples=samples.assign(weight=1 / samples.groupby("kernel")["slot"].transform("size")),
        speedup=weighted_geomean(speedups) if speedups else None,
        cost=arithmetic_mean(tokens) if tokens else None,
    )
