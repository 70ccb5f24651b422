"""No verdict on an operator depends on the seed."""

import pytest
import torch

from kerneljudge.formats.aten.cases import OperatorCases
from kerneljudge.numerics.calls import Call, find_operator
from kerneljudge.numerics.operators import expect_call

aten = torch.ops.aten


def norm_with_squares_in(squares):
    def norm(x, ord=2, dim=None, keepdim=False, *, dtype=None):
        if ord != 2 or dtype:
            return aten.linalg_vector_norm(x, ord, dim, keepdim, dtype=dtype)
        return squares(x).float().sum(dim, keepdim).sqrt().to(x.dtype)

    return norm


def vanishing_squares(x):
    return torch.where(x.abs() < 2e-4, 0, x.float().square())


def mean_through_a_half_sum(x, dim=None, keepdim=False, *, dtype=None):
    exact = aten.mean.dim(x, dim, keepdim, dtype=dtype)
    total = x.sum(dim, keepdim)
    return torch.where(total.isinf() & exact.isfinite(), total, exact)


def overflowing_squares(x):
    return torch.where(x.square().isinf(), torch.inf, x.float().square())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("name", "kernel", "values"),
    [
        ("linalg_vector_norm", norm_with_squares_in(overflowing_squares), "overflowing squares"),
        ("linalg_vector_norm", norm_with_squares_in(vanishing_squares), "underflowing squares"),
        ("mean.dim", mean_through_a_half_sum, "overflowing sums"),
    ],
)
def test_an_intermediate_out_of_range_is_caught_on_every_seed(name, kernel, values, seed):
    op = find_operator(name)
    cases = OperatorCases(op, "float16", "cpu", seed).stress()
    calls = (Call(op, case.args, case.kwargs) for case in cases if values in case.about)
    assert any(expect_call(call).assess(call.outcome(kernel)).mismatch for call in calls)


@pytest.mark.parametrize("name", ["var.correction", "gather", "gelu"])
def test_the_seed_changes_no_shape_layout_or_scalar(name):
    one, other = (OperatorCases(find_operator(name), "float32", "cpu", s).stress() for s in (1, 2))
    assert [str(case) for case in one] == [str(case) for case in other]
