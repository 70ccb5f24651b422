"""A worker's life: read one job, do it, and exit."""

import faulthandler
import math
import pickle
import platform
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

from kerneljudge.bench.protocol import (
    JOB,
    NO_CELL,
    Benchmark,
    Discovery,
    Fault,
    Outcome,
    Pulse,
    receive,
)
from kerneljudge.bench.worker import adapter
from kerneljudge.bench.worker.profiling import audit_cell, profile_cell
from kerneljudge.bench.worker.rounds import time_cells
from kerneljudge.bench.worker.running import CACHE, RunningCell, Session, Watch, failure
from kerneljudge.bench.worker.turns import shift_heap
from kerneljudge.process.linux import die_with_parent
from kerneljudge.store.bench_records import Series
from kerneljudge.timing.context import ContextReader, loaded_files
from kerneljudge.timing.devices import wait_for_devices

_EXIT_SECONDS = 2.0  # then a thread that a benchmark left running is ended with the process
_LIBRARIES = ("numpy", "scipy", "torch", "triton", "jax", "numba", "pandas")


def main(folder: str) -> None:
    die_with_parent()  # one that is stopped for its rival's turn would stay for ever
    if sys.version_info >= (3, 14):
        faulthandler.enable(c_stack=False)  # it would push the benchmark's lines out of the tail
    else:
        faulthandler.enable()
    (job,) = receive(Path(folder, JOB))
    session = Session(job, Path(folder), Pulse(Path(folder)))
    if job.pairing:
        shift_heap()
    try:
        adapter.import_runner(job.benchmark.kind if job.benchmark else None)
        {"discover": _discover, "cache": _make_cache}.get(job.action, _run_cells)(session)
    except Exception:  # noqa: BLE001 - users' code is guarded further in, so this fault is ours
        session.send(Fault(traceback.format_exc()))
    session.pulse.beat(NO_CELL, _EXIT_SECONDS)


def _discover(session: Session) -> None:
    root, problems = Path(session.job.root), []

    @contextmanager
    def loading(what: str) -> Iterator[None]:
        session.rest()
        try:
            yield
        except BaseException as error:  # noqa: BLE001 - users' code, which may even call exit()
            problems.append(f"{what} did not load: {_located(error, root)}")

    read_context = ContextReader()
    context = read_context()
    found: dict[str, Benchmark] = {}
    with loading(str(root / "__init__.py")):
        suite, modules = session.suite, session.job.modules
        if modules is None:
            modules = ["", *adapter.module_names(root)]
        for module in modules:
            print(f"Loading {module or root.name}", file=sys.stderr, flush=True)  # for a crash
            with loading(module or root.name):
                for address in suite.addresses(module):
                    with loading(".".join(filter(None, address))):
                        if benchmark := suite.describe(address):
                            found[benchmark.name] = benchmark
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    context = read_context() | context  # with the thread pools of what the suite has loaded
    benchmarks = [found[name] for name in sorted(found)]
    session.send(
        Discovery(benchmarks, problems, versions, context, session.imported(), loaded_files())
    )


def _located(error: BaseException, root: Path) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    inside = [frame for frame in frames if Path(frame.filename).is_relative_to(root)]
    where = f" ({inside[-1].filename}:{inside[-1].lineno})" if inside else ""
    return f"{failure((), error).reason}{where}"


def _make_cache(session: Session) -> None:
    benchmark = session.benchmark
    timeout = session.job.layers.resolve(benchmark.attributes).timeout
    if benchmark.cache_timeout and "timeout" not in session.job.layers.flags:
        timeout = benchmark.cache_timeout
    file = Path(CACHE).absolute()
    try:
        session.suite.module(benchmark.address.module)
        session.pulse.beat(0, timeout)
        file.write_bytes(pickle.dumps(session.suite.make_cache(benchmark)))
    except BaseException as error:  # noqa: BLE001 - users' code
        session.send(failure((), error))
    else:
        session.send(Outcome((), "ok"))


def _run_cells(session: Session) -> None:
    try:
        session.suite.module(session.benchmark.address.module)
    except BaseException as error:  # noqa: BLE001 - users' code
        for cell in session.job.cells:
            session.send(failure(cell, error))
        return
    watch = Watch()
    if session.job.action == "time":
        time_cells(session, watch)
    else:
        for position in range(len(session.job.cells)):
            running = RunningCell(session, position)
            if running.alive:
                with running.guarded():
                    session.send(_ONCE[session.job.action](running, session))
                watch.look(session.benchmark.title(running.cell))
    session.send(watch.observation(session))


def _value(cell: RunningCell, session: Session) -> Outcome:
    with cell.prepared():
        value = cell.variant.value()
    # asv takes samples from a `track_` benchmark that timed something itself.
    given = value["samples"] if isinstance(value, dict) and "samples" in value else [value]
    samples = [float(sample) for sample in given if hasattr(sample, "__float__")]
    if not samples or len(samples) < len(given) or any(map(math.isinf, samples)):
        raise TypeError(f"the benchmark returned {value!r:.80}, which is not a finite number")
    if any(map(math.isnan, samples)):
        raise adapter.Skipped("it returned NaN")
    series = dict.fromkeys(session.job.quantities, Series(samples))
    return Outcome(cell.cell, "ok", series=series, strategy=cell.strategy)


def _peak(cell: RunningCell, session: Session) -> Outcome:
    with cell.prepared():
        cell.variant.call()
        wait_for_devices()()
        series = Series([float(adapter.peak_memory())])
    return Outcome(cell.cell, "ok", series={"peak_memory": series}, strategy=cell.strategy)


def _audit(cell: RunningCell, session: Session) -> Outcome:
    return Outcome(cell.cell, "ok", scope=audit_cell(cell))


def _profile(cell: RunningCell, session: Session) -> Outcome:
    return Outcome(cell.cell, "ok", scope=audit_cell(cell), profile=profile_cell(cell))


_ONCE: dict[str, Callable[[RunningCell, Session], Outcome]] = {
    "value": _value,
    "peak": _peak,
    "audit": _audit,
    "profile": _profile,
}
