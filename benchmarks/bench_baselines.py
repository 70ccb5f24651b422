"""How often `bench --baseline` cries wolf, and how often it catches a 20% slowdown.

    python benchmarks/bench_baselines.py [--runs 40] [--workload python]

One baseline is saved, and every later run is a separate command that is compared with it. Each run
measures two cells: one as it was, and one that now does 20% more of the same work.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

MOST_FALSE_ALARMS, FEWEST_CAUGHT = 0.05, 0.9

SUITE = """
import os

{preamble}

def time_work(code):
    for _ in range(int(os.environ["STEPS"]) if code == "slowed" else 10):
        {step}

time_work.params = ["unchanged", "slowed"]
time_work.param_names = ["code"]
"""
NUMPY = "import numpy as np\nvalues = np.random.default_rng(0).random({})"
WORKLOADS = {
    "python": ("words = [str(n * 7919 % 1009) for n in range(300)]", "sorted(map(int, words))"),
    "sort": (NUMPY.format(10_000), "np.sort(values)"),
    "matmul": (NUMPY.format((96, 96)), "values @ values"),
    "memory": (NUMPY.format(2_000_000), "values.sum()"),
}


def bench(folder, steps, *flags):
    command = [sys.executable, "-m", "kerneljudge", "bench", "work.py", "--json", *flags]
    command += ["--env", f"STEPS={steps}", "--env", "OMP_NUM_THREADS=1"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return {row["params"]["code"]: row["change"] for row in json.loads(done.stdout)["results"]}


def describe(change):
    ends = " ".join(f"{change[key]:+6.1%}" for key in ("low", "value", "high"))
    return f"[{ends}] {change['verdict']:12}"


def main():
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # a run starts many processes
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--workload", choices=WORKLOADS, default="python")
    options = parser.parse_args()
    preamble, step = WORKLOADS[options.workload]
    verdicts, start = {"unchanged": Counter(), "slowed": Counter()}, time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "work.py").write_text(SUITE.format(preamble=preamble, step=step))
        bench(folder, 10, "--save-baseline", "before")
        for run in range(1, options.runs + 1):
            changes = bench(folder, 12, "--baseline", "before")
            for code, change in changes.items():
                verdicts[code][change["verdict"]] += 1
            cells = "  ".join(f"{code} {describe(change)}" for code, change in changes.items())
            print(f"{run:3}  {cells}  canary {changes['slowed']['drift']:+.0%}", flush=True)
    alarms = verdicts["unchanged"]["regressed"] + verdicts["unchanged"]["improved"]
    caught = verdicts["slowed"]["regressed"]
    print(f"\n{options.workload}: {(time.perf_counter() - start) / (options.runs + 1):.1f} s a run")
    print(f"Unchanged, called changed: {alarms} of {options.runs} {dict(verdicts['unchanged'])}")
    print(f"20% slower, caught: {caught} of {options.runs} {dict(verdicts['slowed'])}")
    met = alarms <= MOST_FALSE_ALARMS * options.runs and caught >= FEWEST_CAUGHT * options.runs
    print(f"Target (at most 5%, at least 90%): {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
