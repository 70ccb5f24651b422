import textwrap

import pytest

from kerneljudge.core.settings import Settings
from kerneljudge.formats.kernelbench.files import read_solution
from kerneljudge.formats.kernelbench.plan import problem_task
from kerneljudge.judge.grading import grade

HEADER = "import torch\nfrom torch import nn\nfrom torch.nn import functional as F\n"


def module_text(name, forward, init="pass", arguments="x"):
    init, forward = (textwrap.indent(textwrap.dedent(t).strip(), " " * 8) for t in (init, forward))
    return (
        f"class {name}(nn.Module):\n    def __init__(self):\n        super().__init__()\n{init}\n"
        f"    def forward(self, {arguments}):\n{forward}\n"
    )


@pytest.fixture
def write_problem(tmp_path):
    def write(forward, inputs="torch.rand(8, 96)", init="pass", arguments="x", sizes=""):
        file = tmp_path / "problem.py"
        model = module_text("Model", forward, init, arguments)
        file.write_text(f"{HEADER}{sizes}\n{model}def get_inputs():\n    return [{inputs}]\n")
        return file

    return write


@pytest.fixture
def judge(tmp_path, server):
    """The record of one solution, given by the bodies of its methods."""

    def run(problem, forward, init="pass", arguments="x", top="", name="ModelNew", **flags):
        file = tmp_path / "solution.py"
        file.write_text(f"{HEADER}{top}\n{module_text(name, forward, init, arguments)}")
        defaults = {"no_timing": True, "seed": 7, "allow_delegation": True}
        settings = Settings(**defaults | flags).resolved()
        record = grade(problem_task(problem, read_solution(file), settings), settings, server)
        assert not record.judge_failed, record.traceback
        return record

    return run
