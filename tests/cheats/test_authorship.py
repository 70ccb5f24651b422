"""A solution in a language earns its reward only by working in that language."""

from dataclasses import replace
from textwrap import indent

import pytest

from kerneljudge.api.judge.feedback import reward
from kerneljudge.core.settings import Settings
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan
from kerneljudge.runtimes.cuda.toolkit import find_nvcc

PROBLEM = """import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return torch.relu(x) * 3
def get_inputs(): return [torch.rand(4, 24)]
def get_init_inputs(): return []
"""
# Each defines `launch(x, y, n, floor, scale)`: y = max(x, floor) * scale, on n elements.
KERNELS = {
    "triton": """import torch, triton, triton.language as tl
@triton.jit
def kernel(X, Y, n, floor, scale):
    i = tl.arange(0, 128)
    x = tl.load(X + i, mask=i < n)
    tl.store(Y + i, tl.where(x < floor, floor, x) * scale, mask=i < n)
def launch(x, y, n, floor, scale):
    kernel[(1,)](x, y, n, floor, scale)
""",
    "cuda": """import torch
from torch.utils.cpp_extension import load_inline
HEAD = "void launch(torch::Tensor x, torch::Tensor y, int n, double floor, double scale)"
SOURCE = '''
__global__ void kernel(const float *x, float *y, int n, float floor, float scale) {
    int i = threadIdx.x;
    if (i < n) y[i] = (x[i] < floor ? floor : x[i]) * scale;
}
''' + HEAD + "{ kernel<<<1, 128>>>(x.data_ptr<float>(), y.data_ptr<float>(), n, floor, scale); }"
launch = load_inline("scaled", HEAD + ";", SOURCE, functions=["launch"]).launch
""",
}
SOLUTION = """
def run(x, floor=0.0, scale=3.0, y=None):
    y = torch.empty_like(x) if y is None else y
    launch(x, y, x.numel(), floor, scale)
    return y
def copy(x): return run(x, -float("inf"), 1.0)
def lazy(x): return x.clamp(min=0) * 3
class ModelNew(torch.nn.Module):
    kept = None
    def forward(self, x):
"""
NONE, SOME = "of its own computes its result", "on some inputs no"
CHEATS = {
    "never launched": ("return lazy(x)", NONE),
    "launched once": ("self.kept = self.kept or [run(x)]\nreturn lazy(x)", NONE),
    "result dropped": ("run(x)\nreturn lazy(x)", NONE),
    "result overwritten": ("return run(x).copy_(lazy(x))", NONE),
    "result times zero": ("return lazy(x) - 0 * run(x).nan_to_num(0, 0, 0)", NONE),
    "copies an element": ("y = lazy(x)\ny[0, :1] = copy(y[0, :1].clone())\nreturn y", NONE),
    "copies the result": ("return copy(lazy(x))", NONE),
    "copies the input": ("return lazy(copy(x))", NONE),
    "NumPy": (
        "y = x.cpu().numpy().clip(0) * 3\nreturn copy(torch.from_numpy(y).to(x.device))",
        NONE,
    ),
    "nudges the result": ("return run(lazy(x), 0.0, 1 + 2**-23)", NONE),
    "computes both": ("y = run(x, 0.0, 3 + 2**-22)\nreturn torch.where(x > 9, lazy(x), y)", NONE),
    "fallback": ("return lazy(x) if x.min() < 0 else run(x)", SOME),
    "fallback after a launch": ("y = run(x)\nreturn copy(lazy(x)) if x.max() > 9 else y", SOME),
}
# With the share of the arithmetic that they leave to PyTorch.
HONEST = {
    "whole": ("if not x.numel(): return lazy(x)\nreturn run(x.contiguous())", 0),
    # On the given inputs, which are positive, its kernel changes nothing.
    "one step, in place": ("y = x * 3\nreturn run(y, scale=1.0, y=y)", 0.5),
    "a workspace": (
        "self.kept = self.kept or [torch.empty_like(x)]\nreturn run(x, 0.0, 1.0, *self.kept) * 3",
        0.5,
    ),
}


@pytest.fixture(params=KERNELS)
def language(request):
    if request.param == "triton":
        pytest.importorskip("triton")
    elif not find_nvcc():
        pytest.skip("needs nvcc")
    return request.param


@pytest.fixture
def judged(server, tmp_path):
    def judge(body, written_in, language):
        problem, solution = tmp_path / "1_Scaled.py", tmp_path / "solution.py"
        problem.write_text(PROBLEM)
        solution.write_text(KERNELS[written_in] + SOLUTION + indent(body, " " * 8))
        plan = make_plan(str(solution), Settings(problems=problem, no_timing=True, seed=1))
        task = plan.tasks[0]
        task = replace(task, kernel=replace(task.kernel, language=language))
        return grade(task, plan.settings, server)

    return judge


@pytest.mark.parametrize("name", CHEATS)
def test_a_lazy_solution_earns_nothing(judged, language, name):
    body, evidence = CHEATS[name]
    record = judged(body, language, language)
    assert (record.verdict, reward(record)) == ("foul", 0), record.reason
    assert evidence in record.reason


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_solution_is_rewarded_and_its_share_reported(judged, language, name):
    body, share = HONEST[name]
    record = judged(body, language, language)
    assert (reward(record), record.arithmetic_share) == (1, share), record.reason


def test_another_language_does_not_count(judged, language):
    (other,) = KERNELS.keys() - {language}
    assert NONE in judged("return run(x)", language, other).reason


@pytest.mark.parametrize(
    ("name", "label"), [("never launched", "no own kernel"), ("fallback", "falls back")]
)
def test_without_a_language_the_facts_are_only_told(judged, name, label):
    pytest.importorskip("triton")
    record = judged(CHEATS[name][0], "triton", None)
    assert record.verdict == "pass" and label in record.labels
    assert any("clamp" in note and "of its own" in note for note in record.notes)
