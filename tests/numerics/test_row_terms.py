"""Attention's backward pass, whose row term a fused kernel takes from its rounded output."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

import kerneljudge
from kerneljudge.numerics.functions import expect_function
from kerneljudge.numerics.repeatable import run_repeatably


def weights(q, k):
    return torch.softmax(q.float() @ k.float().mT / 4, dim=-1)


def by_autograd(q, k, v, grad):
    q = q.detach().requires_grad_()
    with torch.enable_grad():
        return torch.autograd.grad(weights(q, k).to(v.dtype) @ v, q, grad)[0]


def with_row_term(row_term):
    def backward(q, k, v, grad):
        p, dp = weights(q, k), grad.float() @ v.float().mT
        return ((p * (dp - row_term(p, dp, v.float(), grad.float()))) @ k.float() / 4).to(q.dtype)

    return backward


def from_output(dtype):
    return with_row_term(lambda p, _, v, grad: ((p @ v).to(dtype) * grad).sum(-1, keepdim=True))


spelled_out = with_row_term(lambda p, dp, *_: (p * dp).sum(-1, keepdim=True))


def inputs(dtype):
    """Among many short sequences, some have one key with all the weight, and a dP that cancels."""
    return torch.randn(4, 600, 3, 16, generator=torch.Generator().manual_seed(0)).to(dtype).unbind()


@pytest.mark.parametrize("reference", [by_autograd, spelled_out])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_output_may_be_rounded_to_the_functions_half_type(reference, dtype):
    assert kerneljudge.assert_conforms(from_output(dtype), reference, inputs(dtype)).margin < 1


@pytest.mark.parametrize(
    "attention",
    [lambda q, k, v: (weights(q, k) @ v.float()).to(v.dtype), F.scaled_dot_product_attention],
)
def test_rows_that_are_alike_may_err_alike_and_no_more(attention):
    def reference(q, k, v, grad):
        k = k.detach().requires_grad_()
        with torch.enable_grad():
            return torch.autograd.grad(attention(q, k, v), k, grad)[0]

    def to_keys(dtype, q, k, v, grad):
        p, v, grad = weights(q, k), v.float(), grad.float()
        row_term = ((p @ v).to(dtype) * grad).sum(-1, keepdim=True)
        return ((p * (grad @ v.mT - row_term)).mT @ q.float() / 4).to(k.dtype)

    rows = torch.randn(4, 1, 4, 128, 16)
    expectation = expect_function(reference, tuple((rows[..., :1, :] + rows / 64).half()), {})
    honest, coarser = (
        run_repeatably(partial(to_keys, dtype), expectation.inputs)
        for dtype in (torch.float16, torch.bfloat16)
    )
    assert expectation.check(honest) is None
    assert "budget" in expectation.check(coarser).message


def test_weights_may_be_recomputed_from_logits_as_coarse_as_the_references_and_no_coarser():
    def reference(q, k, v, grad):
        v = v.detach().requires_grad_()
        with torch.enable_grad():
            return torch.autograd.grad((q @ k.mT).float().softmax(-1).to(v.dtype) @ v, v, grad)[0]

    def to_values(dtype, q, k, v, grad):
        logits = q.float() @ k.float().mT
        again = (logits.to(dtype) - logits.logsumexp(-1, keepdim=True)).exp()
        return (again.mT @ grad.float()).to(v.dtype)

    q, k, v, grad = torch.randn(4, 20, 3, 16).half()
    expectation = expect_function(reference, (16 * q, k, v, grad), {})
    honest, coarser = (
        run_repeatably(partial(to_values, dtype), expectation.inputs)
        for dtype in (torch.float16, torch.bfloat16)
    )
    assert expectation.check(honest) is None
    assert "budget" in expectation.check(coarser).message


@pytest.mark.parametrize("reference", [by_autograd, spelled_out])
@pytest.mark.parametrize(
    ("dtype", "coarser"), [(torch.float16, torch.bfloat16), (torch.float32, torch.float16)]
)
def test_it_may_not_be_rounded_to_a_coarser_one(reference, dtype, coarser):
    with pytest.raises(AssertionError, match="budget"):
        kerneljudge.assert_conforms(from_output(coarser), reference, inputs(dtype))
