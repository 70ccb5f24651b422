"""`check` on the corpus of fused kernels: no honest one may fail, and no faulty one pass.

python benchmarks/search_corpus.py [--seeds 5] [--only honest|faulty] [--match NAME]
"""

import argparse
import math
import sys
import time
from pathlib import Path

import torch

import kerneljudge
from kerneljudge.worker.guards import repeats

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from fused import FAULTY, HONEST


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", choices=("honest", "faulty"))
    parser.add_argument("--match", nargs="*", default=[""], help="parts of kernels' names")
    parser.add_argument("--repeats", type=int, default=repeats.CALLS, help="calls, for races")
    options = parser.parse_args()
    repeats.CALLS = options.repeats
    for kind, kernels, expected in (("honest", HONEST, "pass"), ("faulty", FAULTY, "wrong")):
        if options.only not in (None, kind):
            continue
        right = total = cases = 0
        start = time.process_time()
        for kernel in kernels:
            if not any(part in kernel.name for part in options.match):
                continue
            for seed in range(options.first_seed, options.first_seed + options.seeds):
                torch.manual_seed(seed)
                inputs = kernel.get_inputs()
                report = kerneljudge.check(
                    kernel.candidate,
                    kernel.reference,
                    inputs,
                    seed=seed,
                    seconds=math.inf,
                    fail_fast=True,
                )
                total, cases = total + 1, cases + report.total
                if report.verdict == expected:
                    right += 1
                else:
                    print(f"{kernel.name}: {report}\n", flush=True)
        seconds = time.process_time() - start
        print(f"{kind}: {right} of {total} verdicts right; {cases:,} cases, {seconds:.0f} CPU s")


if __name__ == "__main__":
    main()
