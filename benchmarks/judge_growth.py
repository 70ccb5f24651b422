"""Time and memory at ten times the trace length, tensor size and store size.

Each is measured at three sizes: almost nothing, the usual size, and ten times that. The first is
taken from the other two, so linear growth gives 10x. Exits 1 past 15x.
"""

import random
import sys
import tempfile
from itertools import product
from pathlib import Path

from measuring import KERNELJUDGE, measure

from kerneljudge.core.records import TaskKey, TaskRecord, Verdict
from kerneljudge.store.database import open_store
from kerneljudge.store.provenance import gather
from kerneljudge.store.runs import finish_run, save_task, start_run

LIMIT, REPEATS = 15, 3


def on_trace(folder, shapes):
    lines = [f"cnt: 1, ((T({list(shape)}, f32), -1, False), {{}})" for shape in shapes]
    (folder / "trace.txt").write_text("\n".join(["Operator: aten._softmax.default", *lines]))
    return ["run", "aten", "--suite", "trace", "--trace", "trace.txt", "--no-timing"]


def trace_length(folder, count):
    # Distinct lines from one population, so that a longer trace does not have larger tensors.
    return on_trace(folder, random.Random(0).sample(list(product(range(1, 11), repeat=4)), count))


def tensor_size(folder, count):
    return on_trace(folder, [(count, 1024)])


def store_size(folder, count):
    keys = [TaskKey(f"kernel{number}", "float32") for number in range(count)]
    with open_store(folder / "results.db", create=True) as store:
        store.execute("PRAGMA synchronous = OFF")
        run = start_run(store, "run", {"penalty": 0.1}, gather(folder), keys)
        for key in keys:
            save_task(store, run, TaskRecord(key.name, key.dtype, Verdict.PASS, passed=9, total=9))
        finish_run(store, run)
    return ["score", "--store", "results.db", "--json"]


def growth(prepare, usual):
    runs = []
    for count in (1, usual, 10 * usual):
        with tempfile.TemporaryDirectory() as folder:
            command = [*KERNELJUDGE, *prepare(Path(folder), count)]
            tries = [measure(command, watch_memory=True, cwd=folder) for _ in range(REPEATS)]
            runs.append(sorted(tries, key=lambda run: run.seconds)[REPEATS // 2])
    ratios = []
    # Growth that the noise hides at the usual size is counted as that noise.
    for quantity, noise in (("seconds", 0.3), ("peak_mib", 10)):
        none, once, tenfold = (getattr(run, quantity) for run in runs)
        ratios.append((tenfold - none) / max(once - none, noise))
        figures = f"{none:.1f}, {once:.1f}, {tenfold:.1f}"
        print(f"{prepare.__name__} {usual}, {quantity}: {figures}: {ratios[-1]:.1f}x")
    return max(ratios) <= LIMIT


if __name__ == "__main__":
    met = [growth(trace_length, 700), growth(tensor_size, 2048), growth(store_size, 10_000)]
    sys.exit(not all(met))
