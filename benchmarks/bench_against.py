"""How often `bench --against` cries wolf, and how often it catches a 5% slowdown.

    python benchmarks/bench_against.py [--runs 3] [--copies 3]

A small library is committed, and then made to do 5% more of the same work in half of its cases.
Each run compares the working tree with it, for Python, vectorised and memory-bound code. Every
workload has `--copies` unchanged and as many slowed cells, each with data of its own. The cells of
one run share their processes, so they are less independent than separate runs, and far cheaper.
Exits 1 if a target is missed.
"""

import argparse
import contextlib
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from kerneljudge.cli import main as kerneljudge

MOST_FALSE_ALARMS, FEWEST_CAUGHT = 0.02, 0.9

LIBRARY = """
import numpy as np

STEPS = {{"unchanged": 20, "slowed": {slowed}}}

def data(workload):
    if workload == "python":
        return [str(n * 7919 % 1009) for n in range(200)]
    # One block of 21 rows, of which a step reads one: 34 MB, or 0.3 MB.
    return np.random.default_rng(0).random((21, 200_000 if workload == "memory" else 2000))

def work(workload, code, data):
    for step in range(STEPS[code]):
        if workload == "python":
            sorted(map(int, data))
        elif workload == "vectorised":
            np.sort(np.exp(data[step]))
        else:
            data[step].sum()
"""
SUITE = """
import functools
import library

made = functools.cache(lambda workload, copy: library.data(workload))

def time_work(workload, code, copy):
    library.work(workload, code, made(workload, copy))

time_work.params = (["python", "vectorised", "memory"], ["unchanged", "slowed"], range({copies}))
time_work.param_names = ["workload", "code", "copy"]
"""


def prepare(copies):
    Path("benchmarks").mkdir()
    Path("benchmarks/work.py").write_text(SUITE.format(copies=copies))
    Path("library.py").write_text(LIBRARY.format(slowed=20))
    who = ["-c", "user.name=bench", "-c", "user.email=bench@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Before"]):
        subprocess.run(["git", *who, *command], check=True)
    Path("library.py").write_text(LIBRARY.format(slowed=21))


def compare(flags):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = kerneljudge(["bench", "benchmarks", "--against", "HEAD", "--json", *flags])
    if status:
        sys.exit(err.getvalue())
    return json.loads(out.getvalue())["results"]


def report(changes):
    met = True
    for workload in ("python", "vectorised", "memory"):
        same, slowed = changes[workload, "unchanged"], changes[workload, "slowed"]
        alarms = sum(change["verdict"] in ("regressed", "improved") for change in same)
        caught = sum(change["verdict"] == "regressed" for change in slowed)
        reach = statistics.median(change["high"] - change["low"] for change in same) / 2
        print(
            f"{workload:10} false alarms {alarms} of {len(same)} (target: at most 2%); "
            f"caught {caught} of {len(slowed)} (at least 90%), "
            f"at {statistics.median(change['value'] for change in slowed):+.1%}; ±{reach:.1%}"
        )
        met &= alarms <= MOST_FALSE_ALARMS * len(same) and caught >= FEWEST_CAUGHT * len(slowed)
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--copies", type=int, default=3)
    options, flags = parser.parse_known_args()  # any others are passed on to `bench`
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # a run starts many processes
    os.environ["OMP_NUM_THREADS"] = "1"
    changes = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        prepare(options.copies)
        for run in range(1, options.runs + 1):
            start, results = time.perf_counter(), compare(flags)
            for row in results:
                changes[row["params"]["workload"], row["params"]["code"]].append(row["change"])
            pairs = max(len(row["samples"]) for row in results)
            print(
                f"run {run}: up to {pairs} pairs, {time.perf_counter() - start:.0f} s", flush=True
            )
    return 0 if report(changes) else 1


if __name__ == "__main__":
    sys.exit(main())
