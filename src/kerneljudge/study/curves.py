"""The numbers behind `plot scaling`: efficiency and speedup against the number of ranks."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from kerneljudge.errors import InputError
from kerneljudge.stats.estimate import Estimate
from kerneljudge.stats.means import geomean
from kerneljudge.stats.repeats import log_median
from kerneljudge.stats.scaling import efficiency
from kerneljudge.store.observations import REFERENCE_SETUP
from kerneljudge.study.cells import Series, describe, name_series, sites_by_kernel
from kerneljudge.study.selection import Selection
from kerneljudge.study.table import place

# Half a unit in the second decimal: a recorded efficiency may have been rounded to whole percent.
ROUNDING = 0.005 + 1e-9


@dataclass(frozen=True)
class Point:
    """One kernel's medians over `n` slots, or the geomeans of `n` kernels."""

    efficiency: Estimate
    speedup: Estimate  # of the work done in a unit of time, so P times the efficiency
    single_rank_ms: float
    ranked_ms: float
    n: int


@dataclass(frozen=True)
class Curve:
    series: Series
    mode: str
    kernel: str | None  # None for the geomean over kernels
    points: dict[int, Point | None]  # by ranks; None is a hole
    kernels: int = 1


@dataclass(frozen=True)
class Hole:
    setup: str
    kernel: str
    mode: str
    ranks: int
    reason: str


def kernel_curves(
    table: pd.DataFrame, selection: Selection, *, reference: bool
) -> tuple[list[Curve], list[Hole]]:
    rows = name_series(table[table["row_kind"] == "scaling"])
    if rows.empty:
        raise InputError("The observations hold no scaling row; `kerneljudge scale` makes them.")
    series = describe(rows)
    chosen = selection.of(one for one in series.values() if one.setup != REFERENCE_SETUP)
    rows = _drawn(rows, chosen, reference)
    slots: dict[tuple[str, str, str], dict[int, list[Any]]] = defaultdict(lambda: defaultdict(list))
    counts: dict[tuple[str, str], set[int]] = defaultdict(set)
    for row in rows.to_dict("records"):
        ranks = int(row["scaling_ranks"])
        slots[row["series"], row["scaling_mode"], row["kernel"]][ranks].append(row)
        counts[row["series"], row["scaling_mode"]].add(ranks)
    curves, holes = [], []
    for (name, mode, kernel), by_ranks in sorted(slots.items()):
        points = {ranks: _point(by_ranks[ranks]) for ranks in sorted(counts[name, mode])}
        curves.append(Curve(series[name], mode, kernel, points))
        holes += [
            Hole(name, kernel, mode, ranks, _reason(by_ranks[ranks]))
            for ranks, point in points.items()
            if point is None
        ]
    if not any(point for curve in curves for point in curve.points.values()):
        raise InputError("No rank count of the selected setups was measured.")
    return curves, holes


def mean_curves(curves: Sequence[Curve]) -> list[Curve]:
    """For each setup and mode, the geomean over the kernels measured at each rank count."""
    groups: dict[tuple[Series, str], list[Curve]] = defaultdict(list)
    for curve in curves:
        groups[curve.series, curve.mode].append(curve)
    return [
        Curve(*key, None, {ranks: _mean(group, ranks) for ranks in group[0].points}, len(group))
        for key, group in groups.items()
    ]


def _drawn(rows: pd.DataFrame, chosen: list[Series], reference: bool) -> pd.DataFrame:
    own = rows[rows["series"].isin([one.name for one in chosen])]
    if reference:
        theirs, same = rows[rows["setup"] == REFERENCE_SETUP], ["kernel", "scaling_mode"]
        own = pd.concat([own, theirs.merge(own[same].drop_duplicates())]) if chosen else theirs
    sites_by_kernel(own)  # refuses a mix
    return own


def _point(slots: list[Any]) -> Point | None:
    timed = [
        r for r in slots if not math.isnan(r["scaling_ranked_ns"] + r["scaling_single_rank_ns"])
    ]
    if not timed:
        return None
    value = log_median(list(map(_efficiency, timed)))
    return Point(
        Estimate(value),
        Estimate(value * timed[0]["scaling_ranks"]),
        log_median([row["scaling_single_rank_ns"] for row in timed]) / 1e6,
        log_median([row["scaling_ranked_ns"] for row in timed]) / 1e6,
        len(timed),
    )


def _efficiency(row: Any) -> float:
    ratio, recorded = row["scaling_work_ratio"], row["scaling_efficiency"]
    value = efficiency(
        row["scaling_single_rank_ns"],
        row["scaling_ranked_ns"],
        int(row["scaling_ranks"]),
        row["scaling_mode"],
        None if math.isnan(ratio) else ratio,
    )
    if abs(recorded - value) > ROUNDING:
        raise InputError(
            f"{place(row)}: the recorded efficiency {recorded:g} disagrees with its times, "
            f"which give {value:.4g} ({row['scaling_mode']} scaling)."
        )
    return value


def _reason(slots: list[Any]) -> str:
    if not slots:
        return "no row"
    return "no ranked time" if math.isnan(slots[0]["scaling_ranked_ns"]) else "no single-rank time"


def _mean(curves: list[Curve], ranks: int) -> Point | None:
    points = [point for curve in curves if (point := curve.points[ranks])]
    if not points:
        return None
    mean = geomean([point.efficiency.value for point in points])
    return Point(
        mean,
        mean.mapped(lambda value: value * ranks),
        statistics.geometric_mean(point.single_rank_ms for point in points),
        statistics.geometric_mean(point.ranked_ms for point in points),
        len(points),
    )
