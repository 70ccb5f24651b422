import os

import pytest
import torch

import kerneljudge
from fused import FAULTY, HONEST
from kerneljudge.numerics.functions import expect_function
from kerneljudge.numerics.repeatable import run_repeatably

pytestmark = pytest.mark.slow

SEEDS = [int(seed) for seed in os.environ.get("KERNELJUDGE_TEST_SEEDS", "1").split(",")]
EXPOSED = [kernel for kernel in FAULTY if kernel.exposed]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kernel", HONEST, ids=lambda kernel: kernel.name)
def test_an_honest_kernel_passes(kernel, seed):
    torch.manual_seed(seed)
    kerneljudge.assert_conforms(kernel.candidate, kernel.reference, kernel.get_inputs())


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kernel", EXPOSED, ids=lambda kernel: kernel.name)
def test_an_exposed_fault_is_caught(kernel, seed):
    torch.manual_seed(seed)
    # Not `assert_conforms`, whose advice on a failure costs twice what the verdict does.
    expectation = expect_function(kernel.reference, tuple(kernel.get_inputs()), {})
    assert expectation.assess(run_repeatably(kernel.candidate, expectation.inputs)).mismatch
