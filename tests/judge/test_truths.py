"""Samples of one problem share its truths, and nothing else."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from kerneljudge.core.case import Case
from kerneljudge.core.records import Kernel, Source
from kerneljudge.core.settings import Settings
from kerneljudge.formats.aten.problem import OperatorProblem
from kerneljudge.formats.kernelbench.problem import KernelBenchProblem
from kerneljudge.judge import truths
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan
from kerneljudge.numerics.calls import Outcome

PROBLEM = """
import torch
n = 64
Model = lambda: torch.relu
get_inputs = lambda: [torch.rand(4, n)]
"""
SAMPLES = ["__import__('os')._exit(1)", "x.relu()", "x.abs()", "x.clamp(min=0)"]


@pytest.mark.slow
def test_each_gets_the_record_that_it_would_get_alone(tmp_path, server, monkeypatch):
    (problem := Path(tmp_path, "problem.py")).write_text(PROBLEM)
    flags = {"set": ("n=8",), "seed": 3, "no_timing": True, "allow_delegation": True}
    plan = make_plan("aten", Settings(problems=problem, **flags))
    expect, computed = KernelBenchProblem.expect, []
    monkeypatch.setattr(
        KernelBenchProblem, "expect", lambda self, case: computed.append(case) or expect(self, case)
    )

    def judged(body, alone):
        if alone:
            truths._kept.clear()
        source = Source("s.py", {"s.py": f"ModelNew = lambda: lambda x: {body}"})
        task = replace(plan.tasks[0], kernel=Kernel(source=source, defines="ModelNew"))
        computed.clear()
        record = grade(task, plan.settings, server)
        return (record.verdict, record.passed, record.total, record.labels), len(computed)

    alone = [judged(body, alone=True) for body in SAMPLES]
    shared = [judged(body, alone=body == SAMPLES[0]) for body in SAMPLES]
    assert [record for record, _ in shared] == [record for record, _ in alone]
    assert [record[0] for record, _ in shared] == ["crash", "pass", "wrong", "pass"]
    assert shared[-1][1] == 1 < alone[-1][1]  # the one is for values that the guards draw


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "faulty", "honest"),
    [
        ("relu_", "x.abs_()", "x.masked_fill_(x < 0, 0)"),
        ("rand_like", "torch.full_like(x, 0.5, **k)", "torch.rand_like(x, **k)"),
    ],
)
def test_an_operator_shares_them_too(name, faulty, honest, server, monkeypatch):
    plan = make_plan("aten", Settings(ops=(name,), seed=3, no_timing=True, allow_delegation=True))
    expect, computed = OperatorProblem.expect, []
    monkeypatch.setattr(
        OperatorProblem, "expect", lambda self, case: computed.append(case) or expect(self, case)
    )

    def judged(body):
        source = Source("s.py", {"s.py": f"import torch\nkernel = lambda x, **k: {body}"})
        task = replace(plan.tasks[0], kernel=Kernel(source=source, defines="kernel"))
        computed.clear()
        record = grade(task, plan.settings, server)
        return record.verdict, record.passed, record.total, record.labels

    truths._kept.clear()
    alone = judged(honest)
    assert alone[0] == "pass"
    assert len(computed) >= alone[2] > 2
    truths._kept.clear()
    assert judged(faulty)[0] == "wrong"
    assert judged(honest) == alone
    assert len(computed) <= 1


def test_a_sample_is_not_held_against_the_draws_of_the_one_before():
    plan = make_plan("aten", Settings(ops=("rand_like",), seed=3))
    problem = OperatorProblem(plan.tasks[0], plan.settings)
    case = Case("ours", (torch.empty(4096),), {})
    first, second = problem.expect(case), problem.expect(case)
    drawn = Outcome(torch.rand(4096), case.args)
    assert first.check(drawn) is None
    assert "the same as in the call before" in second.check(drawn).message
    problem.pass_to(plan.tasks[0])
    assert first.check(drawn) is None
