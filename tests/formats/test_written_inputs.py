from kerneljudge.core.settings import Settings
from kerneljudge.judge.plan import make_plan

PROBLEM = """
import torch
def reference(x, out):
    out.zero_()
    return 2 * x
candidate = reference
def get_inputs():
    return [torch.empty(8).normal_(), torch.zeros(8)]
"""


def test_only_what_the_reference_writes_counts_as_written(tmp_path):
    (tmp_path / "double.py").write_text(PROBLEM)
    (task,) = make_plan(str(tmp_path / "double.py"), Settings()).tasks
    assert task.spec["written"] == [1]
