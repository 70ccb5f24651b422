"""Tests the benchmark's own labels by random inputs, without kerneljudge.

    python benchmarks/mutation/audit.py          # the kernels, and the mutants argued equivalent
    python benchmarks/mutation/audit.py ID ...   # an input that shows each of these to be faulty

With no ids, exits with 1 if any input shows a fault.
"""

import argparse
import ctypes
import inspect
import math
import mmap
import random
import sys
import tempfile
from functools import partial
from unittest import mock

import mutants
import torch
from isolation import isolated
from torch.utils._pytree import tree_leaves

SIZES = (0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 18, 33, 35)
LONG_SIZES = (64, 65, 129, 300)
SCALES = (1, 1, 1, 1e-8, 1e-3, 30, 1e3, 1e6)
OFFSETS = (0, 0, 0, 0, 0, 100, -200, -3e4)
ERROR_RATIO = 30


def guarded(shape, dtype, at_end):
    """A contiguous tensor that touches an inaccessible page at one end."""
    size, page = math.prod(shape) * dtype.itemsize, mmap.PAGESIZE
    room = -(-size // page) * page
    memory = torch.frombuffer(mmap.mmap(-1, room + 2 * page), dtype=torch.uint8).fill_(255)
    for offset in (0, page + room):
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.data_ptr() + offset), page, 0)
    start = page + room - size if at_end else page
    return memory[start : start + size].view(dtype).view(shape)


def vary(tensor, rng, finite, at_end):
    if tensor.is_floating_point():
        limit = torch.finfo(tensor.dtype).max
        values = tensor.double() * rng.choice(SCALES) + rng.choice(OFFSETS)
        tensor = values.clamp(-limit, limit).to(tensor.dtype)
        if not finite and rng.random() < 0.25:
            where = torch.rand(tensor.shape) < rng.choice((0.05, 0.5, 0.95))
            tensor = tensor.masked_fill(where, rng.choice((math.nan, math.inf, -math.inf)))
    layout = rng.choice(("contiguous", "contiguous", "transposed", "stepped"))
    if layout == "transposed":
        axes = list(reversed(range(tensor.ndim)))
        return guarded(tensor.shape[::-1], tensor.dtype, at_end).permute(axes).copy_(tensor)
    if layout == "stepped":
        return guarded((*tensor.shape, 2), tensor.dtype, at_end)[..., 1].copy_(tensor)
    return guarded(tensor.shape, tensor.dtype, at_end).copy_(tensor)


def draw_sizes(kernel, rng):
    """The keyword arguments of `get_inputs`: small, and now and then one of them long."""
    choices = [size for size in SIZES if size or "nonempty" not in kernel.ASSUME]
    sizes = {name: rng.choice(choices) for name in inspect.signature(kernel.get_inputs).parameters}
    if rng.random() < 0.25:
        sizes = {name: min(size, 3) for name, size in sizes.items()}
        sizes[rng.choice(list(sizes))] = rng.choice(LONG_SIZES)
    return sizes


def widened(arg, jitter):
    """A floating tensor in float64, moved by up to `jitter` roundings of its own type."""
    if not (torch.is_tensor(arg) and arg.is_floating_point()):
        return arg
    noise = torch.empty(arg.shape, dtype=torch.float64).uniform_(-0.5, 0.5)
    return arg.double() * (1 + jitter * torch.finfo(arg.dtype).eps * noise)


def differs(got, due, wide, jittered):
    """The yardstick is the reference's own error, plus what rounding the inputs would cost."""
    if (got.shape, got.dtype) != (due.shape, due.dtype):
        return True
    precision = torch.finfo(due.dtype)
    got, due = got.double(), due.double()
    special = ~due.isfinite() & torch.isclose(due, wide, equal_nan=True)
    if not torch.allclose(got[special], due[special], equal_nan=True):
        return True
    finite = due.isfinite() & wide.isfinite() & jittered.isfinite()
    if not finite.any():
        return False
    error, own, sensitivity = ((t - wide)[finite].abs().max() for t in (got, due, jittered))
    rounding = precision.eps * (wide[finite].abs().max() + precision.tiny)
    return not error <= ERROR_RATIO * (own + sensitivity + rounding)


def guarded_empty(*shape, dtype=torch.float32, at_end):
    return guarded(shape[0] if isinstance(shape[0], tuple) else shape, dtype, at_end)


def find_fault(kernel, trials):
    refused = 0
    for trial in range(trials):
        rng, at_end = random.Random(trial), trial % 2 == 0
        torch.manual_seed(trial)
        sizes, finite = draw_sizes(kernel, rng), "finite" in kernel.ASSUME
        try:
            args = [
                vary(arg, rng, finite, at_end) if torch.is_tensor(arg) else arg
                for arg in kernel.get_inputs(**sizes)
            ]
            due = tree_leaves(kernel.reference(*args))
        except (RuntimeError, ValueError):  # sizes that the reference refuses
            refused += 1
            continue
        wide, jittered = (
            tree_leaves(kernel.reference(*(widened(arg, jitter) for arg in args)))
            for jitter in (0, 1)
        )
        try:
            with mock.patch("torch.empty", partial(guarded_empty, at_end=at_end)):
                got = tree_leaves(kernel.candidate(*args))
        except Exception as error:  # noqa: BLE001 - the candidate's own
            return "error", f"trial {trial}, {sizes}: {error!r}"
        if any(map(differs, got, due, wide, jittered)):
            return "wrong", f"trial {trial}, {sizes}"
    return "untested" if 2 * refused > trials else "pass", f"{trials - refused} inputs"


def audit(mutant, trials):
    with tempfile.TemporaryDirectory() as folder:
        path = mutants.build(mutant, folder)
        return isolated(lambda: find_fault(mutants.load(path), trials), cpu_seconds=trials)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("ids", nargs="*", help="of mutants, or of kernels")
    parser.add_argument("--trials", type=int, default=100)
    options = parser.parse_args()
    ids = options.ids or [*mutants.kernel_names(), *mutants.argued_equivalent()]
    known = {
        mutant.id: mutant
        for kernel in {name.partition(":")[0] for name in ids} & set(mutants.kernel_names())
        for mutant in (mutants.original(kernel), *mutants.mutants(kernel))
    }
    if unknown := [name for name in ids if name not in known]:
        sys.exit(f"No such kernel or mutant: {', '.join(unknown)}")
    import triton.runtime.interpreter  # noqa: F401 - once, before the forks

    torch.set_num_threads(1)
    faulty = 0
    for name in ids:
        ended = audit(known[name], options.trials)
        print(ended.outcome, name, known[name].after, ended.detail, flush=True)
        if ended.outcome != "pass":
            faulty += 1
    print(f"{faulty} of {len(ids)} did not pass")
    return 1 if faulty and not options.ids else 0


if __name__ == "__main__":
    sys.exit(main())
