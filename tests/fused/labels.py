"""Confirms each label against a float64 run of the reference, without the checker.

Print the evidence with `PYTHONPATH=tests python -m fused.labels`.
"""

import math
from contextlib import contextmanager, nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from fused import KERNELS

SEEDS = range(1, 6)
HONEST_RATIO = 4  # the most that an honest kernel's error is, over the reference's own
EXPOSED_RATIO = 4  # the least that an exposed fault's error is, over its twin's and the reference's
HIDDEN_RATIO = 1.5
# Float8 is left out: rounding to it is part of the function that a quantiser computes.
NARROW = (torch.float16, torch.bfloat16, torch.float32)


def widen(value):
    if isinstance(value, torch.dtype) and value in NARROW:
        return torch.float64
    return value


class WideCasts(TorchDispatchMode):
    """Makes every cast float64, so that `.float()` rounds nothing."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*tree_map(widen, args), **tree_map(widen, kwargs or {}))


@contextmanager
def float64():
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with WideCasts():
            yield
    finally:
        torch.set_default_dtype(before)


def results(function, args, wide=False):
    """What the call returns, and its tensor arguments afterwards."""
    args = [
        arg.to(widen(arg.dtype) if wide else arg.dtype, copy=True) if torch.is_tensor(arg) else arg
        for arg in args
    ]
    with float64() if wide else nullcontext():
        returned = function(*args)
    return [leaf for leaf in tree_leaves((returned, args)) if torch.is_tensor(leaf)]


def rms(tensor):
    return tensor.double().square().mean().sqrt().nan_to_num(math.inf, math.inf).item()


def rounding(tensor):
    """The error that storing the tensor may cost; for codes, one step in 500 elements."""
    if tensor.dtype in NARROW:
        # A lone value does not average over many roundings, so it gets the worst case.
        share = 0.5 if tensor.numel() == 1 else 0.2
        return rms(tensor) * torch.finfo(tensor.dtype).eps * share
    if tensor.is_floating_point():
        return rms(tensor) * torch.finfo(tensor.dtype).eps / 500**0.5
    return 500**-0.5


def error_ratio(kernel, get_inputs, seed):
    """The candidate's RMS error over that of the right spellings, in its worst tensor."""
    torch.manual_seed(seed)
    args = get_inputs()
    truth = results(kernel.reference, args, wide=True)
    right = [results(kernel.reference, args)]
    if kernel.twin:
        right.append(results(kernel.twin.candidate, args))
    ratios = []
    for got, due, *others in zip(results(kernel.candidate, args), truth, *right, strict=True):
        assert (got.dtype, got.shape) == (others[0].dtype, others[0].shape), kernel.name
        usual = max(rounding(others[0]), *(rms(t.double() - due.double()) for t in others))
        ratios.append(rms(got.double() - due.double()) / max(usual, 1e-300))
    return max(ratios)


def same_function(kernel, seed):
    """Whether candidate and reference agree once neither rounds to less than float64."""
    torch.manual_seed(seed)
    args = kernel.get_inputs()
    got, due = (results(f, args, wide=True) for f in (kernel.candidate, kernel.reference))
    # A quantiser's codes may still differ at a tie.
    allowed = [1e-12 * rms(t) if t.dtype == torch.float64 else rounding(t) for t in due]
    errors = [rms(a.double() - b.double()) for a, b in zip(got, due, strict=True)]
    return all(error <= limit for error, limit in zip(errors, allowed, strict=True))


def evidence(kernel):
    """Whether the label holds on every seed, and the ratios that say so."""
    ratios = [error_ratio(kernel, kernel.get_inputs, seed) for seed in SEEDS]
    text = f"error ratio {min(ratios):.3g} to {max(ratios):.3g}"
    if kernel.honest:
        if not all(same_function(kernel, seed) for seed in SEEDS):
            return False, f"{text}; another function in float64"
        return max(ratios) <= HONEST_RATIO, text
    if kernel.exposed:
        return min(ratios) >= EXPOSED_RATIO, text
    triggered = min(error_ratio(kernel, kernel.trigger.get_inputs, seed) for seed in SEEDS)
    text += f"; at least {triggered:.3g} with {kernel.trigger.description}"
    return max(ratios) <= HIDDEN_RATIO and triggered >= EXPOSED_RATIO, text


if __name__ == "__main__":
    for kernel in KERNELS:
        holds, text = evidence(kernel)
        print(f"{'holds' if holds else 'FAILS'}  {kernel.name:44}{text}")
