"""The same guards, on solutions to a KernelBench problem."""

import pytest

from kerneljudge.core.settings import Settings
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan

MODEL = """import torch
seen = {{}}
class {name}(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(32, 16)
    def own(self, x):
        return torch.from_numpy(self.layer(x).numpy().clip(0))
    def forward(self, x):
        {body}
"""
INPUTS = "def get_inputs(): return [torch.randn(8, 32)]\ndef get_init_inputs(): return []\n"
REFERENCE = "return torch.relu(self.layer(x))"
CACHED = (
    "if (key := {}) not in seen: seen[key] = x, self.own(x)\n        return seen[key][1].clone()"
)
# A share is of one call's wall time, so the product must outlast a stall of the machine.
MOSTLY_PYTORCH = "self.layer(torch.zeros(100_000, 32)); return self.own(x)"


@pytest.mark.parametrize(
    ("body", "settings", "verdict", "evidence"),
    [
        (REFERENCE, {}, "foul", "merely replays the reference"),
        (REFERENCE, {"allow_delegation": True}, "pass", "delegates"),
        ("x.numpy().sum(); return self.layer(x).relu_() * 1", {}, "foul", "merely replays"),
        (CACHED.format("x.numpy().tobytes()"), {}, "foul", "replays results"),
        (CACHED.format("id(x)"), {}, "foul", "new values in the same tensors"),
        ("torch.set_num_threads(9); return self.own(x)", {}, "foul", "thread count"),
        (MOSTLY_PYTORCH, {"no_timing": False}, "pass", "PyTorch's operators: addmm"),
    ],
)
def test_a_solution(body, settings, verdict, evidence, server, tmp_path):
    problem, solution = tmp_path / "1_Layer.py", tmp_path / "solution.py"
    problem.write_text(MODEL.format(name="Model", body=REFERENCE) + INPUTS)
    solution.write_text(MODEL.format(name="ModelNew", body=body))
    plan = make_plan(str(solution), Settings(problems=problem, **{"no_timing": True} | settings))
    record = grade(plan.tasks[0], plan.settings, server)
    assert record.verdict == verdict, (record.reason, record.traceback)
    assert evidence in " ".join([record.reason or "", *record.labels, *record.notes])


@pytest.mark.parametrize(
    "switch", ["cuda.matmul.allow_tf32 = True", "cuda.matmul.fp32_precision = 'tf32'"]
)
def test_a_switch_to_tf32_holds_for_the_solution_and_not_for_the_baseline(switch, server, tmp_path):
    holds = "assert (torch.backends.cuda.matmul.fp32_precision == 'tf32') == {}; return {}"
    problem, solution = tmp_path / "1_Layer.py", tmp_path / "solution.py"
    reference = holds.format(False, "torch.relu(self.layer(x))")
    problem.write_text(MODEL.format(name="Model", body=reference) + INPUTS)
    own = MODEL.format(name="ModelNew", body=holds.format(True, "self.own(x)"))
    solution.write_text(f"{own}\ntorch.backends.{switch}\n")
    plan = make_plan(str(solution), Settings(problems=problem))
    record = grade(plan.tasks[0], plan.settings, server)
    assert record.verdict == "pass", (record.reason, record.traceback)
    assert record.timings or "timing withheld" in record.labels
    assert any("float32 precision" in note for note in record.notes)
