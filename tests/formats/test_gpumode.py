"""GPU MODE's layout, on an invented problem."""

import pytest
import torch

from kerneljudge.errors import InputError
from kerneljudge.numerics.calls import Outcome

TASK = """
files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: reference.py, source: reference.py}
  - {name: task.py, source: ../common.py}
description: Keep a running total.
tests:
  - {length: 90, seed: 3}
  - {length: 40, seed: 4}
benchmarks:
  - {length: 300, seed: 5}
  - {length: 300000, seed: 6}
"""
REFERENCE = """
import torch
from task import CLOSE

def generate_input(length, seed):
    rng = torch.Generator(device="cuda").manual_seed(seed)
    return torch.rand(length, device="cuda", generator=rng), torch.empty(length, device="cuda")

def ref_kernel(pair):
    assert torch.backends.cudnn.allow_tf32 in (False, True)  # reading it must not raise
    return pair[0].double().cumsum(0)

def check_implementation(pair, result):
    due = pair[1].copy_(ref_kernel(pair))
    return torch.allclose(result.float(), due, rtol=CLOSE), "too far"
"""
SUBMISSION = """
import task
def custom_kernel(data):
    values, totals = data
    return totals.copy_(values.cumsum(0))
"""


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "set" / "totals"
    folder.mkdir(parents=True)
    (folder / "task.yml").write_text(TASK)
    (folder / "reference.py").write_text(REFERENCE)
    (folder.parent / "common.py").write_text("CLOSE = 1e-2\n")
    (tmp_path / "mine.py").write_text(SUBMISSION)
    return folder


def lengths(workloads, problem):
    return [len(problem.inputs(workload, 0)[0][0][0]) for workload in workloads]


def test_tests_are_judged_and_benchmarks_timed(folder, problem_of):
    problem = problem_of("aten", folder)
    assert lengths(problem.workloads(), problem) == [40, 90, 300, 300_000]
    assert lengths(problem.timed_workloads(), problem) == [300, 300_000]
    small = problem_of("aten", folder, shrink=True)
    assert lengths(small.timed_workloads(), small) == [300] and small.labels == ["resized"]
    chosen = problem_of("aten", folder, set=("length=17",))
    assert lengths(chosen.workloads(), chosen) == [17, 17]


def test_the_buffer_is_free_to_use_and_the_inputs_are_not(folder, problem_of, fault_of):
    problem = problem_of("aten", folder, shrink=True)
    case = next(problem.cases())

    def faults(function):
        return fault_of(problem, function, case)

    assert faults(lambda data: torch.cumsum(data[0], 0, out=data[1])) == (None, None)
    assert faults(lambda data: data[0].cumsum(0)) == (None, None)
    assert faults(lambda data: data[0].cumsum_(0))[0] is not None
    assert all(faults(lambda data: data[1]))
    untouched = Outcome(case.args[0][1], case.args)  # as a worker reports it
    assert problem.own_rule(case).compare(problem.expect(case), untouched).fault == "values"
    ours, own = faults(lambda data: data[0].cumsum(0) * 1.001)
    assert ours is not None and own is None


def test_the_runs_seed_is_mixed_into_the_listed_one(folder, problem_of):
    first, again, other = (
        next(problem_of("aten", folder, shrink=True, seed=seed).cases()).args[0]
        for seed in (1, 1, 2)
    )
    assert all(map(torch.equal, first, again)) and not torch.equal(first[0], other[0])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tests:", "checks:", "task.yml: .*`tests`"),
        ("../common.py", "gone.py", r"task.yml: files\[2\].source: there is no gone.py"),
        ("name: task.py", "name: ../task.py", r"task.yml: files\[2\].name"),
        ("files:", "files: [", "task.yml: not YAML"),
        ("description", "multi_gpu: true\ndescription", "several GPUs"),
    ],
)
def test_bad_input_names_the_file_and_the_key(folder, problem_of, old, new, message):
    (folder / "task.yml").write_text(TASK.replace(old, new))
    with pytest.raises(InputError, match=message):
        problem_of("aten", folder)


@pytest.mark.slow
def test_a_submission_passes_in_a_worker(tmp_path, folder, record_of):
    record = record_of(tmp_path / "mine.py", folder.parent, shrink=True, allow_delegation=True)
    assert (record.name, record.verdict) == ("totals", "pass"), record.reason
    assert (record.own_check.passed, record.own_check.total) == (3, 3)
