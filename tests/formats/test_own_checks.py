"""Other harnesses' checks, which are shown beside a verdict."""

import math
from pathlib import Path

import pytest
import torch

from kerneljudge.core.own_checks import Closeness
from kerneljudge.core.registry import open_problem
from kerneljudge.core.settings import Settings
from kerneljudge.judge.plan import make_plan
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.functions import expect_function

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("equal_nan", [False, True])
def test_closeness_agrees_with_allclose(equal_nan):
    values = [0.0, 0.009, 0.011, 1.0, 1.019, 1.021, math.inf, -math.inf, math.nan]
    close = Closeness(1e-2, 1e-2, matching=("inf", "-inf", *(["nan"] if equal_nan else [])))
    for got, due in torch.cartesian_prod(*[torch.tensor(values)] * 2):
        accepted = torch.allclose(got, due, atol=1e-2, rtol=1e-2, equal_nan=equal_nan)
        assert (close.compare([got], [due]).fault is None) == accepted, (got, due)


def test_an_unsorted_top_k_is_compared_in_the_references_own_order():
    def reference(x):
        return x.exp().topk(20, sorted=False)

    x = torch.randn(16, 32)
    expectation, close = expect_function(reference, (x,), {}), Closeness(0, 0)
    assert close(expectation, Outcome(reference(x), (x,), {})).fault is None
    assert close(expectation, Outcome(x.exp().topk(20), (x,), {})).fault == "values"


@pytest.mark.parametrize(
    ("rule", "first", "fault"),
    [
        ({}, 1.015, None),
        ({"adds": False}, 1.015, "values"),
        ({"share": 0.9}, 50, None),
        ({"share": 0.95}, 50, "values"),
        ({"share": 0.9, "cap": 10}, 50, "values"),
        ({"share": 0.9, "only_finite": True}, math.nan, "values"),
    ],
)
def test_the_harnesses_variations(rule, first, fault):
    got = torch.tensor([first] + [1.0] * 9)
    assert Closeness(1e-2, 1e-2, **rule).compare([got], [torch.ones(10)]).fault == fault


def test_kernelbench_tries_only_a_problems_own_inputs(problem_of, fault_of):
    problem = problem_of("aten", EXAMPLES / "problems" / "level1" / "1_Softmax.py", shrink=True)
    case, *others = problem.cases()
    assert {c.id for c in others if problem.own_rule(c)} <= {"own/1"}
    for offset, due in ((5e-5, None), (5e-4, "values")):
        ours, own = fault_of(problem, lambda x, by=offset: x.softmax(1) + by, case)
        assert ours is not None and own == due


def test_backendbench_tries_opinfos_samples(fault_of):
    plan = make_plan(str(EXAMPLES / "kernels"), Settings(ops=("aten.tanh.default",), seed=1))
    problem = open_problem(plan.tasks[0], plan.settings)
    case = next(problem.cases())
    for offset, due in ((1e-3, None), (0.1, "values")):
        ours, own = fault_of(problem, lambda x, by=offset: x.tanh() + by, case)
        assert ours is not None and own == due
