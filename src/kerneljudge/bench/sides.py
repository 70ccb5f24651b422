"""One side of a measurement: what its processes found, and the results that this comes to."""

from collections.abc import Sequence
from dataclasses import replace

from kerneljudge.bench.protocol import Cell, Outcome
from kerneljudge.bench.selection import Selected
from kerneljudge.bench.worker.cells import peak_memory, returned_value
from kerneljudge.bench.worker.profiling import audit_cell, profile_cell
from kerneljudge.bench.workers import Pass, Workers
from kerneljudge.stats.outliers import count_outliers
from kerneljudge.stats.processes import typical
from kerneljudge.store.bench_records import TIMES, Quantity, Result
from kerneljudge.timing.scope import Scope

_OWN_QUANTITY: dict[str, Quantity] = {
    "timeraw": "wall_time",
    "mem": "object_size",
    "peakmem": "peak_memory",
    "track": "tracked",
}
_NOTABLE_WAIT = 0.2

Outcomes = dict[Cell, list[Outcome]]
"""For each cell, what each process made of it. A failure is the last."""


def sound(outcomes: Outcomes) -> list[Cell]:
    """The cells that have not failed."""
    return [cell for cell, seen in outcomes.items() if not seen or seen[-1].status == "ok"]


class Side:
    """A benchmark's cells in one environment. Beside times, it has at most one quantity."""

    def __init__(self, selected: Selected, workers: Workers, measure: list[Quantity]) -> None:
        self.benchmark, self._workers = selected.benchmark, workers
        own = _OWN_QUANTITY.get(self.benchmark.kind)
        self.quantities = [own] if own else measure
        self.times = [quantity for quantity in self.quantities if quantity in TIMES]
        self._untimed = [quantity for quantity in self.quantities if quantity not in TIMES]
        self.timings: Outcomes = {cell: [] for cell in selected.cells if self.times}
        self.amounts: Outcomes = {cell: [] for cell in selected.cells if self._untimed}
        self._audits: dict[Cell, Outcome] = {}

    def timing_pass(self, cells: Sequence[Cell]) -> Pass:
        """One more process for those of the cells that have not failed."""
        return self._pass(sorted({*cells} & {*sound(self.timings)}), self.times)

    def measure_amounts(self) -> None:
        """Take each cell's size, peak or tracked value once more."""
        for cell, timings in self.timings.items():
            if self.amounts and timings[0].status != "ok":  # it would only fail again
                self.amounts[cell] = timings[:1]
        cells = sound(self.amounts)
        if self._untimed == ["peak_memory"]:  # it belongs to a process, so each cell needs its own
            groups, step = [[cell] for cell in cells], peak_memory
        else:
            groups, step = [cells], returned_value
        for group in groups:
            for cell, outcome in self._pass(group, self._untimed).each_once(step).items():
                self.amounts[cell].append(outcome)

    def audit(self, cells: Sequence[Cell], *, profile: bool) -> dict[Cell, Scope]:
        """Find the scopes of those cells that were timed, in a process that times nothing."""
        if self.benchmark.kind == "time":
            timed = self.timing_pass(cells)
            self._audits = timed.each_once(profile_cell if profile else audit_cell, observed=False)
        return {cell: seen.scope for cell, seen in self._audits.items() if seen.scope}

    def warnings(self) -> list[str]:
        title = self.benchmark.title
        warnings = [
            f"{title(cell)} could not be profiled: {seen.reason}."
            for cell, seen in self._audits.items()
            if seen.scope is None
        ]
        last = {cell: self.timings[cell][-1] for cell in sound(self.timings)}
        worst = max(last, key=lambda cell: last[cell].wait_share, default=None)
        if worst is not None and last[worst].wait_share >= _NOTABLE_WAIT:
            warnings.append(
                f"{last[worst].wait_share:.0%} of the time of {title(worst)} is the fixed cost of "
                f"synchronising {' and '.join(last[worst].synchronized)}. "
                "--setup-per sample and a longer --sample-time spread it over many calls."
            )
        return warnings

    def result(self, cell: Cell, quantity: Quantity) -> Result:
        benchmark = self.benchmark
        outcomes = self.timings[cell] if quantity in TIMES else self.amounts[cell]
        last = outcomes[-1]
        result = Result(
            benchmark.name,
            benchmark.params(cell),
            benchmark.labels(cell),
            quantity,
            last.status,
            unit="bytes" if quantity == "peak_memory" else benchmark.unit,
            reason=last.reason,
            traceback=last.traceback,
            pretty_name=benchmark.pretty_name,
            source=benchmark.source,
            strategy=last.strategy,
            synchronized=last.synchronized,
            project=self._workers.project,
        )
        if last.status != "ok":
            return result
        series = [replace(each.series[quantity], process=at) for at, each in enumerate(outcomes)]
        estimate = typical([each.samples for each in series])
        audit = self._audits.get(cell) if quantity == self.quantities[0] else None
        return replace(
            result,
            value=estimate.value,
            low=estimate.low,
            high=estimate.high,
            series=series,
            outliers=count_outliers([sample for each in series for sample in each.samples]),
            scope=audit.scope if audit else None,
            profile=audit.profile if audit else None,
        )

    def _pass(self, cells: list[Cell], quantities: list[Quantity]) -> Pass:
        return Pass(self._workers, self.benchmark, cells, quantities)
