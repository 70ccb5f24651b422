"""The share of the measured limits that PyTorch reaches on a large copy and a large product.

Both should lie between 60% and 105%. The limits are measured afresh, so the machine must be idle.
"""

import argparse
import statistics
import sys
import timeit
from contextlib import nullcontext
from unittest.mock import patch

import torch

from kerneljudge.core.settings import Settings
from kerneljudge.judge.speed.roofline import roofline, timing_threads
from kerneljudge.roofline import measuring
from kerneljudge.roofline.counting import count_work
from kerneljudge.timing.devices import synchronize_cuda

LOW, HIGH = 0.60, 1.05


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--quick", action="store_true", help="small, and on a busy machine too")
    options = parser.parse_args()
    settings = Settings(device=options.device, threads=options.threads, cache="warm")
    torch.set_num_threads(threads := timing_threads(settings))
    brief = patch.multiple(measuring, _quiet=nullcontext, _LARGEST=1 << 26, _PRODUCT_SECONDS=0.002)
    try:
        with brief if options.quick else nullcontext():
            limits = measuring.measure(options.device, threads)
    except measuring.Busy as busy:
        print(f"The machine is busy: {busy}.")
        return 2
    print(f"{threads} threads. GB/s:\n{'KiB':>10}{'read':>8}{'copy':>8}{'update':>8}{'write':>8}")
    for level in limits.levels:
        rates = (level.read, level.copy, level.update, level.write)
        print(f"{level.size >> 10:>10,}" + "".join(f"{rate / 1e9:>8.1f}" for rate in rates))
    print("GFLOP/s:", ", ".join(f"{kind} {rate / 1e9:,.0f}" for kind, rate in limits.rates.items()))

    elements, side = (1 << 23, 512) if options.quick else (1 << 27, 2048)
    side *= 1 if options.device == "cpu" else 4
    with torch.device(options.device):
        calls = {
            "copy": (torch.Tensor.copy_, (torch.zeros(elements), torch.ones(elements))),
            "product": (torch.mm, (torch.randn(side, side), torch.randn(side, side))),
        }
    shares = []
    for name, (function, args) in calls.items():
        work = count_work(function, (args, {}))
        found = roofline(work, median_seconds(function, args), limits, settings)
        print(
            f"{name}: {found.bytes_per_second / 1e9:.1f} GB/s, "
            f"{found.operations_per_second / 1e9:.1f} GFLOP/s, "
            f"{found.share:.0%} of the limit, bound by {found.bound}"
        )
        shares.append(found.share)
    return 0 if options.quick or all(LOW <= share <= HIGH for share in shares) else 1


def median_seconds(function, args) -> float:
    def call() -> None:
        function(*args)
        synchronize_cuda()

    return statistics.median(timeit.repeat(call, number=1, repeat=10)[1:])


if __name__ == "__main__":
    sys.exit(main())
