"""The numbers behind `plot kernel-speedups`: every series on every kernel."""

from collections.abc import Sequence
from itertools import product

from kerneljudge.errors import InputError, some
from kerneljudge.store.observations import Status
from kerneljudge.study.cautions import cautions
from kerneljudge.study.cells import GRADED, Series, Study, check_same_site, filled
from kerneljudge.study.scope import Scope
from kerneljudge.study.tally import Tally


def kernel_speedups(
    study: Study,
    series: Sequence[Series],
    kernels: list[str],
    baseline: Series | None = None,
    fallback: Series | None = None,
    include_incomplete: bool = False,
) -> tuple[Scope, list[Tally], list[str]]:
    """Return what is drawn, a row for each series, and notes on what is not.

    Without a `baseline`, it is the one recorded with the answers. In a row's cells, `fallback`
    is true where that series stands in for it.
    """
    series, notes = _complete(study, series, kernels, include_incomplete)
    name = baseline.name if baseline else study.baseline(series)
    if any(one.name == name for one in series):
        series = [one for one in series if one.name != name]
        notes.append(f"{name} is the baseline, so it has no row.")
        if not series:
            raise InputError(f"{name} is the baseline, and nothing else is selected.")
    setups = [one for one in series if not one.canon]
    study.check_slots(setups)
    if baseline:
        times = study.times_of(baseline, series, kernels)
        study = study.with_baseline(name, study.episodes["kernel"].map(times))
    else:
        times = study.baseline_times(setups, kernels)
        for setup, column in product(setups, (one for one in series if one.canon)):
            check_same_site({one.name: study.cells(one) for one in (setup, column)})
    spare = study.times_of(fallback, series, kernels) if fallback else None
    rows = []
    for one in series:
        own = filled(study.cells(one, kernels), times)
        cells = own if spare is None else filled(own, spare)
        stands_in = own["baseline_ms"].isna() & cells["speedup"].notna()
        rows.append(Tally(one, cells.assign(fallback=stands_in)))
    if not any(row.timed for row in rows) and any(row.solved for row in rows):
        cause = "No solved kernel has both a time and a baseline time."
        raise InputError("\n".join([f"{cause} Name a column with --baseline.", *notes]))
    for row in rows:
        untimed = (row.cells["status"] == Status.SOLVED) & row.cells["speedup"].isna()
        if blank := row.cells.index[untimed].tolist():
            notes.append(
                f"{row.series.name} has no mark on {some(blank)}: solved, but without a time or a "
                "baseline time. --baseline-fallback fills the latter."
            )
    return Scope(study, series, kernels, name), rows, notes + cautions(study, series, kernels)


def _complete(
    study: Study, series: Sequence[Series], kernels: list[str], include_incomplete: bool
) -> tuple[list[Series], list[str]]:
    """Drop the setups with gaps, whose geomeans would be over other kernels, and say so."""
    kept, notes = [], []
    for one in series:
        status = study.cells(one, kernels)["status"]
        unsettled = status.index[~status.isin([*GRADED, Status.UNTESTED])]
        # A finished run that says it has no result for a kernel is complete all the same.
        gaps = unsettled.difference(list(study.missing_kernels(one)), sort=False).tolist()
        lacks = f"lacks {len(gaps)} of {len(kernels)} kernels ({some(gaps, 3)})"
        if gaps and not one.canon and not include_incomplete:
            notes.append(f"Dropped {one.name}: it {lacks}. --include-incomplete draws it.")
            continue
        kept.append(one)
        if gaps and one.canon:
            notes.append(f"{one.name} {lacks}.")
    if len(kept) < len(series) and all(one.canon for one in kept):
        raise InputError("\n".join(["No setup has every kernel; --tag-file narrows them.", *notes]))
    return kept, notes
