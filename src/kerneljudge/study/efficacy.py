"""The numbers behind `plot efficacy`: what a treatment changes against its control."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
import pandas as pd

from kerneljudge.errors import InputError
from kerneljudge.stats.estimate import Estimate
from kerneljudge.stats.means import geomean, ratio_of_means
from kerneljudge.stats.significance import FALSE_DISCOVERY_RATE, adjusted, sign_flip
from kerneljudge.store.observations import Status
from kerneljudge.study.baselines import filled, recorded_baseline
from kerneljudge.study.cells import GRADED, Series, Study, check_same_site, over
from kerneljudge.study.pairs import Pair
from kerneljudge.study.tally import Tally


class SpeedupOver(StrEnum):
    SOLVED = "solved"
    SERVED = "served"


@dataclass(frozen=True)
class Level(Tally):
    """One setup or compiler, on its own. Its cells have `entered`: what the geomean takes."""

    @property
    def speedups(self) -> "pd.Series[float]":
        return self.cells["entered"].dropna()

    @property
    def solved_rate(self) -> Estimate | None:
        """A census, so without an interval."""
        return Estimate(self.solved / self.graded) if self.graded else None


@dataclass(frozen=True)
class Change:
    """Treated against control, over `n` paired kernels."""

    estimate: Estimate | None
    n: int
    p: float | None = None
    q: float | None = None  # p, adjusted over the panel's tests

    @property
    def significant(self) -> bool:
        return self.q is not None and self.q <= FALSE_DISCOVERY_RATE


@dataclass(frozen=True)
class Effect:
    control: Level
    treated: Level
    speed: Change  # a ratio
    solved: Change  # a difference of rates
    cost: Change  # a ratio


def effects(
    study: Study, pairs: Sequence[Pair], kernels: Sequence[str], speedup_over: SpeedupOver
) -> list[Effect]:
    """One panel, whose tests of speed and of cost are corrected together."""
    study.check_slots(one for pair in pairs for one in pair)
    found = [_effect(study, pair, kernels, speedup_over) for pair in pairs]
    q = iter(adjusted([change.p for one in found for change in (one.speed, one.cost)]))
    return [
        replace(one, speed=replace(one.speed, q=next(q)), cost=replace(one.cost, q=next(q)))
        for one in found
    ]


def comparator(
    study: Study,
    source: tuple[Study, Series],
    setups: Sequence[Series],
    kernels: Sequence[str],
    speedup_over: SpeedupOver,
) -> Level:
    """A compiler, from a table of its own, on the panel's kernels and against its baseline."""
    table, column = source
    if len({study.baseline(setups), table.baseline([column])} - {""}) > 1:
        raise InputError(f"{column.name} and the setups have a mix of baselines.")
    cells = filled(over(table.cells(column), kernels), recorded_baseline(study, setups, kernels))
    for setup in setups:
        check_same_site((setup.name, column.name), study.cells(setup), cells)
    level = Level(column, cells.assign(entered=_speedups(cells, speedup_over)))
    if not level.graded:
        raise InputError(f"The comparator {column.name} has none of the panel's kernels.")
    return level


def _effect(study: Study, pair: Pair, kernels: Sequence[str], speedup_over: SpeedupOver) -> Effect:
    names = pair[0].name, pair[1].name
    control, treated = (over(study.cells(one), kernels) for one in pair)
    check_same_site(names, control, treated)
    graded = control["status"].isin(GRADED) & treated["status"].isin(GRADED)
    if not graded.any():
        raise InputError(f"{names[0]} and {names[1]} have no graded kernel in common.")
    before, after = _paired(_speedups(control, speedup_over), _speedups(treated, speedup_over))
    ratios = (after / before).tolist()
    speed = Change(geomean(ratios) if ratios else None, len(ratios))
    solved = [int((cells["status"][graded] == Status.SOLVED).sum()) for cells in (control, treated)]
    return Effect(
        Level(pair[0], control.assign(entered=before)),
        Level(pair[1], treated.assign(entered=after)),
        replace(speed, p=sign_flip(np.log(ratios).tolist())),
        Change(Estimate((solved[1] - solved[0]) / int(graded.sum())), int(graded.sum())),
        _cost_change(*_paired(control["tokens"], treated["tokens"])),
    )


def _speedups(cells: pd.DataFrame, speedup_over: SpeedupOver) -> "pd.Series[float]":
    failures_count = speedup_over == SpeedupOver.SERVED
    return cells["speedup"].mask(failures_count & (cells["status"] == Status.FAILED), 1.0).dropna()


def _paired(
    first: "pd.Series[float]", second: "pd.Series[float]"
) -> tuple["pd.Series[float]", "pd.Series[float]"]:
    return first.dropna().align(second.dropna(), join="inner")


def _cost_change(before: "pd.Series[float]", after: "pd.Series[float]") -> Change:
    if before.empty:
        return Change(None, 0)
    ratio = ratio_of_means(after.tolist(), before.tolist())
    return Change(ratio, len(before), sign_flip((after - before).tolist()))
