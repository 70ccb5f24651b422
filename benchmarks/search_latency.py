"""How long `check` and one operator's verdict take, in imports of PyTorch. Exits 1 on a miss.

Each is a whole process, its own import of PyTorch included. Run it on an idle machine.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from measuring import KERNELJUDGE, measure

EXAMPLES = Path(__file__).parents[1] / "examples" / "kernels"
ATTENTION = """
import torch, kerneljudge

def reference(q, k, v):
    return torch.softmax(q @ k.mT * q.shape[-1] ** -0.5, dim=-1) @ v

def candidate(q, k, v):
    scores = (q * q.shape[-1] ** -0.5) @ k.mT
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    return weights @ v / weights.sum(-1, keepdim=True)

inputs = [torch.randn(4, 128, 64) for _ in "qkv"]
print(kerneljudge.check(candidate, reference, inputs, seed=0))
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    commands = {"check of attention on 4 x 128 x 64": ([sys.executable, "-c", ATTENTION], 5)}
    for name in ("relu", "mm", "_log_softmax"):
        command = [*KERNELJUDGE, "run", EXAMPLES, "--ops", name, "--no-timing"]
        commands[f"run --ops {name}"] = (command, 2.5)
    met = True
    with tempfile.TemporaryDirectory() as folder:

        def median(command):
            runs = [measure(command, cwd=folder) for _ in range(repeats)]
            return statistics.median(run.seconds for run in runs), runs[0].output

        measure([*KERNELJUDGE, "suites", "--ops", "relu"], cwd=folder)  # fills the cache
        unit, _ = median([sys.executable, "-c", "import torch"])
        print(f"import torch: {unit:.2f} s")
        for what, (command, target) in commands.items():
            seconds, output = median(command)
            if "pass" not in output or "cut short" in output:
                sys.exit(f"{what} did not pass in full:\n{output}")
            print(f"{what}: {seconds:.2f} s, {seconds / unit:.2f} imports (target {target})")
            met = met and seconds / unit <= target
    return met


if __name__ == "__main__":
    sys.exit(not main())
