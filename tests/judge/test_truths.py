"""Samples of one problem share its truths, and nothing else."""

from dataclasses import replace
from pathlib import Path

import pytest

from kerneljudge.core.records import Kernel, Source
from kerneljudge.core.settings import Settings
from kerneljudge.formats.kernelbench.problem import KernelBenchProblem
from kerneljudge.judge import truths
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan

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
