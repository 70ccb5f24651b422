"""What `extract` says of the table that it wrote."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kerneljudge.study.cells import Study, log_medians
from kerneljudge.study.scope import own_kernels


@dataclass(frozen=True)
class Against:
    """A series' speedups over one baseline."""

    baseline: str
    kernels: int
    geomean: float


@dataclass(frozen=True)
class SeriesSummary:
    name: str
    canon: bool
    served: int  # kernels with a result
    solved: int
    owed: int
    untested: int
    geomean: float | None  # of the speedups of its solved kernels; None for a mix of baselines
    mixed_baselines: bool
    kernels: int  # in its scope
    by_baseline: list[Against]


def series_summaries(study: Study) -> list[SeriesSummary]:
    runs = study.episodes
    counted = ["solved", "owed", "untested"]
    flags = runs.assign(**{status: runs["status"] == status for status in counted})
    cells = flags.groupby(["series", "kernel"])[counted].any().assign(served=1)
    counts = cells.groupby("series").sum()
    scopes = own_kernels(study, list(study.series.values()))
    speedups = _against(runs[runs["speedup"].notna()])
    summaries = []
    for name, solved, owed, untested, served in counts.itertuples(name=None):
        against = speedups[name]
        summaries.append(
            SeriesSummary(
                name=name,
                canon=study.series[name].canon,
                served=served,
                solved=solved,
                owed=owed,
                untested=untested,
                geomean=against[0].geomean if len(against) == 1 else None,
                mixed_baselines=len(against) > 1,
                kernels=len(scopes[name]),
                by_baseline=against,
            )
        )
    return summaries


def _against(timed: pd.DataFrame) -> dict[str, list[Against]]:
    # A blank name is no second baseline, so it takes the series' only one.
    named = timed["baseline"].mask(timed["baseline"] == "").groupby(timed["series"])
    only = named.transform("first").where(named.transform("nunique") == 1)
    timed = timed.assign(baseline=only.fillna(timed["baseline"]))
    medians = log_medians(timed, ["series", "baseline", "kernel"], ["speedup"])["speedup"]
    logs = medians.apply(np.log).groupby(["series", "baseline"])
    found = defaultdict(list)
    for series, baseline, count, mean in logs.agg(["size", "mean"]).reset_index().to_numpy():
        found[series].append(Against(baseline, count, math.exp(mean)))
    return found


def missing_setups(table: pd.DataFrame, expected: tuple[str, ...]) -> list[str]:
    """The study's setups without a row; with no such list, the holes in each experiment's grid."""
    if expected:
        return sorted(set(expected) - set(table["setup"].unique()))
    fields = ["experiment", "model", "language", "packet"]
    setups = table.loc[(table["model"] != "") & (table["experiment"] != ""), fields]
    missing = []
    for experiment, grid in setups.drop_duplicates().groupby("experiment"):
        present = set(grid[fields[1:]].itertuples(index=False, name=None))
        missing += [
            "-".join(filter(None, (str(experiment), model, *variant)))
            for model in {row[0] for row in present}
            for variant in {row[1:] for row in present}
            if (model, *variant) not in present
        ]
    return sorted(missing)
