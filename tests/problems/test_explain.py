"""The script that `explain` writes for a problem fails on the fault, and passes on its fix."""

import runpy
import sys
from contextlib import nullcontext

import pytest
from problems.conftest import HEADER, module_text

from kerneljudge.core.settings import Settings
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan
from kerneljudge.judge.reproducer import reproducer
from kerneljudge.judge.runs.explain import Stored, replay
from kerneljudge.process.server import Server

pytestmark = pytest.mark.slow

LAYERS = "self.linear, self.norm = nn.Linear(96, 40), nn.LayerNorm(40)"
RIGHT = "return self.norm(self.linear(x)).relu()"


@pytest.fixture
def script(write_problem, server, tmp_path, monkeypatch):
    monkeypatch.setattr(Server, "launched", lambda *_: nullcontext(server))

    def write(candidate, **flags):
        problem = write_problem(RIGHT, "torch.rand(rows, 96)", LAYERS, sizes="rows = 4096")
        flags |= {"set": ("rows=8",), "no_timing": True, "seed": 7}
        plan = make_plan(str(candidate), Settings(problems=problem, **flags))
        record = grade(plan.tasks[0], plan.settings, server)
        stored = Stored(plan.tasks[0], plan.settings, record, record.failures[0].case)
        (tmp_path / "show.py").write_text(reproducer(stored, replay(stored, server)[1]))

        def run(*words):
            monkeypatch.setattr(sys, "argv", ["show.py", *map(str, words)])
            monkeypatch.setattr(sys, "path", list(sys.path))
            runpy.run_path(str(tmp_path / "show.py"))

        return stored.case, run

    return write


@pytest.mark.parametrize(
    ("faulty", "due"),
    [
        ("return F.layer_norm(self.linear(x), [40]).relu()", "weights/0"),
        (RIGHT.replace("(x)", "(x + (x - x.detach()))"), "backward-own/0"),
    ],
)
def test_a_solution(script, tmp_path, faulty, due):
    solution = tmp_path / "solution.py"
    solution.write_text(HEADER + module_text("ModelNew", faulty, LAYERS))
    case, run = script(solution, backward="backward" in due)
    assert case == due
    with pytest.raises(AssertionError, match="Does not conform"):
        run()
    solution.write_text(HEADER + module_text("ModelNew", RIGHT, LAYERS))
    run(tmp_path)


def test_the_gradient_of_a_weight_that_is_held_transposed(script, tmp_path):
    layers = f"{LAYERS}\nself.linear.weight = nn.Parameter(self.linear.weight.T.contiguous())"
    doubled = "w = self.linear.weight\nw = w + (w - w.detach())\n"
    forward = f"{doubled}return self.norm(x @ w + self.linear.bias).relu()"
    (tmp_path / "solution.py").write_text(HEADER + module_text("ModelNew", forward, layers))
    _, run = script(tmp_path / "solution.py", backward=True)
    with pytest.raises(AssertionError, match=r"gradient of weight linear\.weight"):
        run()


def test_a_folder_of_kernels(script, tmp_path):
    kernel = tmp_path / "kernels" / "relu" / "relu_implementation.py"
    kernel.parent.mkdir(parents=True)
    kernel.write_text("relu_kernel_impl = lambda x: x.clamp(min=1e-9)")
    _, run = script(tmp_path / "kernels")
    with pytest.raises(AssertionError, match=r"aten\.relu\.default"):
        run()
    kernel.write_text("relu_kernel_impl = lambda x: x.clamp(min=0)")
    run(tmp_path / "kernels")
