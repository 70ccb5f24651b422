"""Judging a published format's problem, with a worker or in this process."""

from pathlib import Path

import pytest

from kerneljudge.core.registry import open_problem
from kerneljudge.core.settings import Settings
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.repeatable import run_repeatably


@pytest.fixture
def plan_of():
    def plan(candidate, problems, **flags):
        defaults = {"problems": Path(problems), "seed": 1, "no_timing": True}
        return make_plan(str(candidate), Settings(**defaults | flags))

    return plan


@pytest.fixture
def problem_of(plan_of):
    def problem(candidate, problems, **flags):
        plan = plan_of(candidate, problems, **flags)
        return open_problem(plan.tasks[0], plan.settings)

    return problem


@pytest.fixture
def record_of(plan_of, server):
    def record(candidate, problems, **flags):
        plan = plan_of(candidate, problems, **flags)
        graded = grade(plan.tasks[0], plan.settings, server)
        assert not graded.judge_failed, graded.traceback
        return graded

    return record


@pytest.fixture
def fault_of():
    """Our mismatch on one case, and the fault that the format's own check finds."""

    def fault(problem, function, case):
        expectation = problem.expect(case)
        outcome = run_repeatably(function, Outcome(None, *case.arguments))
        rule = problem.own_rule(case)
        return expectation.check(outcome), rule and rule.compare(expectation, outcome).fault

    return fault
