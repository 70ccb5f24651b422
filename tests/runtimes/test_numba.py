"""Numba's CUDA kernels, through their PTX."""

import numpy as np
import pytest
import torch

import kerneljudge
from kerneljudge.runtimes.emulation import Emulator
from kerneljudge.runtimes.runs import KernelFault, NeedsGpu

pytest.importorskip("numba_cuda")
from numba import cuda, float32

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU would run them"),
    pytest.mark.filterwarnings("ignore:Grid size"),
]


@cuda.jit(device=True)
def squared(value):
    return value * value


@cuda.jit
def sums_of_squares(x, out, waits):
    parts, lane, row = cuda.shared.array(32, float32), cuda.threadIdx.x, cuda.blockIdx.x
    parts[lane] = 0
    for column in range(lane, x.shape[1], 32):
        parts[lane] += squared(x[row, column])
    if waits:
        cuda.syncthreads()
    cuda.atomic.add(out, row, parts[31 - lane])


@cuda.jit
def scale(x, factor, count):
    i = cuda.grid(1)
    if i < count:
        x[i] *= factor


def summing(waits):
    def candidate(x):
        out = torch.zeros(len(x), device=x.device)
        sums_of_squares[len(x), 32](cuda.as_cuda_array(x), out, waits)
        return out

    return candidate


def test_a_right_kernel_passes_on_every_layout_and_a_missing_barrier_is_a_race():
    x = torch.randn(3, 70)
    report = kerneljudge.check(summing(True), lambda x: x.square().sum(1), x)
    assert report.verdict == "pass" and "other layouts" in str(report)
    with pytest.raises(AssertionError, match=r"race at test_numba.py:\d+ .*parts"):
        kerneljudge.assert_conforms(summing(False), lambda x: x.square().sum(1), x)


def test_device_arrays_are_copies_and_their_bounds_are_checked():
    def candidate(x, count):
        copy = cuda.to_device(x)
        scale.forall(2)(copy[:2], 1.0, 2)
        scale.forall(count)(copy, 0.5, count)
        cuda.synchronize()
        return copy.copy_to_host()

    x = np.arange(5.0)
    assert Emulator().wrap(candidate)(x, 5).tolist() == (x / 2).tolist() == [0, 0.5, 1, 1.5, 2]
    with pytest.raises(KernelFault, match=r"out of bounds.*offset 5 of x"):
        Emulator().wrap(candidate)(x, 6)


def test_a_typing_error_is_the_kernels_and_a_missing_device_is_not():
    with pytest.raises(Exception, match="No implementation of function") as error:
        Emulator().wrap(lambda x: scale[1, 4](x, None, 4))(torch.ones(4))
    assert type(error.value).__name__ == "TypingError"
    with pytest.raises(NeedsGpu, match=r"this use of numba\.cuda"):
        Emulator().wrap(lambda x: scale[1, 4](cuda.managed_array(4), 2, 4))(torch.ones(4))


def test_half_precision_is_linked_in():
    x = torch.arange(4.0).half()
    hidden = {"kernel": scale}  # so that only its failure shows that it wants a GPU
    Emulator().wrap(lambda x: hidden["kernel"][1, 4](x, x.numpy()[3] / 2, 4))(x)
    assert x.tolist() == [0, 1.5, 3, 4.5]
