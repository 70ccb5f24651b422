"""The leaderboard and fast_p as tables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from kerneljudge.report.tables import Table
from kerneljudge.report.units import percent, speedup, tokens_text, with_interval
from kerneljudge.stats.estimate import Estimate
from kerneljudge.study.cells import Series
from kerneljudge.study.names import folder_of
from kerneljudge.study.scope import Scope
from kerneljudge.study.standings import THRESHOLDS, Standing, standings

_MOST_LEVELS = 8  # more folders than this are no levels

Labels = Mapping[Series, str]


def leaderboard_table(scope: Scope, ranked: Sequence[Standing], labels: Labels, p: float) -> Table:
    """Tabulate the standings, less the columns that have nothing to say."""
    columns = {"setup": [labels[one.series] for one in ranked]}
    if any(one.graded + one.untested < one.kernels for one in ranked):
        columns["results"] = [str(one.graded + one.untested) for one in ranked]
    if any(one.untested for one in ranked):
        columns["untested"] = [str(one.untested) for one in ranked]
    if several := any(one.slots > 1 for one in ranked):
        columns["slots"] = [str(one.slots) for one in ranked]
    columns["solved"] = [str(one.solved) for one in ranked]
    columns["solve rate [95%]"] = [_share(one.solve_rate) for one in ranked]
    if any(one.timed for one in ranked):
        columns[f"fast_{p:g} [95%]"] = [_share(one.fast(p)) for one in ranked]
        columns["speedup [95%]"] = [speedup(one.speedup) for one in ranked]
    if any(one.cost for one in ranked):
        columns["tokens [95%]"] = [with_interval(one.cost, tokens_text) for one in ranked]
        if any(one.priced < one.graded for one in ranked):
            columns["priced"] = [str(one.priced) for one in ranked]
    notes = [
        f"Rates are over all {len(scope.kernels)} kernels; one without a result is unsolved. "
        f"Speedup is the geomean over solved kernels{over_baseline(scope)}."
    ]
    if several:
        notes.append(
            "Rates are those of one slot. A kernel is solved if any slot passed, and its speedup "
            "is the median of those."
        )
    return Table(list(columns), list(zip(*columns.values(), strict=True)), notes=notes)


def fast_p_table(ranked: Sequence[Standing], labels: Labels) -> Table:
    return Table.of({"setup": labels[one.series], **_fast_cells(one)} for one in ranked)


def level_tables(scope: Scope, labels: Labels) -> list[Table]:
    """A table for each folder of kernels, of the setups with a result in it."""
    levels: dict[str, list[str]] = {}
    for kernel in scope.kernels:
        levels.setdefault(folder_of(kernel), []).append(kernel)
    if not 1 < len(levels) <= _MOST_LEVELS:
        return []
    tables = []
    for level, kernels in levels.items():
        rows = (
            {
                "setup": labels[one.series],
                "results": str(one.graded),
                "solved": str(one.solved),
                "speedup [95%]": speedup(one.speedup),
                **_fast_cells(one),
            }
            for one in standings(replace(scope, kernels=kernels))
            if one.graded
        )
        tables.append(Table.of(rows, f"{level or 'In no folder'}: {len(kernels)} kernels"))
    return [table for table in tables if table.rows]


def over_baseline(scope: Scope) -> str:
    """Words to end a sentence about speedups."""
    words = f", against {scope.baseline}" if scope.baseline else ""
    machines = scope.baseline_machines
    return f"{words} on another machine ({', '.join(machines)})" if machines else words


def _fast_cells(one: Standing) -> dict[str, str]:
    shares = {f"fast_{p:g}": one.fast(p) for p in THRESHOLDS}
    return {name: percent(share.value if share else None) for name, share in shares.items()}


def _share(estimate: Estimate | None) -> str:
    return with_interval(estimate, lambda share: f"{100 * share:.1f}", "%")
