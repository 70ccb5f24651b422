"""GPU kernels as users judge them on a CPU."""

import runpy
from pathlib import Path
from types import ModuleType

import pytest
import torch

import kerneljudge
from kerneljudge.runtimes.emulation.detection import reaches_gpu_code

triton = pytest.importorskip("triton")
import triton.language as tl  # noqa: E402

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU would run them")
EXAMPLES = Path(__file__).parents[2] / "examples" / "functions"


@triton.autotune([triton.Config({"BLOCK": block}) for block in (64, 32, 16)], key=[])
@triton.jit
def row_sums(X, Y, width, loaded, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    x = tl.load(X + tl.program_id(0) * width + i, mask=i < loaded, other=0.0)
    tl.store(Y + tl.program_id(0), tl.sum(x.to(tl.float32)))


def summed(x, beyond=0):
    assert x.is_cuda
    y = torch.empty(len(x), dtype=x.dtype, device="cuda")
    row_sums[(len(x),)](x, y, x.shape[1], x.shape[1] + beyond)
    return y


def reference(x):
    return x.cuda().sum(1)


def test_a_right_bfloat16_kernel_passes_with_every_configuration():
    report = kerneljudge.assert_conforms(summed, reference, torch.randn(5, 16).bfloat16())
    assert report.labels == ("interpreted",) and "each of 3 autotune" in str(report)


def test_a_check_inside_cuda_means_cpu_still_tries_every_configuration():
    with kerneljudge.cuda_means_cpu(), pytest.raises(AssertionError, match="BLOCK=16"):
        kerneljudge.assert_conforms(summed, reference, torch.randn(5, 32, device="cuda"))


def test_a_failure_names_its_configuration():
    with pytest.raises(AssertionError, match="configuration of row_sums: BLOCK=16"):
        kerneljudge.assert_conforms(summed, reference, torch.randn(5, 32))
    report = kerneljudge.check(summed, reference, torch.randn(5, 32), seed=1)
    assert report.verdict == "wrong" and "BLOCK=16" in str(report)


def test_an_overread_is_wrong():
    with pytest.raises(AssertionError, match=r"(?s)load out of bounds.*offset 75 of X.*BLOCK=64"):
        kerneljudge.assert_conforms(lambda x: summed(x, 1), reference, torch.zeros(5, 15))


def test_tf32_is_named_and_can_be_declared():
    @triton.jit
    def kernel(A, B, C):
        i = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
        tl.store(C + i, tl.dot(tl.load(A + i), tl.load(B + i)))

    def product(a, b):
        kernel[(1,)](a, b, c := torch.empty_like(a))
        return c

    inputs = torch.randn(32, 32), torch.randn(32, 32)
    with pytest.raises(AssertionError, match=r'input_precision="ieee".*--precision tf32'):
        kerneljudge.assert_conforms(product, lambda a, b: a @ b, inputs)
    kerneljudge.assert_conforms(product, lambda a, b: a @ b, inputs, precision="tf32")
    with pytest.raises(AssertionError) as transposed:
        kerneljudge.assert_conforms(product, lambda a, b: a @ b.T, inputs)
    assert "TF32" not in str(transposed.value)


def test_enabled_kernels_are_emulated(tmp_path):
    (tmp_path / "neg").mkdir()
    (tmp_path / "neg" / "neg_implementation_v1.py").write_text("""
import torch, triton, triton.language as tl
@triton.jit
def kernel(X, Y):
    tl.store(Y + tl.program_id(0), -tl.load(X + tl.program_id(0)))
def neg_kernel_impl(x):
    assert x.is_cuda
    kernel[(x.numel(),)](x, y := torch.empty(x.shape, dtype=x.dtype, device=x.device))
    return y
""")
    x = torch.ones(3, dtype=torch.bfloat16)
    with kerneljudge.enable(tmp_path) as calls:
        y = -x
    assert y.tolist() == [-1] * 3 and calls.total() == 1


def test_the_example():
    example = runpy.run_path(str(EXAMPLES / "triton_attention.py"))
    inputs = [x[:1, :1, :70, :20] for x in example["get_inputs"]()]
    kerneljudge.assert_conforms(example["candidate"], example["reference"], inputs)


def test_a_kernel_behind_a_custom_operator_is_seen_before_its_launcher_asks_for_cuda():
    @triton.jit
    def kernel(X):
        tl.store(X, 1)

    @torch.library.custom_op("seen::fill", mutates_args=["x"])
    def fill(x: torch.Tensor) -> None:
        x.fill_(1)

    module = ModuleType("imported_in_a_function")
    module.fill = fill
    callers = [torch.ops.seen.fill, lambda x: torch.ops.seen.fill(x), lambda x: module.fill(x)]
    assert not any(map(reaches_gpu_code, callers))
    fill.register_kernel("cuda")(lambda x: kernel[(1,)](x))
    assert all(map(reaches_gpu_code, callers))
