"""Triton solutions that passed on a GPU, judged on a CPU, where large problems are shrunk.

    python benchmarks/resized_solutions.py CHECKOUT [--count 40]

CHECKOUT is pavanyellow/KernelBenchFiltered. Prints a line a solution. A rejection of a resized
problem needs a look: it must be a fault that the true sizes have too.
"""

import argparse
import random
from collections import Counter
from pathlib import Path

from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan
from kerneljudge.process.server import Server


def pairs(checkout):
    for solution in sorted(checkout.glob("best_agent_solutions/level_[12]/task_*.py")):
        number = solution.stem.removeprefix("task_")
        problems = (checkout / "tasks" / solution.parent.name).glob(f"{number}_*.py")
        text = solution.read_text(encoding="utf-8")
        if "triton.jit" in text and "load_inline" not in text:
            yield from ((solution, problem) for problem in problems)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--only", nargs="+", default=[""], help="such as level_1/56_")
    options = parser.parse_args()
    found = list(pairs(options.checkout))
    random.Random(0).shuffle(found)
    verdicts = Counter()
    with Server.start(sandbox=True) as server:
        for solution, problem in found[: options.count]:
            name = f"{solution.parent.name}/{problem.stem}"
            if not name.startswith(tuple(options.only)):
                continue
            settings = Settings(problems=problem, no_timing=True, seed=1, allow_delegation=True)
            try:
                plan = make_plan(str(solution), settings)
            except InputError as error:
                print(f"{problem.stem}: refused: {error}", flush=True)
                continue
            record = grade(plan.tasks[0], plan.settings, server, fail_fast=True)
            verdicts[str(record.verdict), "resized" in record.labels] += 1
            resized = [note for note in record.notes if note.startswith("Resized")]
            print(
                name, record.verdict, record.counts, record.reason, *resized, sep="; ", flush=True
            )
    for (verdict, resized), count in sorted(verdicts.items()):
        print(f"{count} {verdict}{', resized' * resized}")


if __name__ == "__main__":
    main()
