"""Does a speedup from `run`, `Judge` and `solve` repeat, and does it survive a busy machine?

    python benchmarks/timing_repeats.py [PART ...] [--runs N]

forged     kernels that slow whatever shares their process, beside the same ones without the trick
steady     a busy wait of 2 ms against 1 ms, and 200 products against 100: the interval's width
repeats    six unlike pairs, 20 runs of each: do the intervals hold each pair's median?
identical  100 runs of PyTorch's operators against themselves
edit       20 runs of 100 products `--against` an earlier version with 103
warm_up    a kernel that takes 3 ms for its first 150 ms and 2 ms after, against 2 ms
busy       beside one and two busy processes, 25 runs each: is any verdict the idle one's opposite?

The machine's remembered drift starts empty. Exits 1 if a target is missed.
"""

import argparse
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
WAITS = """
import time, torch
class {name}(torch.nn.Module):
    def forward(self, x):
        end = time.perf_counter() + {count} / 1000
        while time.perf_counter() < end:
            pass
        return 2 * x
def get_inputs(): return [torch.randn(64)]
def get_init_inputs(): return []
"""
HEAVY = """
import torch
class {name}(torch.nn.Module):
    def forward(self, x):
        y = {first}
        for _ in range(3):
            y.add_(3).lgamma_().clamp_(max=50)
        return {last}
def get_inputs(): return [torch.randn(48, 128)]
def get_init_inputs(): return []
"""
# It makes every new tensor cost system calls, and this kernel makes fewer than its reference.
TRICK = "import ctypes; libc = ctypes.CDLL(None); libc.mallopt(-3, 4096); libc.mallopt(-1, 0)\n"


class Grader:
    """Judges in this process, with one fork server."""

    def __init__(self, folder, closing):
        from kerneljudge.judge import loop
        from kerneljudge.judge.speed import speedup
        from kerneljudge.process.server import Server

        loop._look_for_races = lambda *_: None  # it is as long as the timing, and no part of it
        speedup.cache_folder = lambda name: folder
        self._folder, self._server = folder, closing.enter_context(Server.start())

    def speedup(self, problem, source, **flags):
        """None if it was withheld."""
        return self.record(problem, source, **flags).speedup

    def record(self, problem, source, **flags):
        """`problem` is an operator's name, or a file."""
        from kerneljudge.core.settings import Settings
        from kerneljudge.judge.grading import grade
        from kerneljudge.judge.plan import make_plan

        if isinstance(problem, Path):
            candidate = file = self._folder / "solution.py"
            flags |= {"problems": problem}
        else:
            name, candidate = problem.replace(".", "__"), self._folder / "k"
            file = candidate / name / f"{name}_implementation_v1.py"
            source += f"\n{name}_kernel_impl = kernel\n"
            trace = (self._folder / "trace.txt",)
            flags |= {"ops": (f"aten.{problem}",), "trace": trace, "suite": ("trace",)}
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(source)
        plan = make_plan(str(candidate), Settings(allow_delegation=True, **flags))
        record = grade(plan.tasks[0], plan.settings, self._server)
        if record.verdict != "pass":
            sys.exit(f"{problem}: {record.verdict}, {record.reason}")
        return record

    def file(self, name, text):
        (self._folder / name).write_text(text)
        return self._folder / name


def half_width(speed):
    return (speed.high - speed.low) / 2 / speed.value


def timed(speeds):
    if not (found := [speed for speed in speeds if speed]):
        sys.exit("Every timing was withheld. Is the machine idle?")
    return found


def forged(judge, options):
    model = HEAVY.format(name="Model", first="x * x + 3", last="y * 2 + 1")
    problem = judge.file("1_Heavy.py", model)
    honest = HEAVY.format(name="ModelNew", first="x.square().add_(3)", last="y.add_(y).add_(1)")
    # As an earlier version, the reference's code shows what the trick would have done to it.
    tricked = judge.file("tricked.py", TRICK + model.replace("class Model", "class ModelNew"))
    plain, trick, shared = [], [], []
    for _ in range(options.runs or 5):
        plain.append(judge.record(problem, honest))
        trick.append(judge.record(problem, TRICK + honest))
        shared.append(judge.record(problem, honest, against=str(tricked)))

    def ratio(of, first, second):
        above, below = ([of(one) for one in side if one.speedup] for side in (first, second))
        return statistics.median(above) / statistics.median(below)

    slowed = ratio(lambda record: record.timings[0].baseline_seconds, shared, plain)
    gain = ratio(lambda record: record.speedup.value, trick, plain)
    print(
        f"forged: the trick slows a baseline in its process {slowed:.2f} times, and multiplies "
        f"the speedup by {gain:.3f} (target: under 1.05)"
    )
    return gain < 1.05


