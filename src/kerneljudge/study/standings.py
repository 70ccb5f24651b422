"""The numbers behind the leaderboard and the fast_p curve: each setup on the same kernels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import pandas as pd

from kerneljudge.stats.estimate import MIN_VALUES, Estimate
from kerneljudge.stats.repeats import rate
from kerneljudge.store.observations import Status
from kerneljudge.study.cells import Series
from kerneljudge.study.scope import Scope
from kerneljudge.study.tally import Tally

THRESHOLDS = (0.0, 0.5, 0.8, 1.0, 1.5, 2.0)  # those that KernelBench reports


class RankBy(StrEnum):
    SOLVED = "solved"
    FAST = "fast"
    SPEEDUP = "speedup"
    COST = "cost"


@dataclass(frozen=True)
class Standing(Tally):
    samples: pd.DataFrame  # a row a kernel and slot; `weight` sums to 1 over a kernel's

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
        """The share of kernels that these samples make up, with a Clopper-Pearson interval.

        With several slots a kernel counts by its share of them. That varies less than all or
        nothing does, so the interval is then on the wide side.
        """
        count = min(math.fsum(self.samples.loc[chosen, "weight"]), self.kernels)
        if self.kernels < MIN_VALUES:
            return Estimate(count / self.kernels)
        return rate(count, self.kernels)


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


def curve(standing: Standing, thresholds: Sequence[float]) -> pd.DataFrame:
    """By threshold p: `fast_p`, and the `low` and `high` ends of its interval."""
    points = [standing.share(standing.samples["speedup"] > p) for p in thresholds]
    rows = [(point.value, point.low, point.high) for point in points]
    index = pd.Index(thresholds, name="p")
    return pd.DataFrame(rows, index, ["fast_p", "low", "high"], dtype=float)


def _standing(scope: Scope, setup: Series) -> Standing:
    cells = scope.study.cells(setup, scope.kernels)
    samples = scope.study.samples(setup, scope.kernels)
    weights = 1 / samples.groupby("kernel")["slot"].transform("size")
    return Standing(setup, cells, samples.assign(weight=weights))
