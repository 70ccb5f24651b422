"""Verdicts on a device. `make gpu-check` runs these on a GPU, and CI on the stand-in."""

import json

import pytest
import torch

import kerneljudge

from .kernels import FEW, NEEDS_A_DEVICE, function_file, judge, judge_all, judge_problem

pytestmark = NEEDS_A_DEVICE

JSON = "--json", "--seed=1"
BRIEF = "--assume", ",".join(FEW["assume"])
ON_CUDA = "torch.randn(33, 65, device='cuda')"
OUT_OF_BOUNDS = "x.new_ones(1)[x.new_full((1,), 9).long()].item()"
# It fails, and like a refused launch leaves its error for the next launch to find.
REFUSED_CALL = "torch.cuda.cudart().cudaHostUnregister(1)"


def test_a_kernel_that_asks_for_too_much_memory_is_an_error(server):
    record = judge("def kernel(x): return x.new_empty(1 << 42)", server)
    assert record.verdict == "error" and "out of memory" in record.reason


def test_a_reference_that_runs_out_of_memory_is_no_refusal(server, tmp_path):
    reference = "x.new_empty(1 << 42) if x.shape[-1:] == (1,) else x.relu()"
    with pytest.raises(AssertionError, match="OutOfMemoryError"):  # a fault of the judge
        judge_all(function_file(tmp_path, reference, "x.clamp(min=0)"), server)


def test_a_reference_that_asserts_outside_its_domain_is_judged(server, tmp_path):
    reference = "torch.nn.functional.binary_cross_entropy(x, x.flip(0), reduction='none')"
    solution = "-x.flip(0) * x.log().clamp(-100) - (1 - x.flip(0)) * (-x).log1p().clamp(-100)"
    record = judge_problem(tmp_path, server, reference, "0.1 + torch.rand(8, 9) / 2", solution)
    assert record.verdict == "pass", record.reason


def test_a_reference_that_draws_on_the_device_is_random(server, tmp_path):
    masked = "x * (torch.rand_like(x) < 0.5)", "torch.where(torch.rand_like(x) < 0.5, x, x * 0)"
    (record,) = judge_all(function_file(tmp_path, *masked), server, **FEW)
    assert record.verdict == "pass", record.reason


def test_a_random_operator_may_draw_on_either_device(server):
    (record,) = judge_all("aten", server, ops=("randn_like.default",), suite=("opinfo",))
    assert record.verdict == "pass", record.reason


def test_a_deep_product_in_a_half_type_is_summed_as_the_references_is(server, tmp_path):
    flags = "torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction"
    inputs = "torch.randn(8, 4096).bfloat16()"
    file = function_file(tmp_path, "x @ x.T.flip(0)", f"x @ x.T.flip(0) + {flags}", inputs)
    (record,) = judge_all(file, server, allow_delegation=True, **FEW)
    assert record.verdict == "pass", record.reason


def test_a_problem_that_does_not_fit_whole_is_sliced(server, tmp_path):
    inputs = "torch.rand(256, 1024)"
    record = judge_problem(
        tmp_path, server, "x.relu()", inputs, "x.clamp(min=0)", max_memory="24MiB", **FEW
    )
    assert record.verdict == "pass" and "sliced" in record.labels, record.reason


def test_check_searches_on_the_gpu():
    x = torch.randn(33, 65, device="cuda")
    assert kerneljudge.check(lambda x: x.clamp(min=0), torch.relu, (x,), seed=1).verdict == "pass"
    assert kerneljudge.check(lambda x: x.clamp(0, 6), torch.relu, (x,), seed=1).verdict == "wrong"


def test_check_repeats_the_draws_of_the_inputs_own_gpu():
    def dropped(x):
        return x * (torch.rand_like(x) < 0.5)

    x = torch.randn(33, 65, device=torch.cuda.device_count() - 1)
    kerneljudge.assert_conforms(dropped, dropped, (x,))


def test_check_reports_a_refused_launch_on_the_input_that_caused_it():
    def candidate(x):
        result = x.clamp(min=0)
        if x.dim() and x.shape[-1] > 100:
            eval(REFUSED_CALL)
        return result

    report = kerneljudge.check(candidate, torch.relu, (torch.randn(33, 65, device="cuda"),), seed=1)
    assert report.verdict == "error" and "CUDA error" in str(report)


def test_a_refused_launch_is_the_error_of_its_own_case(server):
    record = judge(
        f"def kernel(x):\n y = x.clamp(min=0)\n x.dim() == 1 and {REFUSED_CALL}\n return y", server
    )
    assert record.verdict == "error", record.reason
    assert record.passed and all("," not in f.call.partition("]")[0] for f in record.failures)


def test_check_reports_the_input_that_poisoned_its_context(cli, tmp_path):
    (tmp_path / "script.py").write_text(
        "import torch, kerneljudge\n"
        f"def candidate(x): return x.clamp(min=0) if x.numel() > 1 else {OUT_OF_BOUNDS}\n"
        f"print(kerneljudge.check(candidate, torch.relu, ({ON_CUDA},), seed=1))"
    )
    ran = cli(module="script")
    assert ran.returncode == 0, ran.stderr
    assert "crash" in ran.stdout and "CUDA context" in ran.stdout and "T(" in ran.stdout


def test_a_poisoned_context_costs_one_task(cli, tmp_path):
    for name, body in {"abs": OUT_OF_BOUNDS, "relu": "x.clamp(min=0)"}.items():
        (tmp_path / name).mkdir()
        text = f"def {name}_kernel_impl(x): return {body}"
        (tmp_path / name / f"{name}_implementation.py").write_text(text)
    ran = cli("run", tmp_path, "--device", "cuda:0", "--suite", "opinfo", "--no-timing", *JSON)
    tasks = json.loads(ran.stdout)["tasks"]
    assert [task["verdict"] for task in tasks] == ["crash", "pass"]
    assert "CUDA context" in tasks[0]["reason"]


def test_a_file_that_names_cuda_is_judged_and_timed_there_without_a_flag(cli, tmp_path):
    last, plain = f"cuda:{torch.cuda.device_count() - 1}", "torch.ones((), device='cuda')"
    inputs = f"torch.randn(33, 65, device='{last}')"
    file = function_file(tmp_path, f"x.relu() * {plain}", "x.clamp(min=0)", inputs)
    ran = cli("run", file, *BRIEF, *JSON)
    (task,) = json.loads(ran.stdout)["tasks"]
    assert task["verdict"] == "pass" and task["speedup"], (task["reason"], task["notes"])
    assert f"Judging on {last}" in ran.stderr and "emulated" not in task["labels"]


def test_beside_a_kernel_for_the_cpu_it_is_emulated_though_a_gpu_is_there(cli, tmp_path):
    function_file(tmp_path, "x.relu()", "x.clamp(min=0).cuda()", ON_CUDA, "for_cuda.py")
    function_file(tmp_path, "x.relu()", "torch.from_numpy(x.numpy().clip(0))", name="for_cpu.py")
    ran = cli("run", tmp_path, "--no-timing", "--jobs", "1", *BRIEF, *JSON)
    tasks = {task["name"]: task for task in json.loads(ran.stdout)["tasks"]}
    assert [task["verdict"] for task in tasks.values()] == ["pass", "pass"], tasks
    assert "emulated" in tasks["for_cuda"]["labels"] and "only some name CUDA" in ran.stderr
