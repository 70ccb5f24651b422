import numpy as np
import pytest
import torch

import kerneljudge
from kerneljudge.numerics.formats import Tolerance
from kerneljudge.numerics.functions import expect_function
from kerneljudge.numerics.repeatable import run_repeatably

TERMS = 2**20 + 2**19


def in_a_row(x):
    """One float32 accumulator along the last dimension."""
    return torch.from_numpy(np.add.accumulate(x.numpy(), axis=-1)[..., -1].copy())


def data(kind, count):
    noise = torch.randn(count, generator=torch.Generator().manual_seed(0))
    if kind == "one huge":
        return noise.abs().index_fill(0, torch.tensor(0), 3e7)
    return {"offset": noise * 0.5 + 73.3, "equal": torch.full((count,), 0.1), "signed": noise}[kind]


def assert_sums(result, x):
    kerneljudge.assert_conforms(lambda _: result, torch.sum, x)


@pytest.mark.parametrize("kind", ["offset", "equal", "signed", "one huge"])
@pytest.mark.parametrize("block", [256, 4096, 2**16])
def test_a_long_sum_may_be_split_into_any_blocks(kind, block):
    x = data(kind, TERMS)
    assert_sums(in_a_row(in_a_row(x.view(-1, block))), x)


@pytest.mark.parametrize("kind", ["offset", "equal", "signed", "one huge"])
def test_one_accumulator_will_do_for_a_shorter_sum(kind):
    x = data(kind, 2**16)
    assert_sums(in_a_row(x), x)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["offset", "equal", "signed"])
def test_a_long_sum_that_is_one_percent_off_is_wrong_even_with_slack(kind):
    x = data(kind, TERMS)
    expectation = expect_function(torch.sum, (x,), {}, Tolerance(slack=8))
    assert expectation.check(run_repeatably(lambda x: x.sum() * 0.99, expectation.inputs))
