"""Judges ONNX Runtime on a seeded sample of aten overloads, with OpInfo's float32 cases.

Each case is an export, so `--max-cases` keeps to the overloads that have few.
"""

import argparse
import random
import subprocess
import sys
import tempfile

from kerneljudge.formats.aten.opinfo import samples
from kerneljudge.numerics.calls import find_operator


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--max-cases", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    options, flags_of_run = parser.parse_known_args()
    recorded = samples("float32", "cpu")
    names = sorted(recorded.operators())
    few = [name for name in names if len(recorded.calls(find_operator(name))) <= options.max_cases]
    chosen = random.Random(options.seed).sample(few, min(options.count, len(few)))
    print(f"{len(chosen)} of the {len(few)} with few cases, among {len(names)}", flush=True)
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as scope:
        print(*chosen, sep="\n", file=scope, flush=True)
        command = [sys.executable, "-m", "kerneljudge", "run", "onnxruntime", "--exit-zero"]
        command += ["--tag-file", scope.name, "--suite", "opinfo", "--no-timing"]
        subprocess.run([*command, "--seed", str(options.seed), *flags_of_run], check=True)


if __name__ == "__main__":
    main()
