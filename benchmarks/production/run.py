"""Judge production Triton kernels, unedited, against their libraries' own references.

    python benchmarks/production/run.py FOLDER [NAME ...] [--seeds 5] [--planted]

FOLDER holds the checkouts that `loading.PACKAGES` names. This runs their code unconfined.
Each line gives a verdict, its CPU time in imports of torch, and the suggestion if there is one.
"""

import argparse
import multiprocessing
import resource
import subprocess
import sys
from pathlib import Path

import torch
from kernels import KERNELS
from loading import Libraries
from planted import PLANTED, SUGGESTED

from kerneljudge import check


def cpu_seconds():
    """Those of child processes too, in which kernels are built."""
    whose = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    return sum(sum(resource.getrusage(who)[:2]) for who in whose)


def judge(name, options, unit):
    torch.manual_seed(0)
    entry = KERNELS[name](Libraries(options.folder))
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        start = cpu_seconds()
        report = check(*entry, seed=seed)
        cost = (cpu_seconds() - start) / unit
        causes = sorted({failure.cause or "the given inputs" for failure in report.failures})
        print(f"{name} {seed}: {report.verdict}, {cost:.1f} imports, {report.suggestion}, {causes}")
        if options.reports:
            (options.reports / f"{name}.{seed}.txt").write_text(f"{report}\n")
        sys.stdout.flush()


def judge_planted(bug, options, unit):
    name, *edit = PLANTED[bug]
    torch.manual_seed(0)
    entry = KERNELS[name](Libraries(options.folder, edit))
    report = check(*entry, seed=options.first_seed, fail_fast=True, **SUGGESTED.get(name, {}))
    shown = report.failures[0].failure if report.failures else None
    print(f"{name}, {bug}: {report.verdict}", shown and f"on {shown.call}: {shown.message}"[:300])
    sys.stdout.flush()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--reports", type=Path, help="a folder for the whole reports")
    parser.add_argument("--planted", action="store_true", help="judge the planted bugs instead")
    options = parser.parse_args()
    start = cpu_seconds()
    subprocess.run([sys.executable, "-c", "import torch"], check=True)
    unit = cpu_seconds() - start
    print(f"An import of torch takes {unit:.2f} CPU seconds.", flush=True)
    work, names = (judge_planted, PLANTED) if options.planted else (judge, KERNELS)
    for name in options.names or names:  # a process each, so that none gains from another's builds
        child = multiprocessing.get_context("fork").Process(target=work, args=(name, options, unit))
        child.start()
        child.join()


if __name__ == "__main__":
    main()
