"""One benchmark's jobs, and the results that their outcomes come to."""

import statistics
import time
from collections.abc import Callable
from dataclasses import replace

from kerneljudge.bench.baselines import Baseline
from kerneljudge.bench.launch import Report
from kerneljudge.bench.options import Settings
from kerneljudge.bench.protocol import Action, Cell, Job, Outcome, row_of
from kerneljudge.bench.selection import Selected
from kerneljudge.bench.workers import Workers
from kerneljudge.stats.estimate import MIN_VALUES
from kerneljudge.stats.outliers import count_outliers
from kerneljudge.stats.processes import typical
from kerneljudge.store.bench_records import TIMES, Quantity, Result, is_number
from kerneljudge.timing.ratio import log_ratios, paired_speedup, process_speedup
from kerneljudge.timing.scope import Scope, scope_warnings

_OWN_QUANTITY: dict[str, Quantity] = {
    "timeraw": "wall_time",
    "mem": "object_size",
    "peakmem": "peak_memory",
    "track": "tracked",
}
_ACTIONS: dict[Quantity, Action] = {
    "wall_time": "time",
    "cpu_time": "time",
    "peak_memory": "peak",
    "object_size": "value",
    "tracked": "value",
}
_NOTABLE_WAIT = 0.2
# Enough processes to tell how much they differ. Sizes and counts barely do.
_BASELINE_TIMED, _BASELINE_UNTIMED = 8, 3
# A quick benchmark gets more: to save a baseline, which many runs lean on, and while a change is
# unclear. They come a few at a time, since every look at the data is a chance to stop by luck.
_TO_SAVE, _TO_COMPARE, _AT_A_TIME, _QUICK_SECONDS = 16, 24, 4, 30.0
# Starting a pair of processes costs more than sampling in it, so no more than this many pairs
# share one `max_time`.
_SHARING_PAIRS = 3
_PAIRED_CELL_SECONDS = 5.0  # so that a benchmark of many cells gets as sure a verdict on each


