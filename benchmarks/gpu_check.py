"""Try everything that needs a GPU, and write one report. `make gpu-check` runs this.

Steps that measure no time run side by side, and then the others one at a time. Each has a time
limit, and those add up to under eight minutes. Exits 1 if a step fails, and 2 without a GPU.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
TOGETHER_SECONDS = 240
OPERATORS = (
    "add.Tensor,gelu.default,sum.dim_IntList,_softmax.default,mm.default,"
    "convolution.default,native_layer_norm.default,topk.default,index_select.default"
)
TIMED_OPERATORS = "relu.default,_softmax.default,mm.default"
LINES_KEPT = 120
DESCRIBE = """
import sys, torch
import kerneljudge.cli, kerneljudge.judge.grading
from kerneljudge.core.devices import check_device, device_facts
check_device(sys.argv[1])
print(device_facts(sys.argv[1]).get("device", "No GPU"), "with PyTorch", torch.__version__)
"""


@dataclass(frozen=True)
class Step:
    name: str
    arguments: list[str]  # of Python
    seconds: float = TOGETHER_SECONDS
    alone: bool = False  # it reads a real clock
    compiles: bool = False  # for a real GPU. CI runs the steps that do neither on a stand-in
    # From its output: whether it is as it should be, and what to show.
    read: Callable[[str], tuple[bool, str]] = lambda output: (True, output)


@dataclass(frozen=True)
class Result:
    step: Step
    status: str
    seconds: float
    text: str


def all_steps(device):
    def run(name, *words, expected=lambda task: True, **options):
        arguments = ["-m", "kerneljudge", "run", *words, "--device", device, "--seed=1", "--json"]
        return Step(name, arguments, read=lambda output: read_run(output, expected), **options)

    def tests(name, *parts, words=(), **options):
        files = [f"tests/cuda/test_{part}_a_device.py" for part in parts]
        arguments = ["-m", "pytest", *files, *words, "-v", "--tb=short", "-rs"]
        return Step(name, [*arguments, "-p", "no:cacheprovider"], read=read_tests, **options)

    def timed(task):
        return bool(task["speedup"])

    def level(task):
        return timed(task) and task["speedup"]["verdict"] == "cannot tell"

    def example(language):
        file = f"examples/functions/{language}_attention.py"
        return run(f"example-{language}", file, "--no-timing", compiles=True)

    return [
        tests("tests", "verdicts_on", "formats_on"),
        tests("cheats", "cheats_on"),
        *(
            run(f"aten-{dtype}", "aten", "--ops", OPERATORS, "--dtype", dtype, "--no-timing")
            for dtype in ("float32", "float16", "bfloat16")
        ),
        tests("tests-compiled", "compiled_on", compiles=True),
        tests("triton-interpreter", "triton_against", compiles=True),
        tests("ptx-executor", words=["tests/cuda_cpp", "-m", "cuda"], compiles=True),
        example("triton"),
        example("cuda"),
        Step("timer", [str(ROOT / "benchmarks/gpu_timer.py"), "--device", device], 50, alone=True),
        run(
            "identical-runs",
            *("aten", "--ops", TIMED_OPERATORS, "--suite", "opinfo", "--processes", "3"),
            expected=level,
            seconds=75,
            alone=True,
        ),
        tests("tests-timed", "timing_on", seconds=95, alone=True),
    ]


def read_run(output, expected):
    tasks, lines, good = json.loads(output)["tasks"], [], []
    for task in tasks:
        good.append(task["verdict"] == "pass" and expected(task))
        cases = f"{task['passed']}/{task['total']} cases, {task['excused']} excused"
        lines.append(f"{task['name']}: {task['verdict']}, {cases}, margin {task['margin']}")
        details = [task["reason"], task["speedup"], *task["notes"], task["traceback"]]
        lines += [f"    {detail}" for detail in details if detail]
    return bool(tasks) and all(good), "\n".join(lines)


def read_tests(output):
    """A skipped test has shown nothing."""
    return " skipped" not in output.strip().splitlines()[-1], output


def run_step(step, folder, environment=os.environ):
    own = Path(tempfile.mkdtemp(dir=folder))
    # Steps that run together time nothing, and so need not wait for each other's locks.
    environment = environment | {"KERNELJUDGE_LOCKS": str(own), "PYTHONUNBUFFERED": "1"}
    environment.setdefault("OMP_NUM_THREADS", "2")
    store = ["--store", str(own / "runs.db")] if "kerneljudge" in step.arguments else []
    start = time.monotonic()
    # Files, and not pipes, which a process that was left behind would hold open.
    with (own / "output").open("w") as output, (own / "errors").open("w") as errors:
        command = [sys.executable, *step.arguments, *store]
        process = psutil.Popen(command, cwd=ROOT, env=environment, stdout=output, stderr=errors)
        try:
            code = process.wait(step.seconds)
        except psutil.TimeoutExpired:
            code = None
            end(process)
    text, complaints = ((own / name).read_text(errors="replace") for name in ("output", "errors"))
    try:
        good, text = step.read(text)
    except (ValueError, LookupError):  # it ended before it had written all
        good = False
    status = "timed out" if code is None else "passed" if good and code == 0 else "failed"
    if status != "passed":
        text = f"{last_lines(complaints)}\n{last_lines(text)}"
    result = Result(step, status, time.monotonic() - start, text.strip())
    print(f"{step.name}: {status}, {result.seconds:.0f} s", flush=True)
    return result


def end(process):
    with suppress(psutil.NoSuchProcess):
        for each in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


def last_lines(text):
    return "\n".join(text.splitlines()[-LINES_KEPT:])


def check(steps, machine, file):
    """The report is written anew after each step, so an interrupted check leaves one too."""
    results, start = {}, time.monotonic()

    def record(result):
        results[result.step.name] = result
        file.write_text(report(steps, results, machine, time.monotonic() - start))

    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(steps)) as threads:
        together = [threads.submit(run_step, step, folder) for step in steps if not step.alone]
        for future in together:
            record(future.result())
        for step in steps:
            if step.alone:
                record(run_step(step, folder))
    return all(result.status == "passed" for result in results.values())


def report(steps, results, machine, seconds):
    lines = ["# GPU check", "", f"{machine}. It took {seconds:.0f} s.", ""]
    lines += ["| Step | Result | Seconds |", "|---|---|---|"]
    for step in steps:
        result = results.get(step.name)
        cells = f"{result.status} | {result.seconds:.0f}" if result else "not run | "
        lines.append(f"| {step.name} | {cells} |")
    for result in results.values():
        lines += ["", f"## {result.step.name}: {result.status}", ""]
        lines += ["````", f"python {' '.join(result.step.arguments)}", "", result.text, "````"]
    return "\n".join(lines) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--report", type=Path, default=ROOT / "build" / "gpu-check.md")
    parser.add_argument("--only", nargs="+", choices=[step.name for step in all_steps("")])
    options = parser.parse_args()
    command = [sys.executable, "-c", DESCRIBE, options.device]
    described = subprocess.run(command, capture_output=True, text=True)
    if described.returncode:
        why = described.stderr.strip().rpartition("\n")[2].removeprefix("kerneljudge.errors.")
        print(f"Nothing was checked: this needs a GPU and kerneljudge's dependencies. {why}")
        return 2
    steps = [s for s in all_steps(options.device) if not options.only or s.name in options.only]
    passed = check(steps, described.stdout.strip(), options.report)
    print(f"The report is in {options.report}.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
