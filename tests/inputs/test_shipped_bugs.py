import runpy
from pathlib import Path

import pytest
import torch

from kerneljudge import check

pytest.importorskip("triton")

CAUSES = {
    "norm_from_squares": "extreme values",
    "merged_variance": "extreme values",
    "log_softmax": "NaN or infinity",
    "argmax": "other sizes",
    "dense_gradient": "other layouts of gradients",
    "overwritten_input": "a second backward pass",
    "first_tokens": "tensors updated in place",
}


@pytest.fixture(scope="module")
def examples():
    torch.manual_seed(1)
    made = runpy.run_path(str(Path(__file__).parents[2] / "examples/check/shipped_bugs.py"))
    return {kernel.__name__: (kernel, *rest) for kernel, rest in made["examples"]().items()}


@pytest.mark.parametrize("name, cause", CAUSES.items())
def test_each_reproducer_fails_for_its_cause(examples, name, cause):
    assume = "nonempty" if name == "argmax" else "nonempty sizes"
    report = check(*examples[name], seed=1, fail_fast=True, assume=assume)
    assert [group.cause for group in report.failures] == [cause], report
