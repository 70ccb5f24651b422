"""Verdicts on a real GPU. `make gpu-check` runs these."""

import json
import shutil

import pytest
import torch

import kerneljudge

from .kernels import INLINE, NEEDS_A_DEVICE, PLAIN, TRITON, judge, judge_problem

pytestmark = NEEDS_A_DEVICE


@pytest.mark.parametrize("text", [PLAIN, TRITON], ids=["plain", "triton"])
def test_a_right_kernel_passes(server, text):
    record = judge(text, server)
    assert record.verdict == "pass", record.reason


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_an_inline_extension_passes_from_a_new_build_and_a_cached_one(server):
    assert [judge(INLINE, server).verdict for _ in range(2)] == ["pass", "pass"]


def test_a_kernel_that_asks_for_too_much_memory_is_an_error(server):
    record = judge("def kernel(x): return x.new_empty(1 << 42)", server)
    assert record.verdict == "error" and "out of memory" in record.reason


def test_a_reference_that_asserts_outside_its_domain_is_judged(server, tmp_path):
    reference = "torch.nn.functional.binary_cross_entropy(x, x.flip(0), reduction='none')"
    solution = "-(x.flip(0) * x.log() + (1 - x.flip(0)) * torch.log1p(-x))"
    record = judge_problem(tmp_path, server, reference, "0.1 + torch.rand(64, 96) / 2", solution)
    assert not record.judge_failed, record.traceback
    assert record.verdict == "pass", record.reason


def test_a_large_problem_is_sliced_and_kept_on_the_host(server, tmp_path):
    inputs = "torch.rand(4096, 36864)"
    record = judge_problem(
        tmp_path, server, "x.relu()", inputs, "x.clamp(min=0)", max_memory="12GiB"
    )
    assert record.verdict == "pass" and "sliced" in record.labels, record.reason


def test_check_searches_on_the_gpu():
    x = torch.randn(33, 65, device="cuda")
    assert kerneljudge.check(lambda x: x.clamp(min=0), torch.relu, (x,)).verdict == "pass"
    assert kerneljudge.check(lambda x: x.clamp(0, 6), torch.relu, (x,)).verdict == "wrong"


def test_a_poisoned_context_costs_one_task(cli, tmp_path):
    bodies = {"abs": "x.new_ones(1)[x.new_full((1,), 9).long()].item()", "relu": "x.clamp(min=0)"}
    for name, body in bodies.items():
        (tmp_path / name).mkdir()
        text = f"def {name}_kernel_impl(x): return {body}"
        (tmp_path / name / f"{name}_implementation.py").write_text(text)
    ran = cli("run", tmp_path, "--device", "cuda:0", "--no-timing", "--json")
    tasks = json.loads(ran.stdout)["tasks"]
    assert [task["verdict"] for task in tasks] == ["crash", "pass"]
    assert "CUDA context" in tasks[0]["reason"]
