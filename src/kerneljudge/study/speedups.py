"""The numbers behind `plot kernel-speedups`: every series on every kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from kerneljudge.errors import InputError, some
from kerneljudge.store.observations import Status
from kerneljudge.study.baselines import column_baseline, filled, rebased, recorded_baseline
from kerneljudge.study.cautions import cautions, implausible
from kerneljudge.study.cells import GRADED, Series, Study, check_same_site, over
from kerneljudge.study.selection import matching_kernels
from kerneljudge.study.tally import Tally


@dataclass(frozen=True)
class Request:
    series: Sequence[Series]
    tag: Path | None = None
    baseline: Series | None = None  # otherwise the one recorded with the answers
    fallback: Series | None = None
    include_incomplete: bool = False
    kernels: str | None = None  # a regular expression for the whole name


@dataclass(frozen=True)
class Row(Tally):
    """One series. In its cells, `fallback` is true where the fallback is the baseline."""

    @property
    def tokens(self) -> float | None:
        return float(self.cells["tokens"].median()) if self.priced else None


@dataclass(frozen=True)
class Speedups:
    kernels: list[str]
    rows: list[Row]
    baseline: str
    baseline_machines: list[str]  # if not the series' own
    no_result: bool  # a finished run lacks some kernel, or could not test it
    notes: list[str]


def kernel_speedups(study: Study, request: Request) -> Speedups:
    kernels = study.kernels(
        request.tag, [s for s in request.series if not s.canon] or request.series
    )
    kernels = matching_kernels(kernels, request.kernels)
    series, notes = _complete(study, request, kernels)
    name = request.baseline.name if request.baseline else study.baseline(series)
    if any(one.name == name for one in series):
        series = [one for one in series if one.name != name]
        notes.append(f"{name} is the baseline, so it has no row.")
        if not series:
            raise InputError(f"{name} is the baseline, and nothing else is selected.")
    setups = [one for one in series if not one.canon]
    study.check_slots(setups)
    if request.baseline:
        times = column_baseline(study, request.baseline, series, kernels)
    else:
        times = recorded_baseline(study, setups, kernels)
        for column in (one for one in series if one.canon):
            for setup in setups:
                check_same_site((setup.name, column.name), study.cells(setup), study.cells(column))
    spare = column_baseline(study, request.fallback, series, kernels) if request.fallback else None
    rows = []
    for one in series:
        cells = over(study.cells(one), kernels)
        cells = rebased(cells, times) if request.baseline else filled(cells, times)
        rows.append(_row(one, cells, spare))
    if not any(row.timed for row in rows) and any(row.solved for row in rows):
        cause = "No solved kernel has both a time and a baseline time."
        raise InputError("\n".join([f"{cause} Name a column with --baseline.", *notes]))
    notes += [note for row in rows for note in _untimed(row)]
    if request.baseline:
        drawn = pd.concat([row.cells.assign(series=row.series.name) for row in rows])
        drawn = drawn.reset_index(names="kernel")
        notes += implausible(drawn["speedup"], drawn["series"] + " on " + drawn["kernel"])
    else:
        notes += cautions(study, series, kernels)
    return Speedups(
        kernels=kernels,
        rows=rows,
        baseline=name,
        baseline_machines=[] if request.baseline else study.baseline_machines(series),
        no_result=any(study.missing_kernels(one) & set(kernels) for one in series)
        or any((row.cells["status"] == Status.UNTESTED).any() for row in rows),
        notes=notes,
    )


def _complete(study: Study, request: Request, kernels: list[str]) -> tuple[list[Series], list[str]]:
    """Drop the setups with gaps, whose geomeans would be over other kernels, and say so."""
    kept, notes = [], []
    for one in request.series:
        status = over(study.cells(one), kernels)["status"]
        # A finished run that says it has no result for a kernel is complete all the same.
        settled = status.isin([*GRADED, Status.UNTESTED]) | status.index.isin(
            study.missing_kernels(one)
        )
        gaps = status.index[~settled].tolist()
        lacks = f"lacks {len(gaps)} of {len(kernels)} kernels ({some(gaps, 3)})"
        if gaps and not one.canon and not request.include_incomplete:
            notes.append(f"Dropped {one.name}: it {lacks}. --include-incomplete draws it.")
            continue
        kept.append(one)
        if gaps and one.canon:
            notes.append(f"{one.name} {lacks}.")
    if notes and all(one.canon for one in kept) and not all(o.canon for o in request.series):
        raise InputError("\n".join(["No setup has every kernel; --tag-file narrows them.", *notes]))
    return kept, notes


def _row(series: Series, cells: pd.DataFrame, spare: "pd.Series[float] | None") -> Row:
    without = cells["baseline_ms"].isna()
    cells = cells if spare is None else filled(cells, spare)
    return Row(series, cells.assign(fallback=without & cells["speedup"].notna()))


def _untimed(row: Row) -> list[str]:
    cells = row.cells
    blank = cells.index[(cells["status"] == Status.SOLVED) & cells["speedup"].isna()].tolist()
    if not blank:
        return []
    return [
        f"{row.series.name} has no mark on {some(blank)}: solved, but without a time or a baseline "
        "time. --baseline-fallback fills the latter."
    ]
