"""Does a speedup from `run`, `Judge` and `solve` repeat, and does it survive a busy machine?

    python benchmarks/timing_repeats.py [PART ...] [--runs N] [--before SOURCE_FOLDER]

repeats    six unlike pairs, 20 runs of each: do the intervals hold each pair's median?
           With --before, the same timing by an older kerneljudge, from its `src`, for the cost.
busy       beside one and two busy processes, 25 runs each: is any verdict the idle one's opposite?
identical  100 runs of PyTorch's operators against themselves
apart      20 runs of 100 products against 103
warm_up    a kernel that takes 3 ms for its first 150 ms and 2 ms after, against 2 ms

All parts share one fork server. Exits 1 if a target is missed.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from kerneljudge.config import JUDGE_ENVIRONMENT

ARGUMENTS = {
    "relu.default": "T([256, 1024], f32),",
    "argmax.default": "T([256, 1024], f32), -1",
    "_softmax.default": "T([64, 1024], f32), -1, False",
    "silu.default": "T([128, 1024], f32),",
    "tanh.default": "T([64, 1024], f32),",
    "mm.default": "T([64, 128], f32), T([128, 64], f32)",
}
# A kernel's builds are kept between its processes in this folder.
IN_C = """
import ctypes, os, subprocess, torch
folder = os.environ["TORCH_EXTENSIONS_DIR"]
file = os.path.join(folder, "kernel.so")
if not os.path.exists(file):
    os.makedirs(folder, exist_ok=True)
    command = ["cc", "-O3", "-march=native", "-shared", "-fPIC", "-xc", "-", "-o", file]
    subprocess.run(command, input={code!r}.encode(), check=True)
run = ctypes.CDLL(file).run
run.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_long, ctypes.c_long]
def kernel(x, *_):
    out = {out}
    run(x.data_ptr(), out.data_ptr(), *x.shape)
    return out
"""
RELU = """void run(float *restrict x, float *restrict y, long m, long n) {
    for (long i = 0; i < m * n; i++) y[i] = x[i] < 0 ? 0 : x[i]; }"""
ARGMAX = """void run(float *x, long *y, long m, long n) {
    for (long i = 0; i < m; i++, x += n) {
        float most = x[0]; y[i] = 0;
        for (long j = 1; j < n; j++) if (x[j] > most) most = x[j], y[i] = j; } }"""
UNLIKE = {
    "relu.default": IN_C.format(code=RELU, out="torch.empty_like(x)"),
    "argmax.default": IN_C.format(code=ARGMAX, out="torch.empty(len(x), dtype=torch.int64)"),
    "_softmax.default": "def kernel(x, dim, _):\n"
    "    e = (x - x.amax(dim, keepdim=True)).exp()\n"
    "    return e / e.sum(dim, keepdim=True)",
    "silu.default": "def kernel(x): return x * x.sigmoid()",
    "tanh.default": "import numpy, torch\n"
    "def kernel(x): return torch.from_numpy(numpy.tanh(x.numpy()))",
    "mm.default": "def kernel(a, b): return (a[:, :, None] * b).sum(1)",
}
PRODUCTS = """
import torch
class {name}(torch.nn.Module):
    def forward(self, x):
        for _ in range({count}):
            result = torch.mm(x, x)
        return result
def get_inputs(): return [torch.randn(32, 32)]
def get_init_inputs(): return []
"""
SLOW_START = """
import time, torch
class {name}(torch.nn.Module):
    calls = 0
    def forward(self, x):
        {name}.calls += 1
        end = time.perf_counter() + (0.003 if {name}.calls <= {slow_calls} else 0.002)
        while time.perf_counter() < end:
            pass
        return 2 * x
