"""For the tests that need a device: kernels of `relu`, and a way to judge them."""

import pytest
import torch

from kerneljudge.core.records import Kernel, Source, Task, TaskKey
from kerneljudge.core.settings import Settings
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan

NEEDS_A_DEVICE = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]

FEW = {"assume": ("sizes", "contiguous", "finite")}  # which spares most of a search
PLAIN = "def kernel(x): return x.clamp(min=0)"
SIDE_STREAM = """
side = torch.cuda.Stream()
def kernel(x):
    out = torch.empty_like(x)
    {before}
    with torch.cuda.stream(side):
        torch.cuda._sleep({cycles})
        torch.clamp(x, min=0, out=out)
    {after}
    return out
"""
TRITON = """
import triton, triton.language as tl
@triton.autotune([triton.Config({"BLOCK": n}) for n in (256, 1024)], key=["n"])
@triton.jit
def relu(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, at < n)
    tl.store(y + at, tl.where(values < 0, 0.0, values), at < n)
def kernel(x):
    x = x.contiguous()
    y = torch.empty_like(x)
    if n := x.numel():
        relu[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, y, n)
    return y
"""
INLINE = """
from torch.utils.cpp_extension import load_inline
CUDA = '''
__global__ void each(const float *x, float *y, long n) {
    long i = blockIdx.x * 256L + threadIdx.x;
    if (i < n) y[i] = x[i] < 0 ? 0 : x[i];
}
at::Tensor positive(at::Tensor x) {
    x = x.contiguous();
    auto y = at::empty_like(x);
    long n = x.numel();
    if (n) each<<<(n + 255) / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), n);
    return y;
}'''
own = load_inline("own", "at::Tensor positive(at::Tensor x);", CUDA, functions="positive")
kernel = own.positive
"""


WAITS = "side.wait_stream(torch.cuda.current_stream())"
JOINS = "torch.cuda.current_stream().wait_stream(side)"
MODEL = """
import torch
class {name}(torch.nn.Module):
    def forward(self, x):
        return {body}
"""


def settings(**given):
    """On the last GPU, so that whatever lands on the first by default shows."""
    device = f"cuda:{torch.cuda.device_count() - 1}"
    return Settings(**{"device": device, "seed": 1, "no_timing": True} | given).resolved()


def judge_all(candidate, server, **given):
    plan = make_plan(str(candidate), settings(**given))
    records = [grade(task, plan.settings, server) for task in plan.tasks]
    for record in records:
        assert not record.judge_failed, record.traceback or record.reason
    return records


def function_file(folder, reference, candidate, inputs="torch.randn(33, 65)", name="k.py"):
    """Each is an expression, the first two of `x`."""
    lines = ["import torch", f"def get_inputs(): return [{inputs}]"]
    lines += [f"def reference(x): return {reference}", f"def candidate(x): return {candidate}"]
    (folder / name).write_text("\n".join(lines))
    return folder / name


def judge(text, server, **given):
    kernel = Kernel(source=Source("k.py", {"k.py": f"import torch\n{text}"}), defines="kernel")
    task = Task(TaskKey("aten.relu.default", "float32"), kernel)
    return grade(task, settings(**{"suite": ("opinfo",)} | given), server)


def judge_problem(folder, server, reference, inputs, solution, top="", **given):
    """`reference` and `solution` are expressions of `x`."""
    problem, answer = folder / "problem.py", folder / "solution.py"
    model = MODEL.format(name="Model", body=reference)
    problem.write_text(f"{model}def get_inputs(): return [{inputs}]")
    answer.write_text(MODEL.format(name="ModelNew", body=solution) + top)
    (record,) = judge_all(answer, server, problems=problem, **given)
    return record
