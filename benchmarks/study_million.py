"""`extract` and `compare` on a million made-up rows: within 30 s and 2 GB, and linear from a tenth.

    python benchmarks/study_million.py [--rows 1000000] [--shape setups|kernels] [--format csv|db]

The table grows by setups of 2,500 kernels, or by the kernels of two setups.
"""

import argparse
import csv
import os
import random
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

MOST_SECONDS, MOST_BYTES = 30, 2e9
MOST_GROWTH = 1.3  # of the time a row
SLOTS = 2
HEADER = (
    "row_kind,experiment,setup,model,language,kernel,slot,machine,dtype,attempt,status,baseline,"
    "baseline_ms,candidate_ms,graded_at,tokens_fresh_input,tokens_cached_input,tokens_output"
)


def rows(count, shape):
    """An answer and an episode for each slot, in random order, with distinct times and dates."""
    rng, episodes = random.Random(0), count // 2
    kernels = episodes // SLOTS // 2
    kernels = min(2500, kernels) if shape == "setups" else kernels
    for number in rng.sample(range(episodes), episodes):
        cell, slot = divmod(number, SLOTS)
        model, kernel = divmod(cell, kernels)
        names = ["big", f"big-m{model}-cuda", f"m{model}", "cuda", f"kernel_{kernel}", slot]
        names += ["H100", "float32"]
        solved = rng.random() < 0.8
        times = [rng.lognormvariate(0, 0.1), rng.lognormvariate(0, 1) if solved else ""]
        graded = datetime.fromtimestamp(1.7e9 + number, UTC).isoformat()
        yield ["answer", *names, 1, "solved" if solved else "failed", "torch", *times, graded]
        yield ["episode", *names, *[""] * 6, *(rng.randrange(1, 10**5) for _ in range(3))]


def measured(folder, *words):
    """Seconds and peak resident bytes of one command, start-up included."""
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-m", "kerneljudge", *words], cwd=folder, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"kerneljudge {words[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def both_commands(count, shape, suffix):
    with tempfile.TemporaryDirectory() as folder:
        with (Path(folder) / "source.csv").open("w", newline="") as file:
            file.write(HEADER + "\r\n")
            csv.writer(file).writerows(rows(count, shape))
        table, pair = f"table.{suffix}", "big-m0-cuda:big-m1-cuda"
        return {
            "extract": measured(folder, "extract", "source.csv", "--out", table),
            "compare": measured(
                folder, "compare", "--observations", table, "--pair", pair, "--out", "c"
            ),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--shape", choices=["setups", "kernels"], default="setups")
    parser.add_argument("--format", choices=["csv", "db"], default="csv")
    options = parser.parse_args()
    sizes = (options.rows // 10, options.rows)
    small, large = (both_commands(count, options.shape, options.format) for count in sizes)
    met = True
    for name, (seconds, peak) in large.items():
        for count, (taken, held) in zip(sizes, (small[name], large[name]), strict=True):
            print(f"{name} {count:>9,} rows: {taken:5.1f} s, {held / 1e9:.2f} GB")
        growth = seconds / small[name][0]
        print(f"{name}: ten times the rows take {growth:.1f} times as long")
        met &= seconds <= MOST_SECONDS and peak <= MOST_BYTES and growth <= 10 * MOST_GROWTH
    print(f"together: {sum(seconds for seconds, _ in large.values()):.1f} s")
    print(f"at {options.rows:,} rows, each command is {'within' if met else 'NOT within'} limits")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
