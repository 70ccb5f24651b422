"""Does `bench` find every benchmark that asv finds, under the same name and with as many cells?

    python benchmarks/bench_asv_discovery.py --asv PATH/TO/asv SUITE [SUITE ...]

A SUITE is a folder with asv.conf.json, in a git repository. asv's environment must hold the same
packages as this one.
"""

import argparse
import json
import math
import sys
from pathlib import Path

from bench_asv import run_asv, run_bench


def compare(asv, suite):
    _, files = run_asv(asv, suite, "--bench", "just-discover")
    theirs = {
        name: math.prod(map(len, found["params"]))
        for name, found in files["benchmarks.json"].items()
        if name != "version" and all(found["params"])  # asv also lists those without any cell
    }
    _, document = run_bench(suite, "--list")
    ours = {found["name"]: len(found["cells"]) for found in document["benchmarks"]}
    differing = sorted(name for name in theirs | ours if theirs.get(name) != ours.get(name))
    for name in differing:
        print(f"  {name}: asv has {theirs.get(name, 0)} cells, kerneljudge {ours.get(name, 0)}")
    for warning in document["warnings"]:
        print(f"  {warning}")
    summary = {"asv": len(theirs), "kerneljudge": len(ours), "cells": sum(ours.values())}
    print(f"{suite}: {json.dumps(summary)}, {len(differing)} differ")
    return not differing


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", type=Path, nargs="+")
    parser.add_argument("--asv", required=True, help="the asv command")
    options = parser.parse_args()
    same = [compare(options.asv, suite.resolve()) for suite in options.suites]
    return 0 if all(same) else 1


if __name__ == "__main__":
    sys.exit(main())
