"""Judge published kernels with tensor cores or inline PTX on the CPU.

    python benchmarks/cuda_tensor_cores.py CHECKOUT [--only paged]

CHECKOUT is of github.com/Infatoshi/kernelbench.com. Prints a line a solution. A rejection needs a
look, since that site's check passed most of them on a GPU.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from kerneljudge.core.settings import Settings
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan
from kerneljudge.process.server import Server

# Small enough for the executor, and whole numbers of the solutions' tiles.
SIZES = {
    "fp8_gemm": "M=128 N=256 K=512",
    "paged_attention": "BATCH=2 NUM_HEADS=8 NUM_KV_HEADS=2 SEQ_LEN=200",
    "w4a16_gemm": "M=32 N=256 K=1024",
    "kda_cutlass": "B=1 T=128 H=2",
    "topk_bitonic": "batch=4",
    "deepseek_nsa": "H=2 S=256",
}
RUNS = {
    "20260716_145443": "fp8_gemm",
    "20260703_093922": "paged_attention",
    "20260709_174740": "paged_attention",
    "20260716_112603": "paged_attention",
    "20260716_145852": "paged_attention",
    "20260716_112718": "w4a16_gemm",
    "20260725_002828": "w4a16_gemm",
    "20260703_093917": "kda_cutlass",
    "20260703_111328": "topk_bitonic",
    "20260719_083030": "deepseek_nsa",
    "20260716_150116": "deepseek_nsa",
    "20260716_112858": "deepseek_nsa",
}


def judge(checkout, run, problem, server):
    (published,) = checkout.glob(f"public/runs/{run}_*_{problem}_solution.py.txt")
    reference = min(checkout.glob(f"benchmarks/*/problems-h100/*_{problem}/reference.py"))
    settings = Settings(
        problems=reference, set=(SIZES[problem],), no_timing=True, allow_delegation=True, seed=1
    )
    with tempfile.TemporaryDirectory() as folder:
        plan = make_plan(str(shutil.copy(published, Path(folder, "solution.py"))), settings)
        return grade(plan.tasks[0], plan.settings, server, fail_fast=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of runs' or problems' names")
    options = parser.parse_args()
    with Server.start(sandbox=True) as server:
        for run, problem in RUNS.items():
            if any(part in f"{run} {problem}" for part in options.only):
                record = judge(options.checkout, run, problem, server)
                case = record.failures[0].case if record.failures else ""
                counts = f"{record.passed} of {record.total}"
                print(run, problem, record.verdict, counts, case, record.reason or "", flush=True)


if __name__ == "__main__":
    main()
