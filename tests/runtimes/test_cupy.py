"""CuPy's raw kernels, through their PTX."""

import numpy as np
import pytest
import torch

import kerneljudge
from kerneljudge.runtimes.emulation import Emulator
from kerneljudge.runtimes.runs import KernelFault, NeedsGpu

cupy = pytest.importorskip("cupy")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU would run them"),
]

CODE = """
template <class T> __global__ void scale(const T *x, T *y, T factor, long n) {
  long i = blockIdx.x * 64 + threadIdx.x;
  if (i < n) y[i] = factor * x[i];
}
extern "C" __global__ void count(int *y) { atomicAdd(y + threadIdx.x, 1); }
"""


def tripling(factor, size=int):
    def candidate(x):
        module = cupy.RawModule(code=CODE, name_expressions=["scale<float>"])
        given = cupy.asarray(x.contiguous())
        y = cupy.empty_like(given)
        module.get_function("scale<float>")(
            (x.numel() // 64 + 1,), (64,), (given, y, factor, size(y.size))
        )
        result = torch.as_tensor(y)
        assert result.is_cuda
        return result

    return candidate


def test_a_right_kernel_passes_and_a_python_float_is_not_a_float():
    x = torch.randn(5, 30)
    assert kerneljudge.check(tripling(np.float32(3)), lambda x: 3 * x, x).verdict == "pass"
    with pytest.raises(AssertionError, match="150 of 150 elements"):
        kerneljudge.assert_conforms(tripling(3.0), lambda x: 3 * x, x)
    with pytest.raises(KernelFault, match=r"\[8, 8, 4, 8\] bytes, and got \[8, 8, 4, 4\]"):
        Emulator().wrap(tripling(np.float32(3), np.int32))(x)


def test_a_tensors_address_is_checked_against_its_bounds():
    def candidate(y, threads):
        with cupy.cuda.Device(y.device.index):
            cupy.RawKernel(CODE, "count")(grid=(2,), block=(threads,), args=[y.data_ptr()])

    Emulator().wrap(candidate)(y := torch.zeros(3, dtype=torch.int32), 3)
    assert y.tolist() == [2, 2, 2]
    with pytest.raises(KernelFault, match=r"out of bounds.*atomicAdd.*offset 3"):
        Emulator().wrap(candidate)(y, 4)


def test_arrays_come_from_the_host_and_go_back():
    def candidate(x):
        arrays = cupy.asarray(x, dtype=np.int32), cupy.zeros(2, np.int32)
        for array in arrays:
            cupy.RawKernel(CODE, "count")((1,), (2,), (array,))
        arrays[1].get(out=(second := np.empty(2, np.int32)))
        return [cupy.asnumpy(arrays[0]).tolist(), second.tolist()]

    assert Emulator().wrap(candidate)(np.array([4, 6])) == [[5, 7], [1, 1]]


def test_a_compilers_error_is_the_kernels_and_cupys_arithmetic_needs_a_gpu():
    with pytest.raises(cupy.cuda.compiler.CompileException, match="undefined"):
        Emulator().wrap(lambda: cupy.RawKernel(f"{CODE} int x = y;", "count")((1,), (1,), ()))()
    with pytest.raises(NeedsGpu, match="this use of cupy"):
        Emulator().wrap(lambda x: cupy.asarray(x) * 2)(torch.ones(2))
    with pytest.raises(NeedsGpu, match="mem_info"):
        Emulator().wrap(lambda: cupy.cuda.Device().mem_info)()
