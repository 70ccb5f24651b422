"""The numbers behind `plot scaling`: efficiency and speedup against the number of ranks."""

import math
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd

from kerneljudge.errors import InputError
from kerneljudge.stats.estimate import Estimate
from kerneljudge.stats.means import geomean
from kerneljudge.stats.scaling import efficiency
from kerneljudge.store.observations import REFERENCE_SETUP
from kerneljudge.study.cells import Series, describe, log_medians, name_series, sites_by_kernel
from kerneljudge.study.selection import Selection
from kerneljudge.study.table import place

# Half a unit in the second decimal: a recorded efficiency may have been rounded to whole percent.
ROUNDING = 0.005 + 1e-9
_POINT = ["setup", "mode", "kernel", "ranks"]
_TIMES = ["single_rank_ms", "ranked_ms"]


def kernel_points(
    table: pd.DataFrame, selection: Selection, *, reference: bool
) -> tuple[dict[str, Series], pd.DataFrame]:
    """The series by name, and each kernel's medians over `n` slots at each count of its setup.

    `efficiency` is an Estimate. A point that was not measured has `n` = 0, and a `reason`.
    """
    rows = name_series(table[table["row_kind"] == "scaling"])
    if rows.empty:
        raise InputError("The observations hold no scaling row; `kerneljudge scale` makes them.")
    series = describe(rows)
    chosen = selection.of(one for one in series.values() if one.setup != REFERENCE_SETUP)
    own = rows[rows["series"].isin([one.name for one in chosen])]
    if reference:
        theirs, same = rows[rows["setup"] == REFERENCE_SETUP], ["kernel", "scaling_mode"]
        own = pd.concat([own, theirs.merge(own[same].drop_duplicates())]) if chosen else theirs
    sites_by_kernel(own)  # refuses a mix
    own = own.reset_index(drop=True)
    slots = own.assign(
        setup=own["series"],
        mode=own["scaling_mode"],
        ranks=own["scaling_ranks"].astype(int),
        single_rank_ms=own["scaling_single_rank_ns"] / 1e6,
        ranked_ms=own["scaling_ranked_ns"] / 1e6,
        reason=np.where(own["scaling_ranked_ns"].isna(), "no ranked time", "no single-rank time"),
    )
    timed = slots.dropna(subset=_TIMES)
    if timed.empty:
        raise InputError("No rank count of the selected setups was measured.")
    timed = timed.assign(efficiency=list(map(_efficiency, timed.to_dict("records"))))
    medians = log_medians(timed, _POINT, ["efficiency", *_TIMES])
    medians["efficiency"] = medians["efficiency"].map(Estimate)
    medians["n"] = timed.groupby(_POINT).size()
    reasons = slots.groupby(_POINT)["reason"].first()
    kernels = slots[["setup", "mode", "kernel"]].drop_duplicates()
    counts = slots[["setup", "mode", "ranks"]].drop_duplicates()
    points = kernels.merge(counts).sort_values(_POINT).join(medians, _POINT).join(reasons, _POINT)
    return series, points.fillna({"n": 0, "reason": "no row"}).astype({"n": int})


def mean_points(points: pd.DataFrame) -> pd.DataFrame:
    """Each setup's geomeans over the `n` of its `kernels` that were measured at a rank count."""
    rows = []
    for (setup, mode, ranks), group in points.groupby(["setup", "mode", "ranks"]):
        measured = group[group["n"] > 0]
        row = {"setup": setup, "mode": mode, "ranks": ranks, "n": len(measured)}
        if len(measured):
            row["efficiency"] = geomean(one.value for one in measured["efficiency"])
            row |= {name: geometric_mean(measured[name]) for name in _TIMES}
        rows.append(row | {"kernels": len(group)})
    return pd.DataFrame(rows)


def _efficiency(row: Any) -> float:
    ratio, recorded = row["scaling_work_ratio"], row["scaling_efficiency"]
    times = row["scaling_single_rank_ns"], row["scaling_ranked_ns"]
    value = efficiency(*times, row["ranks"], row["mode"], None if math.isnan(ratio) else ratio)
    if abs(recorded - value) > ROUNDING:
        raise InputError(
            f"{place(row)}: the recorded efficiency {recorded:g} disagrees with its times, "
            f"which give {value:.4g} ({row['mode']} scaling)."
        )
    return value
