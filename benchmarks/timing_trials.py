"""How often `kerneljudge.speedup` is wrong about identical code, and finds a true 3% difference.

timing_repeats.py asks the same of `run`. Exits 1 if a target is missed.
"""

import argparse
import statistics
import sys
import time
from functools import partial

import torch

import kerneljudge

KERNELS = {
    "mm": (torch.mm, [(128, 256), (256, 256)]),
    "softmax": (partial(torch.softmax, dim=-1), [(64, 1024)]),
    "add": (torch.add, [(256, 1024), (256, 1024)]),
}


def repeated(count):
    """Whole repeats of one small product, so that 103 against 100 is 3% more of the same work."""

    def kernel(x):
        for _ in range(count):
            result = torch.mm(x, x)
        return result

    return kernel


def trial(baseline, candidate, shapes):
    args = [torch.randn(shape) for shape in shapes]
    start = time.perf_counter()
    return kerneljudge.speedup(
        partial(baseline, *args), partial(candidate, *args)
    ), time.perf_counter() - start


def measure(trials):
    kernels = list(KERNELS.values())
    chosen = (kernels[number % len(kernels)] for number in range(trials))
    same = [trial(kernel, kernel, shapes) for kernel, shapes in chosen]
    apart = [trial(repeated(103), repeated(100), [(32, 32)]) for _ in range(trials // 2)]
    wrong = statistics.fmean(result.verdict != "cannot tell" for result, _ in same)
    covered = statistics.fmean(result.low <= 1 <= result.high for result, _ in same)
    found = statistics.fmean(result.verdict == "faster" for result, _ in apart)
    seconds = sorted(seconds for _, seconds in same + apart)
    print(
        f"Of {len(same)} identical pairs, {wrong:.1%} faster or slower "
        f"(target 1%) and {covered:.1%} of intervals hold 1 (92%); of {len(apart)} pairs 3% apart, "
        f"{found:.1%} found (90%), at {statistics.median(r.value for r, _ in apart):.3f}x; "
        f"a pair takes {statistics.median(seconds):.2f} s, at most {seconds[-1]:.2f} s"
    )
    return wrong <= 0.01 and covered >= 0.92 and found >= 0.9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300)
    sys.exit(not measure(parser.parse_args().trials))
