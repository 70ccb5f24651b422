"""TileLang's kernels, through their PTX."""

import pytest
import torch

import kerneljudge
from kerneljudge.runtimes.emulation import Emulator
from kerneljudge.runtimes.runs import NeedsGpu, Refusal

tilelang = pytest.importorskip("tilelang")
import tilelang.language as T  # noqa: E402

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU would run them"),
]


@tilelang.autotune(configs=[{"stages": 2}, {"stages": 3}])
@tilelang.jit(out_idx=[2])
def product(depth, stages=1):
    assert depth % 32 == 0, "whole tiles only"

    @T.prim_func
    def kernel(
        A: T.Tensor((64, depth), "float16"),
        B: T.Tensor((depth, 64), "float16"),
        C: T.Tensor((64, 64), "float32"),
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            total = T.alloc_fragment((64, 64), "float32")
            T.clear(total)
            for step in T.Pipelined(depth // 32, num_stages=stages):
                T.copy(A[0, step * 32], a)
                T.copy(B[step * 32, 0], b)
                T.gemm(a, b, total)
            T.copy(total, C)

    return kernel


def candidate(a, b):
    return product(len(b), stages=2)(a, b)


def test_a_pipelined_product_conforms_and_refuses_what_it_does_not_declare():
    a, b = torch.randn(64, 96).half(), torch.randn(96, 64).half()
    report = kerneljudge.assert_conforms(candidate, lambda a, b: a.float() @ b.float(), (a, b))
    assert report.labels == ("interpreted",)
    with pytest.raises(Refusal, match="stride mismatch"):
        Emulator().wrap(candidate)(a, a.T)
    with pytest.raises(AssertionError, match="whole tiles only"):
        Emulator().wrap(candidate)(a[:, :5], b[:5])
    with pytest.raises(NeedsGpu, match="autotuner has configurations"):
        Emulator().wrap(lambda: product(96))()


def test_what_cannot_be_lowered_is_the_kernels_error():
    @T.prim_func
    def kernel(A: T.Tensor((4,), "float32")):
        with T.Kernel(1, threads=1):
            A[-9] = 1

    with pytest.raises(ValueError, match="negative index"):
        Emulator().wrap(lambda: tilelang.compile(kernel))()
