"""KernelBench, shrunk: its own models must pass, and zeros must not unless they are the answer.

    python benchmarks/model_kernelbench.py CHECKOUT/KernelBench [--only level1/19 level2 ...]

Prints a line a problem, then the counts. Two problems need `pip install einops`.
"""

import argparse
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

from kerneljudge.core.records import Kernel, Source, Verdict
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.kernelbench.files import find_problems
from kerneljudge.formats.kernelbench.plan import problem_task
from kerneljudge.judge.grading import grade
from kerneljudge.process.server import Server

TARGET = 240 / 250
SHOWN = ("A weak problem", "Not judged with")
OWN = "\nModelNew = Model\n"
ZEROS = """
class ModelNew(Model):
    def forward(self, *args):
        return torch.utils._pytree.tree_map(torch.zeros_like, super().forward(*args))
"""


def solution(file, ending):
    text = file.read_text(encoding="utf-8") + ending
    return Kernel(None, Source("solution.py", {"solution.py": text}), "ModelNew")


def judge(file, settings, server, every_zero):
    """The records of its own model and of zeros, which are always tried on a weak problem."""
    task = problem_task(file, solution(file, OWN), settings)
    zeros = replace(task, kernel=solution(file, ZEROS))
    own = grade(task, settings, server)
    is_tried = every_zero or "weak" in own.labels
    return own, grade(zeros, settings, server, fail_fast=True) if is_tried else None


def chosen(folder, only):
    prefixes = tuple(word + ("_" if "/" in word else "/") for word in only)
    return {name: file for name, file in find_problems(folder).items() if name.startswith(prefixes)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=["level1", "level2", "level3"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--every-zero", action="store_true", help="try zeros on every problem")
    options = parser.parse_args()
    settings = Settings(shrink=True, no_timing=True, seed=options.seed, timeout=1800)
    settings = replace(settings, allow_delegation=True).resolved()
    problems, passed, weak, missed = chosen(options.folder, options.only), 0, [], []
    with Server.start() as server:
        for name, file in problems.items():
            start = time.process_time()
            try:
                own, zeros = judge(file, settings, server, options.every_zero)
            except InputError as error:
                print(f"{name}: refused: {error}", flush=True)
                continue
            passed += own.verdict == Verdict.PASS
            weak += [name] * ("weak" in own.labels)
            if zeros and zeros.verdict == Verdict.PASS:
                missed.append(name)
            why = [
                own.reason,
                own.traceback,
                *(note for note in own.notes if note.startswith(SHOWN)),
            ]
            counts = f"{own.counts}, {own.excused} excused"
            seconds = f"{time.process_time() - start:.1f} s"
            shown = (
                f"{name}: {own.verdict}",
                counts,
                zeros and f"zeros {zeros.verdict}",
                seconds,
                *why,
            )
            print(*filter(None, shown), own.labels, sep="; ", flush=True)
    print(f"{passed} of {len(problems)} pass with their own model, on {os.cpu_count()} cores.")
    print(f"{len(weak)} are weak: {', '.join(weak)}")
    print(f"Zeros pass {len(missed)}: {', '.join(missed)}")
    return 0 if passed >= TARGET * len(problems) and set(missed) <= set(weak) else 1


if __name__ == "__main__":
    sys.exit(main())
