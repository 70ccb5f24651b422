"""Judge a random sample of published CUDA solutions on the CPU, against their verdicts on a GPU.

    python benchmarks/cuda_sweep.py CHECKOUT results.jsonl [--count 300] [--passed]

CHECKOUT is of github.com/yenhao-huang/KernelBench. Solutions already in the results are kept, so
a sweep can be stopped and continued. Level 4 is left out: its problems download their models.
"""

import argparse
import json
import random
import statistics
import subprocess
import sysconfig
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
from torch.utils.cpp_extension import include_paths

from kerneljudge.core.settings import Settings
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan
from kerneljudge.process.server import Server
from kerneljudge.runtimes.cuda.toolkit import nvcc

MACHINE_FAULTS = ("out of memory", "timed out", "No space", "returned None", "Kernel not found")


def published(checkout):
    """Each distinct solution: its file, its problem's, and what KernelBench's check said."""
    runs = []
    for results in sorted(checkout.glob("runs/*/eval_results.json")):
        for problem, samples in json.loads(results.read_text()).items():
            for file in results.parent.glob(f"level_*_problem_{problem}_sample_0_kernel.py"):
                runs.append((file, int(file.name.split("_")[1]), problem, samples[0]))
    for results in sorted(checkout.glob("runs/*/results.jsonl")):
        for row in map(json.loads, results.read_text().splitlines()):
            level, problem = row["level"], row["problem_id"]
            file = results.parent / f"generated_kernels/level_{level}/problem_{problem}.py"
            if file.exists() and row.get("eval_result"):
                runs.append((file, level, problem, row["eval_result"]))
    distinct = {}
    for file, level, problem, result in runs:
        if level < 4:
            (path,) = checkout.glob(f"KernelBench/level{level}/{problem}_*.py")
            distinct.setdefault((path, file.read_text().strip()), (file, path, result))
    return list(distinct.values())


def gpu_verdict(result):
    said = " ".join(str(value) for key, value in result["metadata"].items() if "trace" not in key)
    if result["correctness"]:
        return "passed", ""
    return "machine" if any(fault in said for fault in MACHINE_FAULTS) else "failed", said[:400]


def cpu_seconds():
    """Of this process and all that it has started."""
    total, own = 0, psutil.Process()
    for process in [own, *own.children(recursive=True)]:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def workers_peak_mib(done):
    """Of the largest process that builds or runs a kernel, until `done` is set."""
    peak = 0
    while not done.wait(0.5):
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss >> 20)
    return peak


def usual_build_seconds():
    """The CPU time that nvcc takes over `torch/extension.h` alone, the least of any usual build."""
    headers = [*include_paths(), sysconfig.get_path("include")]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cu").write_text("#include <torch/extension.h>\n__global__ void k() {}\n")
        flags = ["-c", "-std=c++20", "--expt-relaxed-constexpr", *(f"-I{h}" for h in headers)]
        start = cpu_seconds()
        subprocess.run([nvcc(), *flags, "k.cu"], cwd=folder, check=True)
        return cpu_seconds() - start


def judge(file, problem, server):
    settings = Settings(
        problems=problem, shrink=True, no_timing=True, allow_delegation=True, seed=1
    )
    start = cpu_seconds()
    plan = make_plan(str(file), settings)
    with ThreadPoolExecutor(1) as pool:
        done = threading.Event()
        peak = pool.submit(workers_peak_mib, done)
        record = grade(plan.tasks[0], plan.settings, server, fail_fast=True)
        done.set()
    return {
        "verdict": record.verdict.value,
        "case": record.failures[0].case if record.failures else None,
        "reason": (record.reason or "")[:600],
        "labels": record.labels,
        "cases": [record.passed, record.unjudged, record.total],
        "cpu_seconds": round(cpu_seconds() - start, 1),
        "peak_mib": peak.result(),
    }


def summarise(rows):
    for (gpu, verdict), count in sorted(Counter((r["gpu"], r["verdict"]) for r in rows).items()):
        print(f"{gpu:8} on the GPU, {verdict:9} here: {count}")
    judged = [row for row in rows if row["verdict"] != "untested"]
    failed = [row for row in rows if row["gpu"] == "failed"]
    caught = [row for row in failed if row["verdict"] not in ("pass", "untested")]
    print(f"A verdict about the kernel: {len(judged)} of {len(rows)}")
    print(f"Failed there and here: {len(caught)} of {len(failed)}")
    for name, chosen in ("all", rows), ("passing", [r for r in rows if r["verdict"] == "pass"]):
        seconds = statistics.median([row["cpu_seconds"] for row in chosen] or [0])
        peak = statistics.median([row["peak_mib"] for row in chosen] or [0])
        print(f"The median verdict, {name}: {seconds:.1f} s of CPU time, {peak:.0f} MiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--passed", action="store_true", help="only those that passed on the GPU")
    options = parser.parse_args()
    solutions = published(options.checkout)
    if options.passed:
        solutions = [solution for solution in solutions if solution[2]["correctness"]]
    random.Random(1).shuffle(solutions)
    options.results.touch()
    rows = [json.loads(line) for line in options.results.read_text().splitlines()]
    with Server.start(sandbox=True) as server, options.results.open("a") as results:
        for file, problem, result in solutions[: options.count]:
            name = str(file.relative_to(options.checkout))
            if all(row["solution"] != name for row in rows):
                gpu, said = gpu_verdict(result)
                row = {"solution": name, "gpu": gpu, "gpu_said": said}
                rows.append(row | judge(file, problem, server))
                print(json.dumps(rows[-1]), file=results, flush=True)
    print(f"{len(rows)} of {len(solutions)} solutions")
    summarise(rows)
    print(f"CPU time of nvcc with torch/extension.h: {usual_build_seconds():.0f} s")


if __name__ == "__main__":
    main()
