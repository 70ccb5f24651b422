"""Respelling a reference changes no verdict.

Set KERNELJUDGE_TEST_SEEDS=1,2,3,4,5 for more seeds than one, each then in every type.
"""

import os
from functools import partial

import numpy as np
import pytest
import torch
from numerics.spellings import FUNCTIONS

from kerneljudge.numerics.functions import expect_function
from kerneljudge.numerics.repeatable import run_repeatably

pytestmark = pytest.mark.slow

SEEDS = [int(seed) for seed in os.environ.get("KERNELJUDGE_TEST_SEEDS", "1").split(",")]
TYPES = (torch.float32, torch.float16, torch.bfloat16)
TRIALS = [
    pytest.param(name, dtype, seed, id=f"{name}-{dtype}-{seed}")
    for number, name in enumerate(FUNCTIONS)
    for seed in SEEDS
    for dtype in (TYPES if SEEDS[1:] else [TYPES[number % 3]])
]


def widened(function, wide):
    return lambda *args: function(*(arg.to(wide) for arg in args)).to(args[0].dtype)


def spellings(function, dtype):
    """Each with what makes its arguments from tensors."""
    spelled_out, in_numpy = partial(function.formula, torch), partial(function.formula, np)
    for name, reference in {"fused": function.fused, "spelled out": spelled_out}.items():
        yield name, reference, torch.clone
        yield f"{name} in float32", widened(reference, torch.float32), torch.clone
        yield f"{name} in float64", widened(reference, torch.float64), torch.clone
    if dtype == torch.bfloat16:  # NumPy has none
        return

    def in_float64(*args):
        return in_numpy(*(arg.astype(np.float64) for arg in args)).astype(args[0].dtype)

    yield "NumPy", in_numpy, torch.Tensor.numpy
    yield "NumPy in float64", in_float64, torch.Tensor.numpy
    yield "NumPy, not followed", lambda *args: in_float64(*map(np.array, args)), torch.Tensor.numpy


def test_there_are_enough_functions():
    assert len(FUNCTIONS) >= 20


@pytest.mark.parametrize(("name", "dtype", "seed"), TRIALS)
def test_every_spelling_gives_the_same_verdicts(name, dtype, seed):
    torch.manual_seed(seed)
    function = FUNCTIONS[name]
    inputs = function.inputs(dtype)
    results = [widened(each, torch.float32)(*inputs) for each in (function.honest, function.faulty)]
    verdicts = {}
    for spelling, reference, convert in spellings(function, dtype):
        expectation = expect_function(reference, tuple(map(convert, inputs)), {})
        # NumPy sums float16 columns in float16, which is past any budget that was followed.
        if (spelling, dtype) != ("NumPy", torch.float16):
            assert bool(expectation.labels) == ("not followed" in spelling), spelling
        outcomes = (run_repeatably(lambda *_, r=r: r, expectation.inputs) for r in results)
        verdicts[spelling] = [expectation.assess(each).mismatch is None for each in outcomes]
    assert verdicts == {spelling: [True, False] for spelling in verdicts}
