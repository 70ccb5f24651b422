"""`bench` beside `asv run --python=same`: wall time, and the width of the 95% intervals.

    python benchmarks/bench_asv.py --asv PATH/TO/asv SCIPY_CHECKOUT/benchmarks

asv's environment must hold the same packages as this one, and `asv machine --yes` must have run.
Both run with their defaults. asv prints no interval, so it is given the distribution-free one of
the median of its recorded samples.
"""

import argparse
import json
import math
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import json5

from kerneljudge.report.units import seconds
from kerneljudge.stats.order import median

MOST_TIME, MOST_WIDTH = 0.5, 1.0


def timed(command, folder):
    # Both tools start many processes, and users have their bytecode cached.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - start, done


def run_asv(asv, suite, *flags):
    """Seconds, and the JSON files that asv wrote, by name. They go to a scratch folder."""
    settings = json5.loads((suite / "asv.conf.json").read_text(encoding="utf-8"))
    commit = timed(["git", "rev-parse", "HEAD"], suite)[1].stdout.strip()
    with tempfile.TemporaryDirectory() as scratch:
        for key, default in (("repo", "."), ("benchmark_dir", "benchmarks")):
            settings[key] = str(suite / settings.get(key, default))
        settings |= {"results_dir": "results", "env_dir": "env", "branches": ["HEAD"]}
        Path(scratch, "asv.conf.json").write_text(json.dumps(settings))
        command = [*shlex.split(asv), "run", "--python=same", "--set-commit-hash", commit, *flags]
        spent, _ = timed(command, scratch)
        files = Path(scratch, "results").rglob("*.json")
        return spent, {file.name: json.loads(file.read_text()) for file in files}


def run_bench(suite, *flags):
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "kerneljudge", "bench", suite, "--json", *flags]
        spent, done = timed(command, scratch)
    print(done.stderr, end="")
    return spent, json.loads(done.stdout)


def asv_samples(files, name):
    (found,) = (file for file in files.values() if "result_columns" in file)
    return found["results"][name][found["result_columns"].index("samples")]


def width_ratios(rows, samples):
    """Our relative width over asv's, for each measured cell."""
    print(f"{'cell':28} {'kerneljudge':>12} {'width':>7} {'asv':>12} {'width':>7}")
    ratios = []
    for row, theirs in zip(rows, samples, strict=True):
        if (row["status"] == "ok") != bool(theirs):
            sys.exit(f"Only one of the two measured {row['params']}.")
        if theirs and (estimate := median(theirs)).low is not None:
            ours = (row["high"] - row["low"]) / row["value"]
            other = (estimate.high - estimate.low) / estimate.value
            ratios.append(ours / other)
            cell = ", ".join(map(str, row["params"].values()))
            print(
                f"{cell:28} {seconds(row['value']):>12} {ours:7.1%} "
                f"{seconds(estimate.value):>12} {other:7.1%}"
            )
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suite", type=Path, help="the folder with asv.conf.json")
    parser.add_argument("--asv", required=True, help="the asv command")
    parser.add_argument("--benchmark", default="linalg.Bench.time_eigvals")
    parser.add_argument("--pairs", type=int, default=2)
    options = parser.parse_args()
    suite, name = options.suite.resolve(), options.benchmark
    ours, theirs, ratios = [], [], []
    for _ in range(options.pairs):
        spent, files = run_asv(options.asv, suite, "--bench", name, "--record-samples")
        theirs.append(spent)
        spent, document = run_bench(suite, "-t", name)
        ours.append(spent)
        rows = [row for row in document["results"] if row["name"] == name]
        ratios += width_ratios(rows, asv_samples(files, name))
        print(f"kerneljudge {ours[-1]:.1f} s, asv {theirs[-1]:.1f} s\n", flush=True)
    share, width = math.fsum(ours) / math.fsum(theirs), statistics.geometric_mean(ratios)
    print(f"Wall time: {share:.2f} of asv's (target {MOST_TIME})")
    print(
        f"Interval width: {width:.2f} of asv's by geometric mean (target {MOST_WIDTH}), "
        f"{statistics.median(ratios):.2f} by median, "
        f"no wider in {sum(ratio <= 1 for ratio in ratios)} of {len(ratios)} cells"
    )
    return 0 if share <= MOST_TIME and width <= MOST_WIDTH else 1


if __name__ == "__main__":
    sys.exit(main())