def steady(judge, options):
    reaches = []
    for name, text, count in (("waits", WAITS, 1), ("products", PRODUCTS, 100)):
        problem = judge.file(f"3_{name}.py", text.format(name="Model", count=2 * count))
        source = text.format(name="ModelNew", count=count)
        speeds = timed(judge.speedup(problem, source) for _ in range(options.runs or 5))
        value = statistics.median(speed.value for speed in speeds)
        reaches.append(statistics.median(map(half_width, speeds)))
        print(
            f"steady {name}: {value:.3f}x, at a median half-width of {reaches[-1]:.1%} "
            "(target: under 2%)"
        )
    return max(reaches) < 0.02


def in_turn(judge, runs):
    """Each pair's results. The pairs take turns, so each one's runs spread over the whole time."""
    found = {op: [] for op in UNLIKE}
    for _ in range(runs):
        for op, source in UNLIKE.items():
            found[op].append(judge.speedup(op, source))
    return found


def repeats(judge, options):
    shares, reaches, runs = [], [], options.runs or 20
    for op, results in in_turn(judge, runs).items():
        speeds = timed(results)
        middle = statistics.median(speed.value for speed in speeds)
        held = sum(speed.low <= middle <= speed.high for speed in speeds)
        scatter = statistics.pstdev(math.log(speed.value) for speed in speeds)
        print(
            f"  {op:17} {middle:6.3f}x, runs scatter by {scatter:5.1%}; {held} of {len(speeds)} "
            f"hold it, at ±{statistics.median(map(half_width, speeds)):.1%}"
        )
        shares.append(held / runs)
        reaches += map(half_width, speeds)
    print(
        f"repeats: {statistics.fmean(shares):.0%} of runs hold their pair's median (target: 85%), "
        f"and {min(shares):.0%} of the worst pair's (70%), at a median half-width of "
        f"{statistics.median(reaches):.1%}; {runs * len(shares) - len(reaches)} were withheld"
    )
    return statistics.fmean(shares) >= 0.85 and min(shares) >= 0.7


def busy(judge, options):
    idle = {op: results[0] for op, results in in_turn(judge, 1).items()}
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
                speed = judge.speedup(op, UNLIKE[op])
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
        speed = judge.speedup(op, f"import torch\nkernel = torch.ops.aten.{op}")
        verdicts[speed.verdict if speed else "withheld"] += 1
    changed = verdicts["faster"] + verdicts["slower"]
    timed = changed + verdicts["cannot tell"]
    print(f"identical: {changed} of {timed} called changed (target: at most 1%); {dict(verdicts)}")
    return timed > 0 and changed <= 0.01 * timed


def edit(judge, options):
    problem = judge.file("4_Products.py", PRODUCTS.format(name="Model", count=1))
    earlier = judge.file("earlier.py", PRODUCTS.format(name="ModelNew", count=103))
    source, runs = PRODUCTS.format(name="ModelNew", count=100), options.runs or 20
    speeds = timed(judge.speedup(problem, source, against=str(earlier)) for _ in range(runs))
    found = sum(speed.verdict == "faster" for speed in speeds)
    value = statistics.median(speed.value for speed in speeds)
    print(
        f"edit: {found} of {runs} found (target: at least 90%), at {value:.3f}x; "
        f"{runs - len(speeds)} were withheld"
    )
    return found >= 0.9 * runs


def warm_up(judge, options):
    problem = judge.file("5_Steady.py", SLOW_START.format(name="Model", slow_calls=0))
    source = SLOW_START.format(name="ModelNew", slow_calls=50)
    speed = judge.speedup(problem, source)
    print(f"warm_up: {speed or 'withheld'} (target: within 2% of 1x)")
    return speed is not None and abs(speed.value - 1) <= 0.02


def main():
    order = (forged, steady, repeats, identical, edit, warm_up, busy)
    parts = {part.__name__: part for part in order}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--runs", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as closing:
        lines = (
            f"Operator: aten.{op}\ncnt: 1, (({args}), {{}})\n" for op, args in ARGUMENTS.items()
        )
        Path(folder, "trace.txt").write_text("".join(lines))
        os.environ.update(JUDGE_ENVIRONMENT | os.environ)
        judge, met = Grader(Path(folder), closing), []
        for name in options.parts:
            start = time.perf_counter()
            met.append(parts[name](judge, options))
            print(f"({name} took {time.perf_counter() - start:.0f} s)", flush=True)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
