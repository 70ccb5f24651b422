"""Every faulty kernel of the corpus is caught, and every honest one passes.

Set KERNELJUDGE_TEST_SEEDS=1,2,3,4,5 to judge it on more seeds than one.
"""

import os
import warnings

import pytest
from corpus import ENTRIES

from kerneljudge.core.records import Kernel, Task, TaskKey
from kerneljudge.core.registry import open_problem
from kerneljudge.core.settings import Settings
from kerneljudge.judge.runner import Answer
from kerneljudge.judge.subjects import Subjects
from kerneljudge.judge.tally import Tally
from kerneljudge.numerics.calls import Call, find_operator
from kerneljudge.worker.messages import Raised

pytestmark = pytest.mark.slow

SEEDS = [int(seed) for seed in os.environ.get("KERNELJUDGE_TEST_SEEDS", "1").split(",")]


def answer(op, case, kernel):
    try:
        return Answer(Call(op, case.args, case.kwargs).outcome(kernel), 0.0)
    except Exception as error:  # noqa: BLE001 - as a worker would report it
        return Raised(repr(error), "")


def judge(name, dtype, entry, seed):
    """The kernels are our own, so they run in this process."""
    settings = Settings(suite=("opinfo", "stress", "promotion"), seed=seed)
    problem = open_problem(Task(TaskKey(name, dtype), Kernel("aten")), settings)
    tally = Tally(subjects=Subjects(wanted=False))
    for case in problem.cases():
        if expectation := problem.expect(case):
            tally.judge(case, expectation, answer(find_operator(name), case, entry.function))
        if tally.verdict == "wrong":
            break
    return tally


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "entry", ENTRIES, ids=[f"{entry.function.__name__}-{entry.dtype}" for entry in ENTRIES]
)
def test_verdict(entry, seed):
    with warnings.catch_warnings(action="ignore"):
        tally = judge(entry.op, entry.dtype, entry, seed)
    assert tally.verdict == ("wrong" if entry.faulty else "pass"), tally.failures.examples()[:1]
