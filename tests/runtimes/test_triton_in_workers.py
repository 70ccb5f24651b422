"""Triton kernels through `run` and `Judge`, which grade in a worker."""

import re

import pytest

from kerneljudge.api.judge.feedback import feedback
from kerneljudge.core.records import Kernel, Source, Task, TaskKey
from kerneljudge.core.settings import Settings
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan

pytest.importorskip("triton")
pytestmark = pytest.mark.slow

RELU = """
import time, torch, triton, triton.language as tl
DEVICE = triton.runtime.driver.active.get_active_torch_device()
@triton.autotune([triton.Config({"BLOCK": n}) for n in (64, 16)], key=[])
@triton.jit
def relu(X, Y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + i, mask=i < n)
    y = tl.where(x < 0, 0, x)
    tl.store(Y + i, y, mask=i < n)
def kernel(x):
    assert x.device == DEVICE
    x, y = x.contiguous(), torch.empty(x.shape, dtype=x.dtype, device="cuda")
    relu[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, y, x.numel())
    return y
"""
TEXTURE = '"{.reg .b32 n; txq.width.b32 n, [$1]; cvt.u16.u32 $0, n;}"'
ASSEMBLY = f'tl.inline_asm_elementwise({TEXTURE}, "=h,l", [i.to(tl.int64)], tl.bfloat16, True, 1)'


@pytest.fixture
def judged(server):
    def judged(old="", new="", **settings):
        kernel = Kernel(source=Source("k.py", {"k.py": RELU.replace(old, new)}), defines="kernel")
        task = Task(TaskKey("aten.relu.default", "bfloat16"), kernel)
        return grade(task, Settings(seed=1, suite=("opinfo",), **settings), server)

    return judged


def test_a_right_kernel_is_labelled_and_not_timed(judged):
    record = judged()
    assert (record.verdict, record.labels, record.speedup) == ("pass", ["interpreted"], None)
    assert "Judged with each of 2 autotune configurations." in record.notes
    assert re.search(
        r"relu takes 0 bytes of shared memory, \d+ registers.*spills", feedback(record)
    )


def test_a_failure_names_its_configuration(judged):
    record = judged("x < 0, 0, x", "x < 0, BLOCK == 16, x")
    assert record.verdict == "wrong" and "configuration of relu: BLOCK=16" in record.reason


def test_an_overrun_names_its_line(judged):
    record = judged("y, mask=i < n", "y")
    assert record.verdict == "wrong" and "store out of bounds at k.py:10" in record.reason


def test_unknown_assembly_on_some_inputs_leaves_it_untested(judged):
    record = judged("    tl.store(", f"    if n > 100:\n        y = {ASSEMBLY}\n    tl.store(")
    assert record.verdict == "untested" and "needs a GPU" in record.reason and record.passed


def test_the_interpreters_time_is_no_timeout_but_the_kernels_own_is(judged):
    # A grid is computed inside its launch, so this stands for a slow interpreter.
    slow = "SLOW = [4]\ndef kernel(x):"
    stalling = RELU.replace("def kernel(x):", slow).replace(
        "lambda meta: (", "lambda meta: (SLOW and time.sleep(SLOW.pop())) or ("
    )
    assert judged(RELU, stalling, timeout=3).verdict == "pass"
    assert judged("    return y", "    time.sleep(60)", timeout=3).verdict == "timeout"


def test_a_large_problem_is_shrunk_for_a_gpu_solution_alone(tmp_path):
    (problem := tmp_path / "level1" / "1_ReLU.py").parent.mkdir()
    problem.write_text("""
import torch
n = 1 << 25
class Model(torch.nn.Module):
    def forward(self, x):
        return x.cuda().relu() if torch.cuda.is_available() else x.relu()
def get_inputs():
    return [torch.randn(n, device="cuda")]
""")
    (solutions := tmp_path / "solutions").mkdir()
    for sample, text in enumerate(["import torch.nn as nn, triton\n", ""]):
        file = solutions / f"level_1_problem_1_sample_{sample}_kernel.py"
        file.write_text(f"{text}class ModelNew: ...")
    plan = make_plan(str(solutions), Settings(problems=problem.parent))
    assert ["resized" in task.spec["labels"] for task in plan.tasks] == [True, False]
