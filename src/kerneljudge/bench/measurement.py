"""One benchmark, measured in as many processes as its comparisons need, and compared.

A cell's partner is the cell that it takes turns with. For --versus NAME=VALUE that is one of its
own process. For --against and --versus BENCHMARK it is the rival's, in a process of its own. Each
pass gives one ratio of the two, and the interval comes from how those differ.
"""

import statistics
import time
from collections import defaultdict
from dataclasses import replace
from functools import partial

from kerneljudge.bench.baselines import Baseline, no_ratio, result_change
from kerneljudge.bench.planning import Plan
from kerneljudge.bench.protocol import Cell
from kerneljudge.bench.rounds import Row, time_rows
from kerneljudge.bench.selection import Selected
from kerneljudge.bench.sides import Side, sound
from kerneljudge.bench.workers import complete
from kerneljudge.stats.change import NOISE_THRESHOLD, Change, at_threshold, paired_change
from kerneljudge.stats.estimate import MIN_VALUES
from kerneljudge.stats.processes import across_processes
from kerneljudge.store.bench_records import TIMES, Before, Quantity, Result, is_number
from kerneljudge.timing.ratio import log_ratios, paired_speedup, process_speedup
from kerneljudge.timing.scope import scope_warnings

# Enough processes to tell how much they differ. Sizes and counts barely do.
_LEAST_TIMED, _LEAST_UNTIMED = 8, 3
# A quick benchmark gets more: to save a baseline, which many runs lean on, and while a change is
# unclear. They come a few at a time, since every look at the data is a chance to stop by luck.
_TO_SAVE, _TO_COMPARE, _AT_A_TIME, _QUICK_SECONDS = 16, 24, 4, 30.0
# Starting a pair of processes costs more than sampling in it, so no more than this many pairs
# share one `max_time`.
_SHARING_PAIRS = 3
_PAIRED_CELL_SECONDS = 5.0  # so that a benchmark of many cells gets as sure a verdict on each
# With an interval this narrow each way, a change of 5% shows more than nine times in ten.
_NARROW = 0.015
_BEYOND_DOUBT = 0.9999  # so sure that stopping at it adds no false alarms to speak of


