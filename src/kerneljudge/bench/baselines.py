"""Comparing results with stored ones, and saying what else has changed since."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import replace

from kerneljudge.core.records import Provenance, Run
from kerneljudge.errors import some
from kerneljudge.stats.change import (
    BARE_THRESHOLD,
    Change,
    Process,
    at_threshold,
    bare_change,
    change,
    sampled_change,
)
from kerneljudge.stats.estimate import CONFIDENCE
from kerneljudge.stats.processes import Centre, level, t_factor
from kerneljudge.store.bench import BenchRun, ResultKey, result_key, source_of
from kerneljudge.store.bench_records import TIMES, Before, Result, Series
from kerneljudge.timing.context import differences

Saved = dict[ResultKey, tuple[Run, Result]]

# Beyond this, the machine's drift is worth a sentence of its own.
_NOTABLE_DRIFT = 0.1
# An interval whose ends are this close shows a change of 20% nine times in ten, or more often.
_NARROW = 1.22
_UNINTERRUPTED, _INTERRUPTED = 0.001, 0.006  # seconds a sample
_MANY_SAMPLES = 100  # behind an interval that another tool gave
_BEYOND_DOUBT = 1e-4  # so small a p that stopping at it adds no false alarms to speak of


class Baseline:
    """Compares results with those of the baseline `name`, or of a `title` such as "run 3"."""

    def __init__(
        self, name: str, saved: Saved, now: Run, threshold: float | None = None, title: str = ""
    ) -> None:
        self._name, self._now, self._threshold = name, now, threshold
        self._saved = {key: pair for key, pair in saved.items() if pair[1].status == "ok"}
        self._title = title or f"baseline '{name}'"
        self._limits: dict[str, None] = {}
        self._notes: dict[str, None] = {}
        self._absent: list[str] = []
        self._drifts: list[float] = []

    def is_unclear(self, result: Result) -> bool:
        """Whether the interval of the change is still so wide that more processes are due."""
        _, before = self._saved.get(result_key(result), (None, None))
        if before is None or result.status != "ok" or len(before.series) < 2:
            return False  # more processes on one side alone would not help
        found = result_change(before, result)
        if found is None or found.low is None or found.high is None or found.p is None:
            return False
        return found.p >= _BEYOND_DOUBT and 1 + found.high > _NARROW * (1 + found.low)

    def compare(self, result: Result) -> Result:
        result = replace(result, baseline=None, change=None, before=None)
        if result_key(result) not in self._saved:
            if result.status == "ok":
                self._absent.append(result.title)
            return result
        run, before = self._saved[result_key(result)]
        assert before.value is not None
        earlier = Before(before.value, before.low, before.high, project=before.project)
        result = replace(result, baseline=self._name, before=earlier)
        if result.status != "ok":
            return result
        self._note_circumstances(run, before, result)
        if (found := result_change(before, result)) is None:
            self._note(no_ratio(before, result))
            return result
        if found.drift is not None:
            self._drifts.append(found.drift)
        self._note_limits(before, result, found)
        return replace(result, change=at_threshold(found, self._threshold))

    def compare_run(self, found: BenchRun) -> BenchRun:
        """Compare each result, and add those that are missing and what there is to say."""
        results = [self.compare(result) for result in found.results]
        warnings = found.warnings + self.warnings()
        return BenchRun(found.run, results + self.missing(results), warnings)

    def missing(self, results: Iterable[Result]) -> list[Result]:
        """A result for each saved cell that `results` should hold and do not.

        A baseline may gather several suites, and keeps a deleted benchmark for ever. So only those
        of its runs count that share a cell with `results`, and later ones of the same source.
        """
        present = {result_key(result)[:2] for result in results}
        since: dict[str, int] = {}
        for key, (run, _) in self._saved.items():
            if key[:2] in present:
                since[source_of(run)] = min(run.id, since.get(source_of(run), run.id))
        return [
            self.compare(
                Result(old.name, old.params, old.labels, old.quantity, "missing", old.unit)
            )
            for key, (run, old) in self._saved.items()
            if key[:2] not in present and run.id >= since.get(source_of(run), math.inf)
        ]

    def warnings(self) -> list[str]:
        notes = list(self._notes)
        drift = statistics.median(self._drifts or [0.0])
        if abs(drift) > _NOTABLE_DRIFT:
            notes.append(
                f"the machine's speed changed: a fixed canary takes {abs(drift):.0%} "
                f"{'more' if drift > 0 else 'less'} time. The intervals allow for that"
            )
        warnings = [f"Since {self._title}, {note}." for note in notes]
        if absent := list(dict.fromkeys(self._absent)):
            title = self._title[0].upper() + self._title[1:]
            warnings.append(f"{title} has no result for {some(absent, 1)}.")
        return [*warnings, *self._limits]

    def _note(self, text: str) -> None:
        self._notes[text] = None

    def _note_limits(self, before: Result, after: Result, found: Change) -> None:
        if found.low is None:
            threshold = BARE_THRESHOLD if self._threshold is None else self._threshold
            self._limits[
                "Some results have neither samples nor an interval, so their change has none. "
                f"Its verdict only says whether the values lie over {100 * threshold:g}% apart."
            ] = None
        elif after.quantity in TIMES and min(len(before.series), len(after.series)) < 2:
            self._limits[
                "Some results come from one process, so their change covers the noise of their "
                "samples and 2% a run. Separate runs on a noisy machine can differ by more."
            ] = None

    def _note_circumstances(self, run: Run, before: Result, after: Result) -> None:
        if before.source != after.source:
            self._note(f"the source of {after.name} changed")
        for clause in differences(_method(before), _method(after)):
            self._note(f"the strategy of {after.name} differs: {clause}")
        for clause in differences(_machine(run.provenance), _machine(self._now.provenance)):
            self._note(f"the machine differs: {clause}")
        names = {*run.settings.get("env", {}), *self._now.settings.get("env", {})}
        statistic = [
            each.reported.statistic if each.reported else "median" for each in (before, after)
        ]
        if statistic[0] != statistic[1]:
            self._note(
                f"the value of {after.name} changed from a {statistic[0]} to a {statistic[1]}"
            )
        for clause in differences(_environment(run, names), _environment(self._now, names)):
            self._note(f"the environment differs: {clause}")


def result_change(before: Result, after: Result) -> Change | None:
    """Find the change by the best method that both results allow. None if they have no ratio."""
    assert before.value is not None and after.value is not None
    found = None
    if min(len(before.series), len(after.series)) >= 2:
        found = _between_processes(before, after)
    elif min(before.value, after.value) > 0:
        old, new = _log_value(before), _log_value(after)
        found = sampled_change(old, new) if old and new else bare_change(before.value, after.value)
    if found is None and before.value == after.value:
        return Change(0.0, 0.0, 0.0, 1.0, "no change")
    return found


def no_ratio(before: Result, after: Result) -> str:
    return (
        f"{after.title} went from {before.value:g} to {after.value:g}, "
        "which has no ratio and so no verdict"
    )


def _log_value(result: Result) -> Centre | None:
    """The log of the value, with the error that its interval implies."""
    low, high, confidence = result.low, result.high, CONFIDENCE
    if low is None and (reported := result.reported) and reported.confidence:
        low, high, confidence = reported.low, reported.high, reported.confidence
    if not (result.value and low and high and low > 0):
        return None
    count = sum(len(series.samples) for series in result.series)
    freedom = count - 1 if count else _MANY_SAMPLES
    error = math.log(high / low) / 2 / t_factor(freedom, confidence)
    return Centre(math.log(result.value), error, freedom)


def _between_processes(before: Result, after: Result) -> Change | None:
    batch = min(min(series.samples) * series.number for series in before.series)
    # Short samples fit between a scheduler's interruptions, and CPU time leaves those out.
    exposure = 0.0
    if before.quantity == "wall_time":
        exposure = min(1.0, max(0.0, (batch - _UNINTERRUPTED) / (_INTERRUPTED - _UNINTERRUPTED)))
    old, new = ([_process(each, exposure) for each in run.series] for run in (before, after))
    return change(old, new) if all(process.value > 0 for process in (*old, *new)) else None


def _process(series: Series, exposure: float) -> Process:
    if (seen := series.canaries) is None:
        return Process(statistics.median(series.samples))
    return Process(level(series.samples), (seen.processor, seen.memory, seen.stretch**exposure))


def _method(result: Result) -> dict[str, object]:
    """The parts of a strategy that change what is measured, and not just how well."""
    strategy = result.strategy
    if strategy is None or result.quantity not in TIMES:
        return {"unit": result.unit}
    return {"setup_per": strategy.setup_per, "number": strategy.number, "timer": strategy.timer}


def _machine(provenance: Provenance) -> dict[str, object]:
    facts = dict(provenance.machine)
    return {**facts.pop("context", {}), **facts}


def _environment(run: Run, names: set[str]) -> dict[str, object]:
    if "python" not in run.settings:  # it was imported
        return dict(run.provenance.versions)
    variables = {f"--env {name}": run.settings["env"].get(name, "unset") for name in sorted(names)}
    return {"the interpreter": run.settings["python"], **run.provenance.versions, **variables}