class Measurement:
    """A benchmark measured by itself, and compared with a saved baseline if there is one."""

    def __init__(
        self,
        selected: Selected,
        settings: Settings,
        workers: Workers,
        baseline: Baseline | None = None,
        *,
        has_rival: bool = False,
    ) -> None:
        self.selected, self.workers = selected, workers
        self._settings, self._baseline, self._has_rival = settings, baseline, has_rival
        self._benchmark, self.name = selected.benchmark, selected.benchmark.name
        own = _OWN_QUANTITY.get(self._benchmark.kind)
        self.quantities = [own] if own else settings.measure
        self._outcomes: dict[Action, dict[Cell, list[Outcome]]] = {
            _ACTIONS[quantity]: {cell: [] for cell in selected.cells}
            for quantity in self.quantities
        }
        self._profiled: dict[Cell, Outcome] = {}
        self._due = {action: self._processes(action)[0] for action in self._outcomes}
        self._seconds = 0.0
        self.settled: set[Cell] = set()  # a comparison needs no more timings of these
        self.passes = 0
        self.warnings: list[str] = []

    def needs_pass(self, is_unclear: Callable[[], bool] | None = None) -> bool:
        """`is_unclear` says whether a comparison with a rival wants more processes."""
        if self.passes == self._due.get("time") and self._needs_more_timing(is_unclear):
            self._due["time"] += _AT_A_TIME
        return any(self.passes < due and self._sound(action) for action, due in self._due.items())

    def timing_job(self) -> Job | None:
        """This pass's timing, if it has one."""
        due = self.passes < self._due.get("time", 0)
        return self._job("time", self._wanted("time")) if due else None

    def run_pass(self, timed: Report | None = None, since: float | None = None) -> None:
        """Measure every cell that is still sound in one more fresh process.

        `timed` is the report of a worker that took `timing_job` at the time `since`.
        """
        index, start = self.passes, since or time.monotonic()
        for action, outcomes in self._outcomes.items():
            if index >= self._due[action]:
                continue
            cells = self._wanted(action)
            if action == "peak" and index == 0 and "time" in self._outcomes:
                cells = self._sound("time")  # the others would only fail again
                for cell in outcomes.keys() - cells:
                    outcomes[cell].append(self._outcomes["time"][cell][-1])
            # A peak belongs to the process, so each cell needs its own.
            groups = [[cell] for cell in cells] if action == "peak" else [cells]
            for group in groups:
                begun = timed if action == "time" else None
                for cell, outcome in self.workers.run(self._job(action, group), begun).items():
                    outcomes[cell].append(outcome)
        self.passes += 1
        self._seconds += time.monotonic() - start

    def keep_up_with(self, other: "Measurement") -> None:
        """Take as many timing processes as `other` does."""
        if "time" in self._due and "time" in other._due:
            self._due["time"] = other._due["time"]

    def timings(self, cell: Cell) -> list[Outcome]:
        """What each process made of the cell."""
        return self._outcomes["time"][cell]

    def scopes(self, cells: list[Cell]) -> dict[Cell, Scope]:
        """The scope audit of those of the cells that were timed, from a process of its own."""
        if self._benchmark.kind != "time" or "time" not in self._outcomes:
            return {}
        sound = set(self._sound("time"))
        new = [cell for cell in cells if cell in sound and cell not in self._profiled]
        action: Action = "profile" if self._settings.profile else "audit"
        for cell, outcome in self.workers.run(self._job(action, new)).items():
            self._profiled[cell] = outcome
            if outcome.scope is None:
                title = self._benchmark.title(cell)
                self.warnings.append(f"{title} could not be profiled: {outcome.reason}.")
        return {cell: seen.scope for cell, seen in self._profiled.items() if seen.scope}

    def finish(self) -> list[Result]:
        """Run the profiled passes, and return a result for each quantity and cell."""
        if self._benchmark.kind == "time" and "time" in self._outcomes:
            self._audit()
            self._check_waits()
        results = []
        for quantity in self.quantities:
            cells = {cell: self.result(cell, quantity) for cell in self.selected.cells}
            results += [self._with_speedup(cell, cells) for cell in cells]
        self.warnings = list(dict.fromkeys(self.warnings))
        return list(map(self._baseline.compare, results)) if self._baseline else results

    def _needs_more_timing(self, is_unclear: Callable[[], bool] | None) -> bool:
        if self._processes("time")[1] != "baseline":
            return False
        paired = max(2 * _QUICK_SECONDS, _PAIRED_CELL_SECONDS * len(self.selected.cells))
        if self._seconds > (paired if self._has_rival else _QUICK_SECONDS):
            return False
        if self._settings.save_baseline is not None and self.passes < _TO_SAVE:
            return True
        if self.passes >= _TO_COMPARE:
            return False
        return self._is_unclear_since_baseline() or bool(is_unclear and is_unclear())

    def _is_unclear_since_baseline(self) -> bool:
        times = [quantity for quantity in self.quantities if quantity in TIMES]
        results = (self.result(cell, each) for each in times for cell in self._sound("time"))
        return self._baseline is not None and any(map(self._baseline.is_unclear, results))

    def _processes(self, action: Action) -> tuple[int, str | None]:
        """How many processes the action gets at least, and what set that."""
        strategy = self._settings.layers.resolve(self._benchmark.attributes)
        count, origin = strategy.processes, strategy.origins.get("processes")
        if action != "time":  # as in asv, only timings have rounds
            count, origin = 1, None
        least = _BASELINE_TIMED if action == "time" else _BASELINE_UNTIMED
        compared = self._settings.uses_baseline or self._has_rival
        compared |= action == "time" and self.selected.axis is not None
        if compared and origin != "flag" and count < least:
            return least, "baseline"
        return count, origin

    def _sound(self, action: Action) -> list[Cell]:
        outcomes = self._outcomes[action]
        return [cell for cell, seen in outcomes.items() if not seen or seen[-1].status == "ok"]

    def _wanted(self, action: Action) -> list[Cell]:
        return [
            cell for cell in self._sound(action) if action != "time" or cell not in self.settled
        ]

    def _job(self, action: Action, cells: list[Cell]) -> Job:
        processes = self._processes(action)[0]
        paired = self._has_rival or self.selected.axis is not None
        return Job(
            action,
            benchmark=self._benchmark,
            cells=cells,
            layers=self._settings.layers,
            quantities=tuple(each for each in self.quantities if _ACTIONS[each] == action),
            axis=self.selected.axis,
            processes=min(processes, _SHARING_PAIRS) if paired else processes,
        )

    def _rivals(self) -> list[list[Cell]]:
        """The cells that a reader compares: along --versus, or across columns that are no scale."""
        axis, parameters = self.selected.axis, self._benchmark.parameters
        if axis is None and parameters and not all(map(is_number, parameters[-1].values)):
            axis = len(parameters) - 1
        rows: dict[Cell, list[Cell]] = {}
        if axis is not None:
            for cell in self._sound("time"):
                rows.setdefault(row_of(cell, axis), []).append(cell)
        return [row for row in rows.values() if len(row) > 1]

    def _audit(self) -> None:
        rows, title = self._rivals(), self._benchmark.title
        compared = [cell for row in rows for cell in row]
        scopes = self.scopes(self.selected.cells if self._settings.profile else compared)
        for row in rows:
            self.warnings += scope_warnings({title(c): scopes[c] for c in row if c in scopes})

    def _check_waits(self) -> None:
        last = [self._outcomes["time"][cell][-1] for cell in self._sound("time")]
        worst = max(last, key=lambda outcome: outcome.wait_share, default=None)
        if worst and worst.wait_share >= _NOTABLE_WAIT:
            self.warnings.append(
                f"{worst.wait_share:.0%} of the time of {self._benchmark.title(worst.cell)} is the "
                f"fixed cost of synchronising {' and '.join(worst.synchronized)}. "
                "--setup-per sample and a longer --sample-time spread it over many calls."
            )

    def result(self, cell: Cell, quantity: Quantity) -> Result:
        benchmark, action = self._benchmark, _ACTIONS[quantity]
        outcomes = self._outcomes[action][cell]
        last = outcomes[-1]
        strategy = last.strategy or self._settings.layers.resolve(benchmark.attributes)
        processes = len(outcomes) if last.status == "ok" else self._due[action]
        origin = self._processes(action)[1]
        origins = {key: value for key, value in strategy.origins.items() if key != "processes"}
        origins |= {"processes": origin} if origin else {}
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
            strategy=replace(strategy, processes=processes, origins=origins),
            synchronized=last.synchronized,
            project=self.workers.project,
        )
        if last.status != "ok":
            return result
        series = [replace(each.series[quantity], process=at) for at, each in enumerate(outcomes)]
        estimate = typical([each.samples for each in series])
        profiled = self._profiled.get(cell) if quantity == self.quantities[0] else None
        return replace(
            result,
            value=estimate.value,
            low=estimate.low,
            high=estimate.high,
            series=series,
            outliers=count_outliers([sample for each in series for sample in each.samples]),
            scope=profiled.scope if profiled else None,
            profile=profiled.profile if profiled else None,
        )

    def _with_speedup(self, cell: Cell, results: dict[Cell, Result]) -> Result:
        result, axis = results[cell], self.selected.axis
        if axis is None or result.quantity not in TIMES:
            return result
        parameter = self._benchmark.parameters[axis]
        versus = f"{parameter.name}={parameter.labels[self.selected.reference]}"
        result = replace(result, versus=versus)
        reference = results[self.selected.reference_of(cell)]
        if cell[axis] == self.selected.reference or {result.status, reference.status} != {"ok"}:
            return result
        pairs = [
            theirs.beside(ours)
            for theirs, ours in zip(reference.series, result.series, strict=False)
        ]
        logs = [statistics.median(log_ratios(*pair)) for pair in pairs if pair[0]]
        if len(logs) > 1:
            return replace(result, speedup=process_speedup(logs))
        if len(pairs[0][0]) >= MIN_VALUES:
            return replace(result, speedup=paired_speedup(*pairs[0]))
        self.warnings.append(
            f"{result.name} has too few paired samples for a ratio against {versus}. "
            "Pass --repeat 12."
        )
        return result
