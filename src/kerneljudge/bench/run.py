"""A planned benchmark run: measure, compare and store."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from sqlite3 import Connection

from kerneljudge import __version__
from kerneljudge.bench.baselines import Baseline
from kerneljudge.bench.measurement import Measurement
from kerneljudge.bench.planning import Plan, Tell
from kerneljudge.store import bench as stored
from kerneljudge.store.bench_records import Result
from kerneljudge.store.database import open_store
from kerneljudge.store.provenance import gather
from kerneljudge.store.runs import finish_run, insert_run, load_run
from kerneljudge.timing.locks import alone_on_machine


def run(planned: Plan, doing: Tell, finished: Callable[[list[Result]], object]) -> stored.BenchRun:
    """Measure the plan. Each benchmark is stored as it ends, so an interruption keeps those."""
    settings, name = planned.settings, planned.settings.baseline
    with open_store(settings.store, create=True) as store:
        saved = {} if name is None else stored.load_baseline(store, name)
        number = _start(store, planned)
        baseline = None
        if name is not None:
            baseline = Baseline(name, saved, load_run(store, number, "bench"), settings.threshold)
        works = [Measurement(planned, each, baseline) for each in planned.selected]
        measured: list[Result] = []
        missing: list[Result] = []
        try:
            for work, results in _completed(works, doing):
                planned.check_sides()  # a set-up may import more than discovery did
                with store:
                    stored.insert_results(store, number, results, work.warnings)
                finished(results)
                measured += results
            if baseline:
                missing = list(filter(planned.asks_for, baseline.missing(measured)))
        finally:
            changes = planned.workers.drift.warnings() + (baseline.warnings() if baseline else [])
            with store:
                stored.insert_results(store, number, missing, changes + planned.wrong_code())
        if settings.save_baseline is not None:
            stored.save_baseline(store, settings.save_baseline, number)
        finish_run(store, number)
        return stored.load_bench_run(store, number)


def _start(store: Connection, planned: Plan) -> int:
    discovery, root = planned.discovery, planned.settings.suite.root
    provenance = gather(
        planned.checkout.top if planned.checkout else root, context=discovery.context
    )
    # The versions that count are those of the environment under test.
    provenance = replace(provenance, versions={"kerneljudge": __version__, **discovery.versions})
    settings = asdict(planned.settings) | {"env": stored.shown_variables(planned.settings.env)}
    if other := planned.other:
        settings["reference"] = asdict(other.reference) | {"versions": other.versions}
    with store:
        number = insert_run(store, "bench", settings, provenance, ())
        stored.insert_results(store, number, warnings=discovery.problems + planned.warnings)
    return number


def _completed(works: list[Measurement], doing: Tell) -> Iterator[tuple[Measurement, list[Result]]]:
    """Give every benchmark one process before any gets another, so a slow spell hits all alike."""
    queue = deque(works)
    while queue:
        work = queue.popleft()
        with alone_on_machine(lambda: doing("Waiting for another run of kerneljudge")):
            doing(f"Measuring {work.name}, process {work.passes + 1}")
            work.run_pass()
            results = None if work.needs_pass() else work.finish()
        if results is None:
            queue.append(work)
        else:
            yield work, results
