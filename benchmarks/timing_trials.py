"""How often the paired timer is wrong about identical code, and finds a true 3% difference.

Both instruments are tried: `kerneljudge.speedup`, and the one inside `kerneljudge run`, which gives
every call fresh values. Exits 1 if a target is missed.
"""

import argparse
import statistics
import sys
import time
from functools import partial

import torch

import kerneljudge
from kerneljudge.core.fresh import FreshInputs
from kerneljudge.process.linux import steady_allocations
from kerneljudge.timing.ratio import paired_speedup
from kerneljudge.worker.calls import Caller, draws
from kerneljudge.worker.devices import open_device
from kerneljudge.worker.timed import Side, time_pair

KERNELS = {
    "mm": (torch.mm, [(128, 256), (256, 256)]),
    "softmax": (partial(torch.softmax, dim=-1), [(64, 1024)]),
    "add": (torch.add, [(256, 1024), (256, 1024)]),
}


def by_library(baseline, candidate, args):
    return kerneljudge.speedup(partial(baseline, *args), partial(candidate, *args))


def by_run(baseline, candidate, args):
    steady_allocations()
    shared = FreshInputs((tuple(args), {}), 0), draws(), open_device("cpu", None)
    sides = (Side(Caller(function, *shared, spoils=True)) for function in (baseline, candidate))
    timed, _ = time_pair(*sides, trusted=False)
    return paired_speedup(*timed.samples)


def repeated(count):
    """Whole repeats of one small product, so that 103 against 100 is 3% more of the same work."""

    def kernel(x):
        for _ in range(count):
            result = torch.mm(x, x)
        return result

    return kernel


def trial(instrument, baseline, candidate, shapes):
    args = [torch.randn(shape) for shape in shapes]
    start = time.perf_counter()
    return instrument(baseline, candidate, args), time.perf_counter() - start


def measure(instrument, trials):
    kernels = list(KERNELS.values())
    chosen = (kernels[number % len(kernels)] for number in range(trials))
    same = [trial(instrument, kernel, kernel, shapes) for kernel, shapes in chosen]
    apart = [
        trial(instrument, repeated(103), repeated(100), [(32, 32)]) for _ in range(trials // 2)
    ]
    wrong = statistics.fmean(result.verdict != "cannot tell" for result, _ in same)
    covered = statistics.fmean(result.low <= 1 <= result.high for result, _ in same)
    found = statistics.fmean(result.verdict == "faster" for result, _ in apart)
    seconds = sorted(seconds for _, seconds in same + apart)
    print(
        f"{instrument.__name__}: of {len(same)} identical pairs, {wrong:.1%} faster or slower "
        f"(target 1%) and {covered:.1%} of intervals hold 1 (92%); of {len(apart)} pairs 3% apart, "
        f"{found:.1%} found (90%), at {statistics.median(r.value for r, _ in apart):.3f}x; "
        f"a pair takes {statistics.median(seconds):.2f} s, at most {seconds[-1]:.2f} s (0.5 s)"
    )
    return wrong <= 0.01 and covered >= 0.92 and found >= 0.9 and seconds[-1] <= 0.5


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300)
    trials = parser.parse_args().trials
    met = [measure(instrument, trials) for instrument in (by_library, by_run)]
    sys.exit(not all(met))