class Measurement:
    def __init__(self, planned: Plan, selected: Selected, baseline: Baseline | None) -> None:
        self._settings = settings = planned.settings
        self._selected, self._baseline = selected, baseline
        self.name = selected.benchmark.name
        self._ours = Side(selected, planned.workers, settings.measure)
        self._sides = [self._ours]
        self._partners: dict[Cell, Cell] = {}  # among the rival's cells
        if rival := planned.rivals.get(self.name):
            measure = [each for each in settings.measure if each in TIMES or settings.against]
            cells = Selected(rival.benchmark, sorted({*rival.partners.values()}))
            self._theirs, self._label = Side(cells, rival.workers, measure), rival.label
            self._partners = rival.partners
            self._sides.append(self._theirs)
        self._is_paired = rival is not None or selected.axis is not None
        self._strategy = settings.layers.resolve(selected.benchmark.attributes)
        self._timed, self._untimed = self._strategy.processes, 1  # as asv gives only times rounds
        self._origin = self._strategy.origins.get("processes")
        if settings.uses_baseline or rival:
            self._untimed = _LEAST_UNTIMED
        too_few = self._timed < _LEAST_TIMED and self._origin != "flag"
        if too_few and (settings.uses_baseline or self._is_paired):
            self._timed, self._origin = _LEAST_TIMED, "baseline"
        self._sharing = min(self._timed, _SHARING_PAIRS) if self._is_paired else self._timed
        self._unsettled = selected.cells  # that further passes time
        self._seconds = 0.0
        self.passes = 0
        self.warnings: list[str] = []

    def run_pass(self) -> None:
        """Measure every cell that has not failed in one more fresh process."""
        start = time.monotonic()
        if self.passes < self._timed:
            self._time()
        if self.passes < self._untimed:
            for side in self._sides:
                side.measure_amounts()
        self.passes += 1
        self._seconds += time.monotonic() - start
        if self.passes == self._timed and self._wants_more():
            self._timed += _AT_A_TIME

    def needs_pass(self) -> bool:
        if self.passes < self._timed and sound(self._ours.timings):
            return True
        return self.passes < self._untimed and bool(sound(self._ours.amounts))

    def finish(self) -> list[Result]:
        """Audit the cells, and return a result for each quantity and cell."""
        self._audit()
        results = [
            self._compared(cell, quantity)
            for quantity in self._ours.quantities
            for cell in self._selected.cells
        ]
        self.warnings = list(dict.fromkeys(self.warnings + self._ours.warnings()))
        return results

    def _time(self) -> None:
        cells = self._unsettled
        ours = self._ours.timing_pass(cells)
        passes = [ours]
        rows: dict[tuple[str, Cell], Row] = defaultdict(list)
        partners = {cell: self._partners[cell] for cell in cells if cell in self._partners}
        if partners:
            passes.append(theirs := self._theirs.timing_pass(list(partners.values())))
        for cell in cells:
            if cell in partners and self._selected.axis is None:
                row = rows["theirs", partners[cell]]
            else:
                row = rows["ours", self._selected.reference_of(cell)]
            row.append((ours, cell))
            if cell in partners and (theirs, partners[cell]) not in row:
                row.append((theirs, partners[cell]))
        complete(passes, partial(time_rows, list(rows.values()), self._sharing))
        for side, done in zip(self._sides, passes, strict=False):
            for cell, outcome in done.outcomes.items():
                side.timings[cell].append(outcome)

    def _wants_more(self) -> bool:
        allowed = _QUICK_SECONDS
        if self._partners:
            allowed = max(2 * allowed, _PAIRED_CELL_SECONDS * len(self._selected.cells))
        if self._origin != "baseline" or self._seconds > allowed or self.passes >= _TO_COMPARE:
            return False
        if self._settings.save_baseline is not None and self.passes < _TO_SAVE:
            return True
        threshold = self._settings.threshold if self._settings.against else None
        unclear = set()
        for cell in sound(self._ours.timings):
            for quantity in self._ours.times:
                result = self._ours.result(cell, quantity)
                if self._baseline and self._baseline.is_unclear(result):
                    return True
                theirs = self._rivals_result(cell, quantity)
                if theirs and is_unclear(_log_ratios(result, theirs), threshold):
                    unclear.add(self._partners[cell])
        if self._selected.axis is None:  # or else the cells along it must share their rounds
            self._unsettled = [c for c in self._unsettled if self._partners.get(c) in unclear]
        return bool(unclear)

    def _audit(self) -> None:
        """Warn where cells that a reader compares do unlike work in their timed regions."""
        rows, title = self._compared_rows(), self._ours.benchmark.title
        partners = {} if self._settings.against else self._partners  # the same code needs none
        compared = [*partners, *(cell for row in rows for cell in row)]
        profile = self._settings.profile
        ours = self._ours.audit(self._selected.cells if profile else compared, profile=profile)
        for row in rows:
            self.warnings += scope_warnings({title(c): ours[c] for c in row if c in ours})
        theirs = self._theirs.audit(list(partners.values()), profile=False) if partners else {}
        for cell, partner in partners.items():
            if cell in ours and partner in theirs:
                their_title = self._theirs.benchmark.title(partner)
                sides = {title(cell): ours[cell], their_title: theirs[partner]}
                self.warnings += scope_warnings(sides)

    def _compared_rows(self) -> list[list[Cell]]:
        """The cells along --versus, or else across columns that are no scale."""
        axis, parameters = self._selected.axis, self._ours.benchmark.parameters
        if axis is None:
            if not parameters or all(map(is_number, parameters[-1].values)):
                return []
            axis = len(parameters) - 1
        rows = defaultdict(list)
        for cell in sound(self._ours.timings):
            rows[cell[:axis] + cell[axis + 1 :]].append(cell)
        return [row for row in rows.values() if len(row) > 1]

    def _compared(self, cell: Cell, quantity: Quantity) -> Result:
        result, selected = self._with_processes(self._ours.result(cell, quantity)), self._selected
        if selected.axis is not None and quantity in TIMES:
            parameter = selected.benchmark.parameters[selected.axis]
            versus = f"{parameter.name}={parameter.labels[selected.reference]}"
            result = replace(result, versus=versus)
            if (reference := selected.reference_of(cell)) != cell:
                result = self._with_speedup(result, self._ours.result(reference, quantity))
        if theirs := self._rivals_result(cell, quantity):
            if result.status == "ok" and theirs.status != "ok":
                cause = f": {theirs.reason}" if theirs.reason else ""
                self.warnings.append(
                    f"{result.title} is not compared, since its status is '{theirs.status}' for "
                    f"{self._label}{cause}."
                )
            if self._settings.against:
                return self._with_change(result, theirs)
            result = self._with_speedup(replace(result, versus=self._label), theirs)
        return self._baseline.compare(result) if self._baseline else result

    def _rivals_result(self, cell: Cell, quantity: Quantity) -> Result | None:
        if cell not in self._partners or quantity not in self._theirs.quantities:
            return None
        return self._theirs.result(self._partners[cell], quantity)

    def _with_processes(self, result: Result) -> Result:
        """Note in its strategy how many processes it got, and what set that."""
        due, origin = self._timed, self._origin
        if result.quantity not in TIMES:
            due, origin = self._untimed, "baseline" if self._untimed > 1 else None
        strategy = result.strategy or self._strategy
        origins = {key: value for key, value in strategy.origins.items() if key != "processes"}
        origins |= {"processes": origin} if origin else {}
        strategy = replace(strategy, processes=len(result.series) or due, origins=origins)
        return replace(result, strategy=strategy)

    def _with_speedup(self, result: Result, reference: Result) -> Result:
        logs = _log_ratios(reference, result)
        if len(logs) > 1:
            return replace(result, speedup=process_speedup(logs))
        if not logs:
            return result
        theirs, ours = reference.series[0].beside(result.series[0])
        if len(ours) >= MIN_VALUES:
            return replace(result, speedup=paired_speedup(theirs, ours))
        self.warnings.append(
            f"{result.name} has too few paired samples for a ratio against {result.versus}. "
            "Pass --repeat 12."
        )
        return result

    def _with_change(self, result: Result, theirs: Result) -> Result:
        if theirs.value is None:
            return result
        samples = [series.samples for series in theirs.series]
        before = Before(theirs.value, theirs.low, theirs.high, samples, theirs.project)
        result = replace(result, baseline=self._label, before=before)
        if result.status != "ok":
            return result
        if result.quantity in TIMES:
            found: Change | None = paired_change(_log_ratios(result, theirs))
        else:
            found = result_change(theirs, result)
        if found is None:
            self.warnings.append(f"Since {self._label}, {no_ratio(theirs, result)}.")
            return result
        return replace(result, change=at_threshold(found, self._settings.threshold))


def is_unclear(logs: list[float], threshold: float | None) -> bool:
    """Whether more pairs of processes could well change the verdict."""
    if len(logs) < 2:
        return False  # one side cannot be timed
    threshold = NOISE_THRESHOLD if threshold is None else threshold
    centre = across_processes(logs)  # the part of the error that more pairs would reduce
    beyond = abs(centre.value) - centre.reach(_BEYOND_DOUBT) > threshold
    within = abs(centre.value) + centre.reach() < threshold
    return not (beyond or within or centre.reach() <= _NARROW)


def _log_ratios(one: Result, other: Result) -> list[float]:
    """The log of one's time over the other's, in each pass. Empty if either has failed."""
    pairs = (ours.beside(theirs) for ours, theirs in zip(one.series, other.series, strict=False))
    return [statistics.median(log_ratios(*pair)) for pair in pairs]
