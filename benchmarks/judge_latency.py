"""How long one verdict and `--help` take, in imports of PyTorch. Exits 1 if a target is missed."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from measuring import KERNELJUDGE, measure

import kerneljudge

EXAMPLES = Path(__file__).parents[1] / "examples" / "kernels"
SOURCES = {
    "aten.relu.default": "def relu__default_kernel_impl(x): return x.masked_fill(x < 0, 0)",
    "aten.mm.default": "def mm__default_kernel_impl(a, b): return a[None].bmm(b[None])[0]",
    "aten._log_softmax.default": (
        EXAMPLES / "_log_softmax__default" / "_log_softmax__default_implementation_v1.py"
    ).read_text(),
}
REPEATS = 3


def command_seconds(command, folder):
    return statistics.median(measure(command, cwd=folder).seconds for _ in range(REPEATS))


def warm_seconds(judge, name):
    def once():
        start = time.perf_counter()
        verdict = judge.grade(name, SOURCES[name])
        assert verdict.verdict == "pass", verdict
        return time.perf_counter() - start

    once()
    return statistics.median(once() for _ in range(REPEATS))


def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        measure([*KERNELJUDGE, "suites", "--ops", "relu"], cwd=folder)  # fills the cache
        unit = command_seconds([sys.executable, "-c", "import torch"], folder)
        rows.append(("--help", command_seconds([*KERNELJUDGE, "--help"], folder), 0.25))
        for name in SOURCES:
            command = [*KERNELJUDGE, "run", EXAMPLES, "--ops", name, "--no-timing"]
            rows.append((f"run --ops {name}", command_seconds(command, folder), 2.5))
    with kerneljudge.Judge(sandbox=False) as judge:
        rows += [(f"warm call, {name}", warm_seconds(judge, name), 0.5) for name in SOURCES]
    print(f"import torch: {unit:.2f} s")
    for what, seconds, target in rows:
        print(f"{what}: {seconds:.2f} s, {seconds / unit:.2f} imports (target {target})")
    return all(seconds / unit <= target for _, seconds, target in rows)


if __name__ == "__main__":
    sys.exit(not main())
