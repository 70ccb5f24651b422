"""A planned benchmark run: measure, compare and store."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from sqlite3 import Connection

from kerneljudge import __version__
from kerneljudge.bench.baselines import Baseline
from kerneljudge.bench.measurement import Measurement
from kerneljudge.bench.planning import OtherSide, Plan
from kerneljudge.bench.rivalry import Against, Rivalry, Versus
from kerneljudge.bench.selection import Selected, counterparts
from kerneljudge.errors import some
from kerneljudge.store import bench as stored
from kerneljudge.store.bench_records import Result
from kerneljudge.store.database import open_store
from kerneljudge.store.provenance import gather
from kerneljudge.store.runs import finish_run, insert_run, load_run
from kerneljudge.timing.locks import alone_on_machine

Work = Measurement | Rivalry


@dataclass(frozen=True)
class Progress:
    """What to tell as the run goes."""

    doing: Callable[[str], object] = lambda _: None
    finished: Callable[[list[Result]], object] = lambda _: None


def run(planned: Plan, progress: Progress) -> stored.BenchRun:
    """Measure the plan. Each benchmark is stored as it ends, so an interruption keeps those."""
    settings, name = planned.settings, planned.settings.baseline
    with open_store(settings.store, create=True) as store:
        saved = {} if name is None else stored.load_baseline(store, name)
        number = _start(store, planned)
        baseline = None
        if name is not None:
            baseline = Baseline(name, saved, load_run(store, number, "bench"), settings.threshold)
        works = [_work(planned, each, baseline) for each in planned.selected]
        measured: list[Result] = []
        missing: list[Result] = []
        try:
            for work, results in _completed(works, progress):
                planned.check_sides()  # a set-up may import more than discovery did
                with store:
                    stored.insert_results(store, number, results, work.warnings)
                progress.finished(results)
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
        settings["reference"] = asdict(other.reference) | {"versions": other.discovery.versions}
    with store:
        number = insert_run(store, "bench", settings, provenance, ())
        stored.insert_results(store, number, warnings=discovery.problems + planned.warnings)
    return number


def _work(planned: Plan, selected: Selected, baseline: Baseline | None) -> Work:
    settings, workers, rival = planned.settings, planned.workers, planned.rival
    if planned.other:
        return _against(planned, planned.other, selected)
    timed = selected.benchmark.kind in ("time", "timeraw")
    partners = counterparts(selected, rival) if rival and timed else {}
    if rival is None or selected.benchmark is rival or not partners:
        return Measurement(selected, settings, workers, baseline)
    times_only = replace(settings, measure=[q for q in settings.measure if q != "peak_memory"])
    theirs = Selected(rival, sorted({*partners.values()}))
    return Versus(
        Measurement(selected, settings, workers, baseline, has_rival=True),
        Measurement(theirs, times_only, workers, has_rival=True),
        partners,
        rival.name,
    )


def _against(planned: Plan, other: OtherSide, selected: Selected) -> Work:
    settings, label, benchmark = planned.settings, other.reference.label, selected.benchmark
    theirs = next((b for b in other.discovery.benchmarks if b.name == benchmark.name), None)
    partners = counterparts(selected, theirs) if theirs and theirs.kind == benchmark.kind else {}
    work: Work
    if theirs is None or not partners:
        work = Measurement(selected, settings, planned.workers)
    else:
        their_cells = Selected(theirs, sorted({*partners.values()}))
        work = Against(
            Measurement(selected, settings, planned.workers, has_rival=True),
            Measurement(their_cells, settings, other.workers, has_rival=True),
            partners,
            label,
            settings.threshold,
        )
        if theirs.source != benchmark.source:
            work.warnings.append(f"Since {label}, the source of {benchmark.name} changed.")
    if absent := [benchmark.title(cell) for cell in selected.cells if cell not in partners]:
        work.warnings.append(f"{label} has no benchmark {some(absent, 1)}.")
    return work


def _completed(works: list[Work], progress: Progress) -> Iterator[tuple[Work, list[Result]]]:
    """Give every benchmark one process before any gets another, so a slow spell hits all alike."""
    queue = deque(works)
    while queue:
        work = queue.popleft()
        with alone_on_machine(lambda: progress.doing("Waiting for another run of kerneljudge")):
            progress.doing(f"Measuring {work.name}, process {work.passes + 1}")
            work.run_pass()
            results = None if work.needs_pass() else work.finish()
        if results is None:
            queue.append(work)
        else:
            yield work, results
