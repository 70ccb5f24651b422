import os

import pytest
import torch

import kerneljudge
from fused import FAULTY, HONEST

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
    args = kernel.get_inputs()
    with pytest.raises(AssertionError):
        kerneljudge.assert_conforms(kernel.candidate, kernel.reference, args)
