"""Invented runs and observations."""

import csv
from dataclasses import replace

from kerneljudge.core.records import CaseTiming, Provenance, TaskRecord, Verdict
from kerneljudge.store import runs
from kerneljudge.store.database import open_store
from kerneljudge.study.cells import Study
from kerneljudge.study.sources import load
from kerneljudge.timing.paired import Side
from kerneljudge.timing.ratio import Speedup

PROVENANCE = Provenance({"cpu": "Invented CPU"}, {"torch": "2.13.0"}, None)


def timing(speed, baseline=1e-3, **more):
    verdict = "faster" if speed > 1.02 else "slower" if speed < 0.98 else "cannot tell"
    side, estimate = Side(0.0, 1, [baseline]), Speedup(speed, speed * 0.98, speed * 1.02, verdict)
    return CaseTiming("T([64], f32)", side, side, baseline, baseline / speed, estimate, **more)


def passing(name, speed=None, baseline=1e-3, **more):
    task = TaskRecord(name, "float32", Verdict.PASS, passed=10, total=10)
    if speed:
        case = timing(speed, baseline, count=more.get("calls") or 1)
        task = replace(task, speedup=case.speedup, timings=[case])
    return replace(task, **more)


def failing(name, verdict=Verdict.WRONG, **more):
    return replace(TaskRecord(name, "float32", verdict, passed=9, total=10), **more)


def store_run(path, tasks, *, scope=None, sources=(), finished=True, kind="run", **settings):
    settings = {"candidate": "kernels", "device": "cpu", "seed": 0, "penalty": 0.1} | settings
    with open_store(path, create=True) as store:
        store.execute("PRAGMA synchronous = OFF")
        run = runs.start_run(store, kind, settings, PROVENANCE, scope or [t.key for t in tasks])
        for source in sources:
            runs.insert_source(store, source)
        for task in tasks:
            runs.save_task(store, run, task)
        if finished:
            runs.finish_run(store, run)
    return run


def answer(setup, kernel, ms, **more):
    """Solved in `ms` against a baseline of 10 ms, or failed if that is None."""
    status = "failed" if ms is None else "solved"
    times = {"baseline": "torch", "baseline_ms": 10, "candidate_ms": ms}
    return {"row_kind": "answer", "setup": setup, "kernel": kernel, "status": status} | times | more


def canon(setup, kernel, ms, **more):
    return answer(setup, kernel, ms, row_kind="canon", baseline="", baseline_ms=None) | more


def episode(setup, kernel, fresh, cached=0, output=0, **more):
    tokens = {"tokens_fresh_input": fresh, "tokens_cached_input": cached, "tokens_output": output}
    return {"row_kind": "episode", "setup": setup, "kernel": kernel} | tokens | more


def scaled(setup, kernel, ranks, ranked, **more):
    times = {"scaling_ranks": ranks, "scaling_ranked_ns": ranked, "scaling_single_rank_ns": 8e6}
    return {"row_kind": "scaling", "setup": setup, "kernel": kernel} | times | more


def setup_rows(model, times, tokens=None, packet="", language="cuda", **more):
    """One setup over kernels k0, k1, ..., with an episode wherever `tokens` has a count."""
    name = "-".join(filter(None, ("x", model, language, packet)))
    fields = {"experiment": "x", "model": model, "language": language, "packet": packet} | more
    rows = [answer(name, f"k{n}", ms, **fields) for n, ms in enumerate(times)]
    return rows + [episode(name, f"k{n}", t, **fields) for n, t in enumerate(tokens or ()) if t]


def write(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def study_of(folder, rows):
    return Study(load([write(folder / "observations.csv", rows)]))
