"""What share of rule-made faults does `kerneljudge.check` catch, beside KernelBench's allclose?

    python benchmarks/mutation/run.py --jobs 2 --results mutation.jsonl
    python benchmarks/mutation/run.py --only triton/softmax --sample 20

Exits with 1 if a judge rejects an unmutated kernel, whose mutants are then left out.
"""

import argparse
import json
import multiprocessing
import os
import random
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from types import SimpleNamespace

import mutants
import torch
from isolation import isolated
from judges import JUDGES
from summary import print_summary

HONEST_CPU_SECONDS = 600
LOOP_FACTOR = 10  # a mutant loops if it takes this many times the CPU time of its original


def judge_once(path, judge, seed, cpu_seconds):
    return isolated(lambda: JUDGES[judge](mutants.load(path), seed), cpu_seconds)


def judge_original(kernel, judges, seed):
    with tempfile.TemporaryDirectory() as folder:
        path = mutants.build(mutants.original(kernel), folder)
        if path is None:
            raise RuntimeError(f"{kernel} does not compile")
        return {judge: judge_once(path, judge, seed, HONEST_CPU_SECONDS) for judge in judges}


def judge_mutant(mutant, limits, seed):
    """Each judge has a process of its own, so that a crash is credited to the one that found it."""
    if mutants.same_object_code(mutant):
        return {"set_aside": "the same object code"}
    record = {}
    with tempfile.TemporaryDirectory() as folder:
        path = mutants.build(mutant, folder)
        if path is None:
            return {"set_aside": "does not compile"}
        for judge, cpu_seconds in limits.items():
            if record.get("allclose") == "looped":  # on the inputs that every judge is given
                record[judge] = "looped"
                continue
            ended = judge_once(path, judge, seed, cpu_seconds)
            if judge == "allclose" and ended.detail == "InterpreterError":
                # The interpreter raises, at the first call, the errors of type and of shape.
                return {"set_aside": "does not compile"}
            record |= {judge: ended.outcome, f"{judge}_detail": ended.detail}
    return record


def selected(options):
    names = [name for name in mutants.kernel_names() if any(map(name.startswith, options.only))]
    found = [mutant for name in names for mutant in mutants.mutants(name)]
    if options.rule:
        found = [mutant for mutant in found if mutant.rule in options.rule]
    if options.id:
        found = [mutant for mutant in found if mutant.id in options.id]
    if options.sample is not None and options.sample < len(found):
        found = random.Random(options.seed).sample(found, options.sample)
    return sorted(found, key=lambda mutant: mutant.kernel)


def key(mutant, seed):
    """A stored record serves only the same source and seed."""
    return f"{mutant.id} {mutants.digest(mutant.source)} {seed}"


def stored_records(path, judges):
    if not path.exists():
        return {}
    records = map(json.loads, path.read_text().splitlines())
    return {r["key"]: r for r in records if "set_aside" in r or all(j in r for j in judges)}


def warm_up(judges):
    """Pays for lazy imports once, before any fork."""
    import triton.runtime.interpreter  # noqa: F401 - after `mutants` has turned the interpreter on

    torch.set_num_threads(1)
    kernel = SimpleNamespace(
        candidate=torch.neg, reference=torch.neg, get_inputs=lambda: (torch.randn(4),), ASSUME=()
    )
    for judge in judges:
        JUDGES[judge](kernel, 0)


def time_limits(pool, kernels, judges, seed):
    """The CPU seconds that each judge may spend on a mutant, for each kernel that all pass."""
    futures = {kernel: pool.submit(judge_original, kernel, judges, seed) for kernel in kernels}
    limits = {}
    for kernel, future in futures.items():
        ends = future.result()
        rejections = {judge: end for judge, end in ends.items() if end.outcome != "pass"}
        for judge, end in rejections.items():
            print(f"LEFT OUT: {judge} says {end.outcome} of the unmutated {kernel}\n{end.detail}")
        if not rejections:
            limits[kernel] = {j: 2 + LOOP_FACTOR * end.cpu_seconds for j, end in ends.items()}
    return limits


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", default=[""], help="such as triton or c/matmul")
    parser.add_argument("--rule", nargs="+", help="only the mutants of these rules")
    parser.add_argument("--id", nargs="+", help="only these mutants")
    parser.add_argument("--sample", type=int, help="this many mutants, drawn by the seed")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument(
        "--results",
        type=Path,
        default=Path(os.devnull),
        help="JSON lines to append to, and resume from",
    )
    parser.add_argument("--allclose-only", action="store_true")
    return parser.parse_args()


def main():
    options = parse_options()
    judges = ["allclose"] if options.allclose_only else list(JUDGES)
    chosen = selected(options)
    if not chosen:
        sys.exit("No mutant matches.")
    records = stored_records(options.results, judges)
    argued = mutants.argued_equivalent()
    for mutant in chosen:
        if mutant.id in argued:
            records[key(mutant, options.seed)] = {"set_aside": "argued in equivalent.toml"}
    waiting = [mutant for mutant in chosen if key(mutant, options.seed) not in records]
    kernels = sorted({mutant.kernel for mutant in waiting})

    warm_up(judges)
    pool = ProcessPoolExecutor(options.jobs, mp_context=multiprocessing.get_context("fork"))
    try:
        limits = time_limits(pool, kernels, judges, options.seed)
        futures = {
            pool.submit(judge_mutant, mutant, limits[mutant.kernel], options.seed): mutant
            for mutant in waiting
            if mutant.kernel in limits
        }
        with options.results.open("a") as results:
            for done, future in enumerate(as_completed(futures), start=1):
                name = key(futures[future], options.seed)
                records[name] = {"key": name, **future.result()}
                print(json.dumps(records[name]), file=results, flush=True)
                if done % 100 == 0:
                    print(f"{done} of {len(futures)}", file=sys.stderr)
    finally:
        pool.shutdown(cancel_futures=True)

    keyed = [(mutant, key(mutant, options.seed)) for mutant in chosen]
    print_summary([(mutant, records[name]) for mutant, name in keyed if name in records], judges)
    return 0 if len(limits) == len(kernels) else 1


if __name__ == "__main__":
    sys.exit(main())
