"""What a trainer's usual load costs: a group of 16 honest samples of one problem.

python benchmarks/judge_samples.py [--before SOURCE_FOLDER]

With --before, an older kerneljudge grades the same groups, from its `src`. Also: how soon a wrong
sample is rejected.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from measuring import measure

import kerneljudge

EXAMPLES = Path(__file__).parents[1] / "examples"
NORM = EXAMPLES / "demo/triton_norm_fixed.py"
SOLUTION = EXAMPLES / "problems/solutions/level_1_problem_2_sample_0_kernel.py"
GROUPS = {
    "a model, in PyTorch": (EXAMPLES / "problems/level1/2_Linear_Norm_ReLU.py", SOLUTION),
    "an operator, in PyTorch": ("mm", "def mm_kernel_impl(a, b): return a[None].bmm(b[None])[0]"),
    "a function, in Triton": (NORM, NORM),
}
WRONG = "def relu_kernel_impl(x):\n    return x.abs()\n"
SAMPLES, REPEATS = 16, 5


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def grade_group(judge, problem, solution, count):
    text = solution.read_text(encoding="utf-8") if isinstance(solution, Path) else solution
    # No two are the same text, or one's builds would serve the others.
    samples = [f"{text}\n# {time.time_ns()} {number}" for number in range(count)]
    grades = [judge.grade(problem, sample, seed=count) for sample in samples]
    assert all(grade.verdict == "pass" for grade in grades), grades


def group_seconds():
    found = {}
    with kerneljudge.Judge(sandbox=False, allow_delegation=True) as judge:
        for name, group in GROUPS.items():
            grade_group(judge, *group, 1)
            found[name] = seconds(partial(grade_group, judge, *group, SAMPLES))
    return found


def rejection_in_imports():
    with kerneljudge.Judge(sandbox=False) as judge:
        reject = partial(judge.grade, "relu", WRONG, fail_fast=True)
        assert reject().verdict == "wrong"
        rejection = statistics.median(seconds(reject) for _ in range(REPEATS))
    imports = (measure([sys.executable, "-c", "import torch"]).seconds for _ in range(3))
    return rejection / statistics.median(imports)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--before", type=Path)
    parser.add_argument("--json", action="store_true", help="print the groups' seconds only")
    options = parser.parse_args()
    now, before = group_seconds(), {}
    if options.json:
        print(json.dumps(now))
        return
    if options.before:
        variables = os.environ | {"PYTHONPATH": str(options.before)}
        command = [sys.executable, __file__, "--json"]
        before = json.loads(subprocess.check_output(command, env=variables))
    for name, taken in now.items():
        gain = f", {before[name] / taken:.2f} times as fast as before" if before else ""
        print(f"{SAMPLES} samples of {name}: {taken:.1f} s{gain}")
    print(f"A rejection: {rejection_in_imports():.3f} imports of torch.")


if __name__ == "__main__":
    main()
