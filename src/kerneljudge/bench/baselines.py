"""Comparing results with a saved baseline, and saying what else has changed since."""

import statistics
from dataclasses import replace

from kerneljudge.core.records import Provenance, Run
from kerneljudge.stats.change import Change, Process, change
from kerneljudge.stats.processes import level
from kerneljudge.store.bench import ResultKey, result_key
from kerneljudge.store.bench_records import TIMES, Result, Series
from kerneljudge.timing.context import differences

# Beyond this, the machine's drift is worth a sentence of its own.
_NOTABLE_DRIFT = 0.1
# An interval whose ends are this close shows a change of 20% nine times in ten, or more often.
_NARROW = 1.22
_UNINTERRUPTED, _INTERRUPTED = 0.001, 0.006  # seconds a sample
_BEYOND_DOUBT = 1e-4  # so small a p that stopping at it adds no false alarms to speak of


class Baseline:
    def __init__(self, name: str, saved: dict[ResultKey, tuple[Run, Result]], now: Run) -> None:
        self._name, self._saved, self._now = name, saved, now
        self._notes: dict[str, None] = {}
        self._absent: list[str] = []
        self._drifts: list[float] = []

    def is_unclear(self, result: Result) -> bool:
        """Whether the interval of the change is still so wide that more processes are due."""
        _, before = self._saved.get(result_key(result), (None, None))
        found = _change(before, result) if before and result.status == "ok" else None
        if found is None or found.p < _BEYOND_DOUBT:
            return False
        return 1 + found.high > _NARROW * (1 + found.low)

    def compare(self, result: Result) -> Result:
        saved = self._saved.get(result_key(result))
        if result.status != "ok" or saved is None:
            if result.status == "ok":
                self._absent.append(result.title)
            elif saved and result.status == "skipped":
                self._note(f"{result.title} was measured then, and is skipped now")
            return result
        run, before = saved
        self._note_circumstances(run, before, result)
        result = replace(result, baseline=self._name)
        if found := _change(before, result):
            self._drifts += [] if found.drift is None else [found.drift]
            return replace(result, change=found)
        if before.value == result.value:
            return replace(result, change=Change(0.0, 0.0, 0.0, 1.0, "no change"))
        self._note(
            f"{result.title} went from {before.value:g} to {result.value:g}, "
            "which has no ratio and so no verdict"
        )
        return result

    def warnings(self) -> list[str]:
        notes = list(self._notes)
        drift = statistics.median(self._drifts or [0.0])
        if abs(drift) > _NOTABLE_DRIFT:
            notes.append(
                f"the machine's speed changed: a fixed canary takes {abs(drift):.0%} "
                f"{'more' if drift > 0 else 'less'} time. The intervals allow for that"
            )
        warnings = [f"Since baseline '{self._name}', {note}." for note in notes]
        if absent := list(dict.fromkeys(self._absent)):
            more = f" and {len(absent) - 1} more" if absent[1:] else ""
            warnings.append(f"Baseline '{self._name}' has no result for {absent[0]}{more}.")
        return warnings

    def _note(self, text: str) -> None:
        self._notes[text] = None

    def _note_circumstances(self, run: Run, before: Result, after: Result) -> None:
        if before.source != after.source:
            self._note(f"the source of {after.name} changed")
        for clause in differences(_method(before), _method(after)):
            self._note(f"the strategy of {after.name} differs: {clause}")
        for clause in differences(_machine(run.provenance), _machine(self._now.provenance)):
            self._note(f"the machine differs: {clause}")
        names = {*run.settings["env"], *self._now.settings["env"]}
        for clause in differences(_environment(run, names), _environment(self._now, names)):
            self._note(f"the environment differs: {clause}")


def _change(before: Result, after: Result) -> Change | None:
    batch = min(min(series.samples) * series.number for series in before.series)
    # Short samples fit between a scheduler's interruptions, and CPU time leaves those out.
    exposure = min(1.0, max(0.0, (batch - _UNINTERRUPTED) / (_INTERRUPTED - _UNINTERRUPTED)))
    exposure *= before.quantity == "wall_time"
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
    return {**facts.pop("context"), **facts}


def _environment(run: Run, names: set[str]) -> dict[str, object]:
    variables = {f"--env {name}": run.settings["env"].get(name, "unset") for name in sorted(names)}
    return {"the interpreter": run.settings["python"], **run.provenance.versions, **variables}
