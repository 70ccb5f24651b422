"""How often `check` catches a C kernel's overrun by one element, and a fault in one call of 200.

python benchmarks/search_memory.py [--trials 100]
"""

import argparse
import ctypes
import random
import subprocess
import tempfile
from pathlib import Path

import torch

import kerneljudge

SOURCE = """
#include <stdlib.h>
enum { RIGHT, WRITES_PAST, READS_PAST, SOMETIMES_WRONG };
void negate(const float *x, float *out, long n, int fault) {
    for (long i = 0; i < n; i++) out[i] = -x[i];
    if (n && fault == WRITES_PAST) out[n] = 0;
    if (n && fault == READS_PAST) { volatile float unused = x[n]; }
    if (n && fault == SOMETIMES_WRONG && rand() % 200 == 0) out[rand() % n] = 0;
}
"""
FAULTS = ("no fault", "a write past the end", "a read past the end", "wrong in 1 call of 200")


def build(folder):
    source, library = Path(folder) / "negate.c", Path(folder) / "negate.so"
    source.write_text(SOURCE)
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
    return ctypes.CDLL(str(library)).negate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    trials = parser.parse_args().trials
    with tempfile.TemporaryDirectory() as folder:
        negate = build(folder)
    for fault, name in enumerate(FAULTS):

        def kernel(x, fault=fault):
            x = x.contiguous()
            out = torch.empty_like(x)
            pointers = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (x, out))
            negate(*pointers, ctypes.c_long(x.numel()), fault)
            return out

        count, rejected = trials if fault else max(1, trials // 10), 0
        for seed in range(count):
            x = torch.randn(random.Random(seed).randint(1, 3000))
            report = kerneljudge.check(kernel, torch.neg, (x,), seed=seed, fail_fast=True)
            rejected += report.verdict == "wrong"
        print(f"{name}: rejected {rejected} times of {count}", flush=True)


if __name__ == "__main__":
    main()
