"""The numerator of a speedup, for series that were not timed against it themselves."""

from collections.abc import Sequence

import pandas as pd

from kerneljudge.study.cells import Series, Study, check_same_site, over
from kerneljudge.study.ratios import log_medians


def recorded_baseline(
    study: Study, setups: Sequence[Series], kernels: Sequence[str]
) -> "pd.Series[float]":
    """By kernel, the median of the baseline times in the setups' answers.

    Where no answer holds one, a canon column of the baseline's name stands in.
    """
    times = pd.DataFrame({one.name: study.cells(one)["baseline_ms"] for one in setups})
    stacked = times.astype(float).melt(ignore_index=False)[["value"]]
    median = log_medians(stacked, stacked.index.to_series())["value"].reindex(list(kernels))
    column = study.series.get(study.baseline(setups))
    if column is None or not column.canon or study.baseline_machines(setups):
        return median
    return median.fillna(column_baseline(study, column, setups, kernels))


def column_baseline(
    study: Study, column: Series, against: Sequence[Series], kernels: Sequence[str]
) -> "pd.Series[float]":
    """By kernel, a series' own times, which must come from the machine of those `against` it."""
    cells = over(study.cells(column), kernels)
    for one in against:
        check_same_site((column.name, one.name), cells, study.cells(one))
    return cells["candidate_ms"]


def rebased(cells: pd.DataFrame, baseline: "pd.Series[float]") -> pd.DataFrame:
    return cells.assign(baseline_ms=baseline, speedup=baseline / cells["candidate_ms"])


def filled(cells: pd.DataFrame, baseline: "pd.Series[float]") -> pd.DataFrame:
    """Give a baseline to the cells that have none of their own."""
    return cells.fillna(rebased(cells, baseline)[["baseline_ms", "speedup"]])
