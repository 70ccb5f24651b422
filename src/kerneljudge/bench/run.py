"""A benchmark run from end to end: discover, select, measure, compare and store."""

import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from kerneljudge import __version__
from kerneljudge.bench.baselines import Baseline
from kerneljudge.bench.measurement import Measurement
from kerneljudge.bench.options import Settings
from kerneljudge.bench.protocol import Discovery
from kerneljudge.bench.selection import Selected, compile_patterns, matching, narrow
from kerneljudge.bench.workers import Workers
from kerneljudge.errors import InputError, suggestion
from kerneljudge.store import bench as stored
from kerneljudge.store.bench_records import TIMES, Result
from kerneljudge.store.database import open_store
from kerneljudge.store.provenance import gather
from kerneljudge.store.runs import finish_run, load_run, start_run


@dataclass(frozen=True)
class Plan:
    settings: Settings
    discovery: Discovery
    selected: list[Selected]

    @property
    def incomplete(self) -> bool:
        """Whether something that was asked for did not load."""
        return bool(self.discovery.problems) and not self.settings.patterns

    def timed_params(self) -> list[list[dict[str, Any]]]:
        """The parameters of each cell, for each benchmark that will give times."""
        timed = {"timeraw", "time"} if {*self.settings.measure} & {*TIMES} else {"timeraw"}
        return [
            [each.benchmark.params(cell) for cell in each.cells]
            for each in self.selected
            if each.benchmark.kind in timed
        ]


@dataclass(frozen=True)
class Progress:
    """What to tell as the run goes."""

    started: Callable[[str], object] = lambda _: None
    finished: Callable[[list[Result]], object] = lambda _: None


def plan(settings: Settings) -> Plan:
    """Find the cells to run. Nothing is measured or stored."""
    compile_patterns(settings.patterns)
    suite, patterns = settings.suite, settings.patterns
    with _workers(settings) as workers:
        named = suite.named_by(patterns)
        for modules in [named, suite.modules] if named else [suite.modules]:
            discovery = workers.discover(modules)
            if chosen := matching(discovery.benchmarks, patterns):
                return Plan(settings, discovery, narrow(chosen, settings))
    names = [benchmark.name for benchmark in discovery.benchmarks]
    if names and patterns:
        cause = f"No benchmark matches {' or '.join(patterns)}.{suggestion(patterns[0], names)}"
    else:
        cause = (
            f"Found no benchmark in {suite.root}. "
            "Their names start with time_, timeraw_, mem_, peakmem_ or track_."
        )
    raise InputError("\n".join([cause, *discovery.problems]))


def run(planned: Plan, progress: Progress) -> stored.BenchRun:
    """Measure the plan. Each benchmark is stored as it ends, so an interruption keeps those."""
    settings, name = planned.settings, planned.settings.baseline
    with open_store(settings.store, create=True) as store, _workers(settings) as workers:
        saved = {} if name is None else stored.load_baseline(store, name)
        number = _start(store, planned)
        baseline = None if name is None else Baseline(name, saved, load_run(store, number, "bench"))
        measurements = [Measurement(each, settings, workers) for each in planned.selected]
        try:
            for measurement in _completed(measurements, baseline, progress):
                results = measurement.finish()
                results = list(map(baseline.compare, results)) if baseline else results
                stored.save_results(store, number, results)
                stored.save_warnings(store, number, measurement.warnings)
                progress.finished(results)
        finally:
            changes = workers.drift.warnings() + (baseline.warnings() if baseline else [])
            stored.save_warnings(store, number, changes)
        if settings.save_baseline is not None:
            stored.save_baseline(store, settings.save_baseline, number)
        finish_run(store, number)
        return stored.load_bench_run(store, number)


@contextmanager
def _workers(settings: Settings) -> Iterator[Workers]:
    with tempfile.TemporaryDirectory(prefix="kerneljudge-", ignore_cleanup_errors=True) as scratch:
        yield Workers(settings, Path(scratch))


def _start(store: Connection, planned: Plan) -> int:
    discovery = planned.discovery
    provenance = gather(planned.settings.suite.root, context=discovery.context)
    # The versions that count are those of the environment under test.
    provenance = replace(provenance, versions={"kerneljudge": __version__, **discovery.versions})
    number = start_run(store, "bench", planned.settings, provenance)
    stored.save_warnings(store, number, discovery.problems)
    return number


def _completed(
    measurements: list[Measurement], baseline: Baseline | None, progress: Progress
) -> Iterator[Measurement]:
    """Give every benchmark one process before any gets another, so a slow spell hits all alike."""
    queue = deque(measurements)
    while queue:
        each = queue.popleft()
        progress.started(f"{each.name}, process {each.passes + 1}")
        each.run_pass()
        if each.needs_pass(baseline):
            queue.append(each)
        else:
            yield each
