"""The numbers behind `plot efficacy`: what a treatment changes against its control."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd

from kerneljudge.errors import InputError
from kerneljudge.stats.estimate import Estimate
from kerneljudge.stats.means import geomean, ratio_of_means
from kerneljudge.stats.significance import FALSE_DISCOVERY_RATE, adjusted, sign_flip
from kerneljudge.store.observations import Status
from kerneljudge.study.cells import GRADED, Series, Study, check_same_site, filled
from kerneljudge.study.pairs import Pair
from kerneljudge.study.tally import Tally


class SpeedupOver(StrEnum):
    SOLVED = "solved"
    SERVED = "served"


class Measure(StrEnum):
    SPEEDUP = "speedup"
    SOLVED = "solved"
    TOKENS = "tokens"


@dataclass
class Value:
    """A level or a change, over `n` kernels."""

    estimate: Estimate | None
    n: int
    p: float | None = None  # of no change
    q: float | None = None  # p, adjusted over the panel's tests

    @property
    def significant(self) -> bool:
        return self.q is not None and self.q <= FALSE_DISCOVERY_RATE


class Level(Tally):
    """One setup or compiler, on its own. Its cells have `entered`: what the geomean takes."""

    @property
    def speedups(self) -> "pd.Series[float]":
        return self.cells["entered"].dropna()

    def value(self, measure: Measure) -> Value:
        if measure is Measure.SPEEDUP:
            return Value(self.speedup, self.timed)
        if measure is Measure.TOKENS:
            return Value(self.cost, self.priced)
        return Value(Estimate(self.solved / self.graded), self.graded)  # a census has no interval


@dataclass(frozen=True)
class Effect:
    control: Level
    treated: Level
    changes: dict[Measure, Value]  # ratios, but a difference of solved rates


def effects(
    study: Study, pairs: Sequence[Pair], kernels: Sequence[str], speedup_over: SpeedupOver
) -> list[Effect]:
    """Compare the pairs of one panel, whose tests of speed and of cost are corrected together."""
    study.check_slots(one for pair in pairs for one in pair)
    found = [_effect(study, pair, kernels, speedup_over) for pair in pairs]
    changes = [change for one in found for change in one.changes.values()]
    for change, q in zip(changes, adjusted([change.p for change in changes]), strict=True):
        change.q = q
    return found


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
    cells = filled(table.cells(column, kernels), study.baseline_times(setups, kernels))
    for setup in setups:
        check_same_site({setup.name: study.cells(setup), column.name: cells})
    level = Level(column, cells.assign(entered=_speedups(cells, speedup_over)))
    if not level.graded:
        raise InputError(f"The comparator {column.name} has none of the panel's kernels.")
    return level


def _effect(study: Study, pair: Pair, kernels: Sequence[str], speedup_over: SpeedupOver) -> Effect:
    control, treated = (study.cells(one, kernels) for one in pair)
    check_same_site({pair[0].name: control, pair[1].name: treated})
    graded = control["status"].isin(GRADED) & treated["status"].isin(GRADED)
    if not (count := int(graded.sum())):
        raise InputError(f"{pair[0].name} and {pair[1].name} have no graded kernel in common.")
    before, after = _speedups(control, speedup_over), _speedups(treated, speedup_over)
    before, after = before.align(after, join="inner")
    ratios = (after / before).tolist()
    speed = geomean(ratios) if ratios else None
    solved = [int((cells["status"][graded] == Status.SOLVED).sum()) for cells in (control, treated)]
    old, new = control["tokens"].dropna().align(treated["tokens"].dropna(), join="inner")
    cost = ratio_of_means(new.tolist(), old.tolist()) if len(old) else None
    return Effect(
        Level(pair[0], control.assign(entered=before)),
        Level(pair[1], treated.assign(entered=after)),
        {
            Measure.SPEEDUP: Value(speed, len(ratios), sign_flip(np.log(ratios).tolist())),
            Measure.SOLVED: Value(Estimate((solved[1] - solved[0]) / count), count),
            Measure.TOKENS: Value(cost, len(old), sign_flip((new - old).tolist())),
        },
    )


def _speedups(cells: pd.DataFrame, speedup_over: SpeedupOver) -> "pd.Series[float]":
    failures_count = speedup_over == SpeedupOver.SERVED
    return cells["speedup"].mask(failures_count & (cells["status"] == Status.FAILED), 1.0).dropna()
