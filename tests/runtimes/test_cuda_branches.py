"""Plain PyTorch that asks where it runs."""

import pytest
import torch

import kerneljudge
from kerneljudge.core.records import Kernel, Source, Task, TaskKey
from kerneljudge.core.settings import Settings
from kerneljudge.judge.grading import grade
from kerneljudge.runtimes.emulation.branches import branches_as_loaded

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU answers")


def conforms(candidate):
    return kerneljudge.assert_conforms(candidate, lambda x: 2 * x, torch.arange(4.0))


@pytest.mark.parametrize(
    "candidate",
    [
        lambda x: x if x.is_cuda else x + x,
        lambda x: x + x if x.device.type == "cpu" else x,
        lambda x: x if torch.cuda.is_available() else x + x,
    ],
)
def test_a_wrong_cuda_branch_is_found_and_named(candidate):
    with pytest.raises(AssertionError, match="its CUDA branch"):
        conforms(candidate)


def test_the_cpu_branch_is_judged_too():
    with pytest.raises(AssertionError) as failure:
        conforms(lambda x: x + x if x.is_cuda else x)
    assert "its CUDA branch" not in str(failure.value)


def test_portable_code_is_not_labelled_emulated():
    report = conforms(lambda x: x * 2 if x.is_cuda else x + x)
    assert not report.labels and "branches were both judged" in str(report)


def test_code_may_say_that_it_is_for_a_cpu_but_not_crash_on_a_gpu():
    def for_a_cpu(x):
        if x.is_cuda:
            raise ValueError("expected a CPU tensor")
        return x + x

    assert not conforms(for_a_cpu).labels
    with pytest.raises((AssertionError, AttributeError), match="no_such_thing"):
        conforms(lambda x: torch.cuda.no_such_thing(x) if x.is_cuda else x + x)


CHOICE = "DEVICE = torch.device('cuda' if torch.cuda.is_available() else 'cpu')\n"


@pytest.mark.parametrize(
    ("source", "branches"),
    [
        ("FAST = torch.cuda.is_available()", True),
        ("class M:\n def __init__(self):\n  if torch.cuda.device_count(): self.f = g", True),
        (CHOICE + "def f(x): return g(x) if DEVICE.type == 'cuda' else x", True),
        (CHOICE + "def f(x): return x.to(DEVICE)", False),
        ("if torch.cuda.is_available():\n w = w.cuda()\n torch.cuda.synchronize()", False),
        ("def f(x): return g(x) if torch.cuda.is_available() else x", False),
        ("if __name__ == '__main__':\n FAST = torch.cuda.is_available()", False),
    ],
)
def test_which_code_keeps_the_answer_that_it_got_as_it_was_loaded(source, branches):
    assert branches_as_loaded(source) == branches


@pytest.mark.parametrize(
    ("question", "otherwise", "verdict"),
    [("x.is_cuda", "x", "wrong"), ("FAST", "x", "wrong"), ("x.is_cuda", "0 - x", "pass")],
)
def test_in_a_worker(server, question, otherwise, verdict):
    text = f"import torch\ndef kernel(x): return {otherwise} if {question} else x * -1\n"
    text += "FAST = torch.cuda.is_available()" * (question == "FAST")
    kernel = Kernel(source=Source("k.py", {"k.py": text}), defines="kernel")
    task = Task(TaskKey("aten.neg.default", "float32"), kernel)
    record = grade(task, Settings(seed=1, suite=("opinfo",), no_timing=True), server)
    assert record.verdict == verdict and not record.is_emulated
