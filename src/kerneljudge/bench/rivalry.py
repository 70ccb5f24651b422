"""A benchmark and its rival, timed in pairs of processes that take turns.

The rival is the same benchmark in other code, for --against, or another benchmark, for --versus.
Each pair of processes gives one ratio, and the interval comes from how those differ.
"""

import statistics
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace

from kerneljudge.bench.baselines import no_ratio, result_change
from kerneljudge.bench.launch import Report, run_rivals
from kerneljudge.bench.measurement import Measurement
from kerneljudge.bench.protocol import Cell
from kerneljudge.stats.change import NOISE_THRESHOLD, at_threshold, paired_change
from kerneljudge.stats.processes import across_processes
from kerneljudge.store.bench_records import TIMES, Before, Quantity, Result
from kerneljudge.timing.ratio import log_ratios, process_speedup
from kerneljudge.timing.scope import scope_warnings

# With an interval this narrow each way, a change of 5% shows more than nine times in ten.
_NARROW = 0.015
_BEYOND_DOUBT = 0.9999  # so sure that stopping at it adds no false alarms to speak of


def is_unclear(logs: list[float], threshold: float) -> bool:
    """Whether more pairs of processes could well change the verdict."""
    if len(logs) < 2:
        return False  # one side cannot be timed
    centre = across_processes(logs)  # the part of the error that more pairs would reduce
    beyond = abs(centre.value) - centre.reach(_BEYOND_DOUBT) > threshold
    within = abs(centre.value) + centre.reach() < threshold
    return not (beyond or within or centre.reach() <= _NARROW)


@dataclass
class Rivalry(ABC):
    """Runs two measurements in turns."""

    ours: Measurement
    theirs: Measurement
    partners: dict[Cell, Cell]  # the rival's cell, for each of ours that has one
    label: str  # names the rival
    threshold: float | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.ours.name

    @property
    def passes(self) -> int:
        return self.ours.passes

    def needs_pass(self) -> bool:
        return self.ours.needs_pass(self._is_unclear)

    def run_pass(self) -> None:
        start, sides = time.monotonic(), (self.ours, self.theirs)
        self.theirs.keep_up_with(self.ours)
        launches = [
            launch
            for side in sides
            if (job := side.timing_job()) and (launch := side.workers.launch(job))
        ]
        reports: list[Report | None] = [None, None]
        if len(launches) == 2:
            # No cell's index is negative, so a cell without a partner meets none.
            ours = {c: self.partners.get(c, (-1, *c)) for c in self.ours.selected.cells}
            theirs = {cell: cell for cell in self.theirs.selected.cells}
            reports = [*run_rivals(launches, [ours, theirs])]
        for side, report in zip(sides, reports, strict=True):
            side.run_pass(report, since=start)

    def finish(self) -> list[Result]:
        self._audit()
        cells = self.ours.selected.cells * len(self.ours.quantities)
        results = []
        for cell, result in zip(cells, self.ours.finish(), strict=True):
            if cell in self.partners:
                result = self._compared(cell, result)
            results.append(result)
        self.warnings = list(dict.fromkeys(self.ours.warnings + self.warnings))
        return results

    def _audit(self) -> None:  # noqa: B027 - the same benchmark on both sides needs none
        pass

    @abstractmethod
    def _compared(self, cell: Cell, result: Result) -> Result: ...

    def _is_unclear(self) -> bool:
        """Whether any cell is. Further pairs then leave the others out."""
        threshold = NOISE_THRESHOLD if self.threshold is None else self.threshold
        unclear = {
            partner
            for cell, partner in self.partners.items()
            for quantity in self._shared_times()
            if is_unclear(self._logs(cell, quantity), threshold)
        }
        # Cells along --versus must share their rounds.
        if unclear and self.ours.selected.axis is None:
            cells = self.ours.selected.cells
            self.ours.settled = {c for c in cells if self.partners.get(c) not in unclear}
            self.theirs.settled = set(self.theirs.selected.cells) - unclear
        return bool(unclear)

    def _shared_times(self) -> list[Quantity]:
        return [q for q in self.ours.quantities if q in TIMES and q in self.theirs.quantities]

    def _logs(self, cell: Cell, quantity: Quantity) -> list[float]:
        """The log of our time over the rival's, for each pair of processes."""
        logs = []
        pairs = zip(self.ours.timings(cell), self.theirs.timings(self.partners[cell]), strict=False)
        for pair in pairs:
            if all(outcome.paired for outcome in pair):
                ours, theirs = pair[0].series[quantity].beside(pair[1].series[quantity])
                if ours:
                    logs.append(statistics.median(log_ratios(ours, theirs)))
        return logs

    def _is_comparable(self, cell: Cell, result: Result, theirs: Result) -> bool:
        """Where the rival is the obstacle, a warning says so."""
        if result.status != "ok":
            return False
        if theirs.status != "ok":
            cause = f": {theirs.reason}" if theirs.reason else ""
            self.warnings.append(
                f"{result.title} is not compared, since its status is '{theirs.status}' for "
                f"{self.label}{cause}."
            )
            return False
        if result.quantity in TIMES and len(self._logs(cell, result.quantity)) < 2:
            self.warnings.append(
                f"{result.title} is not compared with {self.label}: fewer than two pairs of "
                "processes took turns to the end."
            )
            return False
        return True


class Against(Rivalry):
    def _compared(self, cell: Cell, result: Result) -> Result:
        theirs = self.theirs.result(self.partners[cell], result.quantity)
        if theirs.value is not None:
            samples = [series.samples for series in theirs.series]
            before = Before(theirs.value, theirs.low, theirs.high, samples, theirs.project)
            result = replace(result, baseline=self.label, before=before)
        if not self._is_comparable(cell, result, theirs):
            return result
        found = (
            paired_change(self._logs(cell, result.quantity))
            if result.quantity in TIMES
            else result_change(theirs, result)
        )
        if found is None:
            self.warnings.append(f"Since {self.label}, {no_ratio(theirs, result)}.")
            return result
        return replace(result, change=at_threshold(found, self.threshold))


class Versus(Rivalry):
    def _audit(self) -> None:
        ours = self.ours.scopes(list(self.partners))
        theirs = self.theirs.scopes(self.theirs.selected.cells)
        our_title, their_title = (s.selected.benchmark.title for s in (self.ours, self.theirs))
        for cell, partner in self.partners.items():
            if cell in ours and partner in theirs:
                sides = {our_title(cell): ours[cell], their_title(partner): theirs[partner]}
                self.warnings += scope_warnings(sides)

    def _compared(self, cell: Cell, result: Result) -> Result:
        if result.quantity not in self._shared_times():
            return result
        result = replace(result, versus=self.label)
        theirs = self.theirs.result(self.partners[cell], result.quantity)
        if not self._is_comparable(cell, result, theirs):
            return result
        logs = [-log for log in self._logs(cell, result.quantity)]
        return replace(result, speedup=process_speedup(logs))
