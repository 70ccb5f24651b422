"""The two judges. Each takes a loaded kernel and a seed, and returns an outcome and a detail."""

import math

import torch
from torch.utils._pytree import tree_leaves

import kerneljudge

CAUGHT = ("wrong", "error", "timeout", "crashed", "looped")
KERNELBENCH_TRIALS = 5


def allclose(kernel, seed):
    """KernelBench's check: five draws of the given inputs, at a fixed tolerance."""
    torch.manual_seed(seed)
    for _ in range(KERNELBENCH_TRIALS):
        args = kernel.get_inputs()
        due = tree_leaves(kernel.reference(*args))
        try:
            got = tree_leaves(kernel.candidate(*args))
        except Exception as error:  # noqa: BLE001 - the mutant's own
            return "error", type(error).__name__
        for a, b in zip(got, due, strict=True):
            tolerance = 1e-2 if b.dtype in (torch.float16, torch.bfloat16) else 1e-4
            if (a.shape, a.dtype) != (b.shape, b.dtype):
                return "wrong", "shape or dtype"
            if not torch.allclose(b, a, atol=tolerance, rtol=tolerance):
                return "wrong", "values"
    return "pass", ""


def check(kernel, seed):
    """With no limit of wall time, so that load changes no verdict."""
    torch.manual_seed(seed)
    report = kerneljudge.check(
        kernel.candidate,
        kernel.reference,
        kernel.get_inputs(),
        assume=kernel.ASSUME,
        seed=seed,
        seconds=math.inf,
        fail_fast=True,
    )
    return str(report.verdict), str(report)[:500]


JUDGES = {"allclose": allclose, "kerneljudge": check}
