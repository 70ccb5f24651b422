"""CUDA C++ earns its reward without a GPU."""

import re

import pytest
from solve.script import writes

import kerneljudge
from kerneljudge.api.judge.languages import LANGUAGES
from kerneljudge.runtimes.cuda.toolkit import find_nvcc
from kerneljudge.study.cells import Study
from kerneljudge.study.stores import read_store

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_nvcc(), reason="needs nvcc")]

PROBLEM = """
import torch
class Model(torch.nn.Module):
    def forward(self, x): return x + x
def get_inputs(): return [torch.randn(4, 16)]
"""
EXAMPLE = re.search(r"```python\n(.*)```", LANGUAGES["cuda"].guide, re.DOTALL)[1]
RIGHT = f"{EXAMPLE}\nclass ModelNew(torch.nn.Module):\n    def forward(self, x): return twice(x)\n"


def test_the_prompts_example_earns_a_reward():
    with kerneljudge.Judge() as judge:
        grade = judge.grade(PROBLEM, RIGHT, language="cuda", timing=True)
    assert (grade.verdict, grade.reward, grade.speedup) == ("pass", 1, None), grade.feedback
    assert "interpreted" in grade.labels


def test_solve_tells_the_model_its_faulty_line(endpoint, play, tmp_path):
    (tmp_path / "twice.py").write_text(PROBLEM)
    endpoint.script = [writes(RIGHT.replace("i < n", "i <= n")), writes(RIGHT)]
    play(ops=(), problems=tmp_path / "twice.py", language=("cuda",), attempts=2)
    told = endpoint.requests[1]["messages"][-1]["content"]
    assert "out of bounds" in told and "if (i <= n)" in told
    assert Study(read_store(tmp_path / "s.db")).episodes["status"].tolist() == ["solved"]
