"""What a further sample of a problem or an operator costs, and how soon a wrong one is rejected.

python benchmarks/judge_samples.py [PROBLEM SOLUTION [--shrink]]
"""

import argparse
import statistics
import sys
import time
from functools import partial
from pathlib import Path

from measuring import measure

import kerneljudge

EXAMPLES = Path(__file__).parents[1] / "examples/problems"
WRONG = "def relu_kernel_impl(x):\n    return x.abs()\n"
PRODUCT = "def mm_kernel_impl(a, b):\n    return a[None].bmm(b[None])[0]\n"
REPEATS = 5


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compare_samples(judge, kernel, text):
    grade = partial(judge.grade, kernel)
    print(f"{kernel}: the solution's verdict is {grade(text).verdict}.")
    pairs = [
        [seconds(partial(grade, f"{text}\n# {sample}", seed=seed)) for sample in range(2)]
        for seed in range(REPEATS)
    ]
    first, further = map(statistics.median, zip(*pairs, strict=True))
    print(f"A first sample: {first:.2f} s. A further one: {further / first:.2f} of that.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problem", nargs="?", default=EXAMPLES / "level1/2_Linear_Norm_ReLU.py")
    solution = EXAMPLES / "solutions/level_1_problem_2_sample_0_kernel.py"
    parser.add_argument("solution", nargs="?", default=solution)
    parser.add_argument("--shrink", action="store_true")
    options = parser.parse_args()
    text = Path(options.solution).read_text(encoding="utf-8")
    with kerneljudge.Judge(sandbox=False, shrink=options.shrink, allow_delegation=True) as judge:
        compare_samples(judge, Path(options.problem), text)
        compare_samples(judge, "mm", PRODUCT)
        reject = partial(judge.grade, "relu", WRONG, fail_fast=True)
        assert reject().verdict == "wrong"
        rejection = statistics.median(seconds(reject) for _ in range(REPEATS))
    imports = (measure([sys.executable, "-c", "import torch"]).seconds for _ in range(3))
    print(f"A rejection: {rejection / statistics.median(imports):.3f} imports of torch.")


if __name__ == "__main__":
    main()
