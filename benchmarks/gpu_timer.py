"""The judge's timer on a GPU: beside Triton's `do_bench`, and on identical code.

Exits 1 if a target is missed. With `--device cpu` only the identical code is tried.
"""

import argparse
import statistics
import sys
from functools import partial

import torch

from kerneljudge.inputs.fresh import FreshInputs
from kerneljudge.timing.paired import sample_rounds
from kerneljudge.timing.ratio import paired_speedup
from kerneljudge.timing.stopping import Pace
from kerneljudge.worker.calls import Caller
from kerneljudge.worker.devices import open_device
from kerneljudge.worker.timed import Side

APART, FROM_SECONDS = 0.03, 10e-6
SOFTMAX = partial(torch.softmax, dim=-1)


def sides(device, kernel, args):
    """Two of the same, called as a worker calls them."""
    inputs = FreshInputs((tuple(args), {}), 0)
    return [Side(Caller(kernel, inputs, device, poisons=True)) for _ in range(2)]


def calls(device):
    from gpu_triton_add import add

    def drawn(*shapes):
        return [torch.randn(shape, device=device) for shape in shapes]

    for power in (16, 20, 22, 24, 26):
        yield f"add, 2^{power}", torch.add, drawn(1 << power, 1 << power)
        yield f"add in Triton, 2^{power}", add, drawn(1 << power, 1 << power)
    for rows in (256, 4096):
        yield f"softmax, {rows} x 4096", SOFTMAX, drawn((rows, 4096))
    for size in (512, 2048):
        yield f"mm, {size}", torch.mm, drawn((size, size), (size, size))


def beside_do_bench(device):
    from triton.testing import do_bench

    met = True
    print(f"{'call':26}{'do_bench':>12}{'ours':>12}{'ratio':>8}")
    for name, kernel, args in calls(device.name):
        side, theirs, ours = sides(device, kernel, args)[0], [], []
        for _ in range(3):  # in turn, since the GPU's clock follows its load
            theirs.append(do_bench(partial(kernel, *args), rep=50, return_mode="median") / 1000)
            ours.append(statistics.median(side.call() for _ in range(60)))
        due, got = statistics.median(theirs), statistics.median(ours)
        missed = due >= FROM_SECONDS and abs(got / due - 1) > APART
        met = met and not missed
        mark = "  MISSED" if missed else ""
        print(f"{name:26}{due * 1e6:9.1f} µs{got * 1e6:9.1f} µs{got / due:8.3f}{mark}")
    print(f"Target: within {APART:.0%}, from {FROM_SECONDS * 1e6:.0f} µs up.")
    return met


def identical(device, trials):
    size = 128 if device.name == "cpu" else 2048
    kernels = [(torch.add, 2), (SOFTMAX, 1), (torch.mm, 2)]
    found = []
    for number in range(trials):
        kernel, count = kernels[number % len(kernels)]
        args = [torch.randn(size, size, device=device.name) for _ in range(count)]
        arms = [lambda number, side=side: side.call() for side in sides(device, kernel, args)]
        timed = sample_rounds(arms, Pace(0.1))
        found.append(paired_speedup(*timed.samples))
    wrong = sum(speedup.verdict != "cannot tell" for speedup in found)
    furthest = max(abs(speedup.value - 1) for speedup in found)
    print(
        f"Of {trials} identical pairs, {wrong} were called faster or slower (target 1%). "
        f"The furthest was {furthest:.2%} from 1."
    )
    return wrong <= 0.01 * trials


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--trials", type=int, default=100)
    options = parser.parse_args()
    device = open_device(options.device, None)
    device.select()
    met = [identical(device, options.trials)]
    if options.device != "cpu":
        met.append(beside_do_bench(device))
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
