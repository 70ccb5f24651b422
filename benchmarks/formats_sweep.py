"""Judge every problem of a published set, shrunk, with a solution whose verdict is known.

    python benchmarks/formats_sweep.py definitions CHECKOUT/flashinfer_trace [--solution zeros]
    python benchmarks/formats_sweep.py gpumode CHECKOUT/problems/pmpp_v2 [--solution zeros]
    python benchmarks/formats_sweep.py labelled CHECKOUT/problems
    python benchmarks/formats_sweep.py webnn CHECKOUT/tests/wpt_data/conformance

`definitions` takes FlashInfer-Bench's and SOL-ExecBench's. `webnn` holds the vectors' expected
values against our truth, and runs no candidate.
"""

import argparse
import json
import random
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import torch

from kerneljudge.core.registry import open_problem
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.flashinfer.files import find_definitions
from kerneljudge.judge import loop
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.repeatable import run_repeatably
from kerneljudge.numerics.tensors import map_tensors
from kerneljudge.process.server import Server

ZEROS = "def run(*arguments):\n    for output in arguments[{count}:]:\n        output.zero_()\n"
SUBMISSIONS = {
    "reference": "from reference import ref_kernel as custom_kernel\n",
    "zeros": "import torch\nfrom reference import ref_kernel\n\n"
    "def custom_kernel(data):\n    return ref_kernel(data).zero_()\n",
}


def definitions(options, folder):
    for name, file in find_definitions(options.path)[0].items():
        definition = json.loads(file.read_text())
        zeros = options.solution == "zeros"
        code = ZEROS.format(count=len(definition["inputs"])) if zeros else definition["reference"]
        solution = {
            "name": options.solution,
            "definition": name,
            "spec": {"entry_point": "main.py::run", "destination_passing_style": zeros},
            "sources": [{"path": "main.py", "content": code}],
        }
        (folder / f"{name}.json").write_text(json.dumps(solution))
        yield name, folder / f"{name}.json", file


def gpumode(options, folder):
    (folder / "submission.py").write_text(SUBMISSIONS[options.solution])
    for task in sorted(options.path.rglob("task.yml")):
        yield str(task.parent.relative_to(options.path)), folder / "submission.py", task.parent


def labelled(options, folder):
    for file in sorted(options.path.glob("pmpp*/*/solutions/*/*.py")):
        yield str(file.relative_to(options.path)), file, file.parents[2]


def judge_all(options, runs):
    counts = Counter()
    with Server.start(False, []) as server:
        for name, solution, problem in runs:
            start = time.perf_counter()
            settings = Settings(
                problems=problem,
                shrink=not options.whole,
                no_timing=True,
                allow_delegation=True,
                seed=options.seed,
            )
            plan = make_plan(str(solution), settings)
            record = grade(plan.tasks[0], plan.settings, server)
            weak = " (weak)" if "weak" in record.labels else ""
            own = record.own_check and ("accepts" if record.own_check.accepts else "rejects")
            counts[f"{record.verdict}{weak}"] += 1
            print(
                f"{name}: {record.verdict}{weak}, {record.passed}/{record.total} cases, own check "
                f"{own}, {time.perf_counter() - start:.0f} s. {(record.reason or '')[:300]}",
                flush=True,
            )
            if record.judge_failed:
                print(record.traceback)
    return counts


def judge_quickly(options, runs):
    """In this process, on each problem's first workload alone: its reference, and zeros."""
    counts = Counter()
    for name, _, path in runs:
        start = time.process_time()
        try:
            plan = make_plan("aten", Settings(problems=path, shrink=True, seed=options.seed))
            problem = open_problem(plan.tasks[0], plan.settings)
            case = next(problem.cases())
            expectation = problem.expect(case)
            own = run_repeatably(problem.baseline(), Outcome(None, *case.arguments))
            zeros = replace(own, result=map_tensors(torch.zeros_like, own.result))
            fault = expectation.check(own)
            outcome = "reference fails" if fault else "reference passes"
            outcome += ", zeros fail" if expectation.check(zeros) else ", zeros pass"
        except InputError as error:
            outcome, fault = "untested", error
        counts[outcome] += 1
        print(f"{name}: {outcome}, {time.process_time() - start:.1f} s. {fault or ''}", flush=True)
    return counts


def webnn(options):
    counts = Counter()
    plan = make_plan(
        "aten", Settings(problems=options.path, shrink=not options.whole, seed=options.seed)
    )
    for task in plan.tasks:
        problem = open_problem(replace(task, kernel=None), plan.settings)
        for case in problem.cases():  # with no slack and no excuse
            expectation, vector = problem.search.expect(case), problem.vectors[case.id]
            why = expectation.check(replace(expectation.reference, result=vector.expected()))
            counts["disagrees" if why else "agrees"] += 1
            if why:
                print(f"{vector.name}: {why}", flush=True)
    return counts


def main():
    kinds = {"definitions": definitions, "gpumode": gpumode, "labelled": labelled}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("kind", choices=[*kinds, "webnn"])
    parser.add_argument("path", type=Path)
    parser.add_argument("--solution", choices=list(SUBMISSIONS), default="reference")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of names")
    parser.add_argument("--sample", type=int, help="so many problems, chosen by the seed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--whole", action="store_true", help="do not shrink")
    parser.add_argument("--search-seconds", type=float, help="cut each search short")
    parser.add_argument("--quick", action="store_true", help="no worker, search or guards")
    options = parser.parse_args()
    if options.search_seconds is not None:
        loop.SECONDS = options.search_seconds
    if options.kind == "webnn":
        counts = webnn(options)
    else:
        with tempfile.TemporaryDirectory() as folder:
            runs = kinds[options.kind](options, Path(folder))
            runs = [run for run in runs if any(part in run[0] for part in options.only)]
            if options.sample:
                runs = sorted(random.Random(options.seed).sample(runs, options.sample))
            counts = (judge_quickly if options.quick else judge_all)(options, runs)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))


if __name__ == "__main__":
    main()
