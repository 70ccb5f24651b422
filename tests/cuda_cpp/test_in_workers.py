"""Verdicts on CUDA C++ from the command line, in confined workers."""

import json
from pathlib import Path

import pytest

from .running import NEEDS_NVCC

EXAMPLE = Path(__file__).parents[2] / "examples" / "functions" / "cuda_attention.py"
PROBLEM = """
import torch
class Model(torch.nn.Module):
    def forward(self, x): return x + x
def get_inputs(): return [torch.randn(4, 16)]
"""
SOLUTION = '''
import torch
from torch.utils.cpp_extension import load_inline
SOURCE = """
__global__ void twice_kernel(const float *x, float *y) {{ y[threadIdx.x] = 2 * x[threadIdx.x]; }}
torch::Tensor twice(torch::Tensor x) {{
  auto y = torch::empty_like(x);
  {body}
  return y;
}}
"""
module = load_inline("twice", "torch::Tensor twice(torch::Tensor);", SOURCE, functions="twice")
class ModelNew(torch.nn.Module):
    def forward(self, x): return module.twice(x)
'''

pytestmark = NEEDS_NVCC


def judged(cli, *words):
    done = cli("run", *words, "--jobs", 1, "--seed", 1, "--json")
    assert done.returncode in (0, 1), done.stderr
    (task,) = json.loads(done.stdout)["tasks"]
    return task


def test_the_example_passes_and_is_not_timed(cli):
    task = judged(cli, EXAMPLE)
    assert task["verdict"] == "pass", task["reason"]
    assert "interpreted" in task["labels"] and task["speedup"] is None


@pytest.mark.parametrize(
    ("body", "verdict", "reason"),
    [
        (
            "twice_kernel<<<1, 65>>>(x.data_ptr<float>(), y.data_ptr<float>());",
            "wrong",
            "solution.py:5",
        ),
        (
            "for (int i = 0; i < 64; i++) y.data_ptr<float>()[i] = 2 * x.data_ptr<float>()[i];",
            "crash",
            "Segmentation fault",
        ),
    ],
    ids=["out of bounds", "computed on the host"],
)
def test_a_faulty_solution_fails(cli, tmp_path, body, verdict, reason):
    (tmp_path / "problem.py").write_text(PROBLEM)
    (tmp_path / "solution.py").write_text(SOLUTION.format(body=body))
    task = judged(cli, "solution.py", "--problems", "problem.py")
    assert (task["verdict"], reason in task["reason"]) == (verdict, True), task["reason"]