def get_inputs(): return [torch.randn(64)]
def get_init_inputs(): return []
"""


class Grader:
    """Judges in this process, with one fork server."""

    def __init__(self, folder, closing):
        from kerneljudge.judge.guards import probes as guards
        from kerneljudge.process.server import Server

        guards.check_races = lambda *_: None  # it takes as long as the timing, and is no part of it
        self._folder, self._server = folder, closing.enter_context(Server.start())

    def grade(self, problem, source, timing):
        from kerneljudge.core.settings import Settings
        from kerneljudge.judge.grading import grade
        from kerneljudge.judge.plan import make_plan

        if isinstance(problem, Path):
            candidate = file = self._folder / "solution.py"
            flags = {"problems": problem, "allow_delegation": True}
        else:
            name, candidate = problem.removeprefix("aten.").replace(".", "__"), self._folder / "k"
            file = candidate / name / f"{name}_implementation_v1.py"
            trace = (self._folder / "trace.txt",)
            flags = {
                "ops": (problem,),
                "trace": trace,
                "suite": ("trace",),
                "allow_delegation": True,
            }
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(source)
        plan = make_plan(str(candidate), Settings(no_timing=not timing, **flags).resolved())
        return grade(plan.tasks[0], plan.settings, self._server)


def graded(judge, problem, source, timing=True):
    """The speedup, which is None if it was withheld, and the seconds taken."""
    if isinstance(problem, str):
        source += f"\n{problem.replace('.', '__')}_kernel_impl = kernel\n"
        problem = f"aten.{problem}"
    start = time.perf_counter()
    grade = judge.grade(problem, source, timing=timing)
    if grade.verdict != "pass":
        sys.exit(f"{problem}: {grade}")
    return grade.speedup, time.perf_counter() - start


def check_seconds(judge):
    """What each pair costs without timing, once it is warm."""
    return {
        op: min(graded(judge, op, source, timing=False)[1] for _ in range(2))
        for op, source in UNLIKE.items()
    }


def in_turn(judge, runs):
    """Each pair's results. The pairs take turns, so each one's runs spread over the whole time."""
    found = {op: [] for op in UNLIKE}
    for _ in range(runs):
        for op, source in UNLIKE.items():
            found[op].append(graded(judge, op, source))
    return found


def timing_seconds(found, checks):
    return sum(statistics.median(s for _, s in found[op]) - checks[op] for op in UNLIKE)


def repeats(judge, options):
    checks = check_seconds(judge)
    found = in_turn(judge, options.runs or 20)
    holds, reaches, total = [], [], sum(map(len, found.values()))
    for op, results in found.items():
        if not (speeds := [speed for speed, _ in results if speed]):
            continue
        middle = statistics.median(speed.value for speed in speeds)
        held = [speed.low <= middle <= speed.high for speed in speeds]
        reach = [(speed.high - speed.low) / 2 / speed.value for speed in speeds]
        scatter = statistics.pstdev(math.log(speed.value) for speed in speeds)
        print(
            f"  {op:17} {middle:6.3f}x, runs scatter by {scatter:5.1%}; "
            f"{sum(held)} of {len(held)} hold it, at ±{statistics.median(reach):.1%}"
        )
        holds, reaches = holds + held, reaches + reach
    share, reach = sum(holds) / total, statistics.median(reaches or [math.inf])
    print(
        f"repeats: {share:.0%} of {total} runs hold their pair's median (target: at least 85%), "
        f"at a median half-width of {reach:.1%} (at most 10%); {total - len(holds)} were withheld"
    )
    seconds, ratio = timing_seconds(found, checks), 0.0
    print(f"repeats: timing takes {seconds / len(UNLIKE):.2f} s a pair", flush=True)
    if options.before:
        command = [sys.executable, __file__, "cost", "--runs", str(min(3, options.runs or 3))]
        variables = os.environ | {"PYTHONPATH": str(options.before)}
        ratio = seconds / json.loads(subprocess.check_output(command, env=variables))
        print(f"repeats: that is {ratio:.2f} times as long as before (at most 3)")
    return share >= 0.85 and reach <= 0.1 and ratio <= 3


def cost(_, options):
    """For --before, through the interface that every version has."""
    from kerneljudge import Judge

    trace = options.folder / "trace.txt"
    with Judge(sandbox=False, trace=trace, suite="trace", allow_delegation=True) as judge:
        checks = check_seconds(judge)
        print(timing_seconds(in_turn(judge, options.runs), checks))
    return True


def busy(judge, options):
    idle = {op: results[0][0] for op, results in in_turn(judge, 1).items()}
    decided = [op for op, speed in idle.items() if speed and speed.verdict != "cannot tell"]
    if not decided:
        sys.exit("busy: no pair has a verdict to begin with. Is the machine idle?")
    outcomes = Counter()
    with ExitStack() as closing:
        for _ in range(2):
            spinner = subprocess.Popen([sys.executable, "-c", "while True: pass"])
            closing.enter_context(spinner)
            closing.callback(spinner.kill)
            for run in range(options.runs or 25):
                op = decided[run % len(decided)]
                speed, _ = graded(judge, op, UNLIKE[op])
                if speed is None or speed.verdict == "cannot tell":
                    outcomes["cannot tell" if speed else "withheld"] += 1
                else:
                    outcomes["same" if speed.verdict == idle[op].verdict else "opposite"] += 1
    print(
        f"busy: {outcomes['opposite']} of {outcomes.total()} verdicts are the idle one's opposite "
        f"(target: none); {dict(outcomes)}"
    )
    return not outcomes["opposite"]


def identical(judge, options):
    ops, verdicts = ["silu.default", "_softmax.default", "relu.default"], Counter()
    for run in range(options.runs or 100):
        op = ops[run % len(ops)]
        speed, _ = graded(judge, op, f"import torch\nkernel = torch.ops.aten.{op}")
        verdicts[speed.verdict if speed else "withheld"] += 1
    changed = verdicts["faster"] + verdicts["slower"]
    timed = changed + verdicts["cannot tell"]
    print(f"identical: {changed} of {timed} called changed (target: at most 1%); {dict(verdicts)}")
    return timed > 0 and changed <= 0.01 * timed


def apart(judge, options):
    problem = options.folder / "1_Products.py"
    problem.write_text(PRODUCTS.format(name="Model", count=103))
    source = PRODUCTS.format(name="ModelNew", count=100)
    speeds = [graded(judge, problem, source)[0] for _ in range(options.runs or 20)]
    timed = [speed for speed in speeds if speed]
    found = sum(speed.verdict == "faster" for speed in timed)
    value = statistics.median([speed.value for speed in timed] or [math.nan])
    print(
        f"apart: {found} of {len(speeds)} found (target: at least 90%), at {value:.3f}x; "
        f"{len(speeds) - len(timed)} were withheld"
    )
    return found >= 0.9 * len(speeds)


def warm_up(judge, options):
    problem = options.folder / "2_Steady.py"
    problem.write_text(SLOW_START.format(name="Model", slow_calls=0))
    source = SLOW_START.format(name="ModelNew", slow_calls=50)
    speed, _ = graded(judge, problem, source)
    print(f"warm_up: {speed or 'withheld'} (target: within 2% of 1x)")
    return speed is not None and abs(speed.value - 1) <= 0.02


def main():
    parts = {part.__name__: part for part in (repeats, busy, identical, apart, warm_up, cost)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "parts", nargs="*", default=["repeats", "identical", "apart", "warm_up", "busy"]
    )
    parser.add_argument("--runs", type=int)
    parser.add_argument("--before", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as closing:
        options.folder, trace = Path(folder), Path(folder, "trace.txt")
        lines = (
            f"Operator: aten.{op}\ncnt: 1, (({args}), {{}})\n" for op, args in ARGUMENTS.items()
        )
        trace.write_text("".join(lines))
        os.environ.update(JUDGE_ENVIRONMENT | os.environ)
        judge = None if options.parts == ["cost"] else Grader(options.folder, closing)
        met = []
        for name in options.parts:
            start = time.perf_counter()
            met.append(parts[name](judge, options))
            print(f"({name} took {time.perf_counter() - start:.0f} s)", file=sys.stderr)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
