"""A half-precision recurrence: its terms may be rounded, and its state may not."""

import pytest
import torch

import kerneljudge
from kerneljudge.numerics.functions import expect_function
from kerneljudge.numerics.repeatable import run_repeatably


def recurrent(x, log_decay, state_type=torch.float32):
    state, states = torch.zeros(x.shape[1]), []
    for row, step in zip(x.float(), log_decay[:, None], strict=True):
        state = (step.exp() * state + (1 - step.exp()) * row).to(state_type).float()
        states.append(state)
    return torch.stack(states).to(x.dtype)


def as_product(x, log_decay):
    total = log_decay.double().cumsum(0)
    mixer = (total[:, None] - total).exp().tril() * (1 - log_decay.exp())
    return (mixer.to(x.dtype).float() @ x.float()).to(x.dtype)


def inputs(steps, rate):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(steps, 64, generator=generator).bfloat16()
    return x, -rate * (0.5 + torch.rand(steps, generator=generator))


def test_a_chunked_scan_passes_where_its_terms_cancel():
    assert kerneljudge.assert_conforms(as_product, recurrent, inputs(20, 0.3)).margin < 1


@pytest.mark.slow
def test_a_state_in_half_precision_is_wrong():
    def stored(x, log_decay):
        return recurrent(x, log_decay, torch.bfloat16)

    expectation = expect_function(recurrent, inputs(64, 0.01), {})
    assert "budget" in expectation.check(run_repeatably(stored, expectation.inputs)).message
