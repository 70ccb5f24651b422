"""How long a warm `Judge` takes for one operator, beside a cold `kerneljudge run`.

python benchmarks/solve_warm.py [--repeats 5] [--no-sandbox]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import kerneljudge

KERNELS = {
    "relu": ("x", "torch.where(x < 0, 0, x)"),
    "sigmoid": ("x", "(1 / (1 + (-x.double()).exp())).to(x.dtype)"),
    "mm": ("a, b", "(a[None] @ b[None])[0]"),
    "_softmax": ("x, dim, half", "(x.double() - x.double().logsumexp(dim, True)).exp().float()"),
}


def source(name):
    parameters, body = KERNELS[name]
    return f"import torch\n\ndef {name}_kernel_impl({parameters}):\n    return {body}\n"


def timed(work, *args):
    start = time.perf_counter()
    return work(*args), time.perf_counter() - start


def cold_run(name):
    with tempfile.TemporaryDirectory() as folder:
        (own := Path(folder, "kernels", name)).mkdir(parents=True)
        (own / f"{name}_implementation.py").write_text(source(name))
        command = [sys.executable, "-m", "kerneljudge", "run", "kernels", "--no-timing"]
        subprocess.run([*command, "--exit-zero"], cwd=folder, capture_output=True, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--no-sandbox", action="store_true")
    options = parser.parse_args()
    with kerneljudge.Judge(sandbox=not options.no_sandbox) as judge:
        print(f"first call: {timed(judge.grade, 'relu', source('relu'))[1]:.2f} s")
        for name in KERNELS:
            grades = [timed(judge.grade, name, source(name)) for _ in range(options.repeats)]
            warm, cold = statistics.median(s for _, s in grades), timed(cold_run, name)[1]
            grade = grades[-1][0]
            print(
                f"{name}: {grade.verdict}, {grade.total} cases; warm {warm:.2f} s, "
                f"cold {cold:.2f} s, {cold / warm:.1f}x"
            )


if __name__ == "__main__":
    main()
