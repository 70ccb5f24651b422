"""Extensions as users build them, with the stand-ins for PyTorch's headers and CUDA's runtime."""

import ctypes
import inspect
import os
import subprocess
from contextlib import ExitStack

import pytest
import torch
from torch.utils import cpp_extension
from torch.utils.cpp_extension import load, load_inline

import kerneljudge
from kerneljudge.runtimes.cuda import extensions, interception, toolkit
from kerneljudge.runtimes.cuda.pointers import NotingTensors, holding_tensors, tensor_at
from kerneljudge.runtimes.cuda.rehearsal import refused_launch
from kerneljudge.runtimes.emulation import Emulator
from kerneljudge.runtimes.runs import KernelFault, NeedsGpu, Refusal

from .running import NEEDS_NVCC

pytestmark = [NEEDS_NVCC, pytest.mark.skipif(torch.cuda.is_available(), reason="has a GPU")]

SOURCE = r"""
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <cublas_v2.h>
#include <cudnn.h>
#include <torch/extension.h>

template <class T>
__global__ void scale_kernel(const T *x, T *y, int n, float factor) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] * factor;
}

torch::Tensor scale(torch::Tensor x, double factor, int64_t extra, int threads, int shared) {
  TORCH_CHECK(x.is_cuda() && x.dim() < 4, "it has the shape ", x.sizes());
  const at::cuda::OptionalCUDAGuard guard(device_of(x));
  x = x.contiguous();
  auto y = torch::empty_like(x);
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "scale", [&] {
    auto stream = at::cuda::getCurrentCUDAStream();
    scale_kernel<<<(x.numel() + 63) / 64, threads, shared, stream>>>(
        x.data_ptr<scalar_t>(), y.data_ptr<scalar_t>(), x.numel() + extra, factor);
  });
  return y;
}

torch::Tensor into_host_memory(torch::Tensor x) {
  auto y = torch::zeros({x.numel()});
  scale_kernel<<<1, 64>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel(), 1);
  return y;
}

__constant__ float table[2];
__global__ void look_up(torch::PackedTensorAccessor32<float, 2> x, const float *offset) {
  x[1][threadIdx.x] = table[threadIdx.x] + *offset;
}

std::vector<torch::Tensor> copies(torch::Tensor x, c10::optional<torch::Tensor> bias) {
  float *scratch, first = x.cpu().data_ptr<float>()[0];
  C10_CUDA_CHECK(cudaMalloc(&scratch, 4));
  cudaMemcpy(scratch, &first, 4, cudaMemcpyHostToDevice);
  cudaMemcpyToSymbol(table, x.data_ptr<float>(), 8, 0, cudaMemcpyDeviceToDevice);
  auto y = torch::ones({2, 2}, x.options()).t();
  look_up<<<1, 2>>>(y.packed_accessor32<float, 2>(), scratch);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  cudaFree(scratch);
  y[0] = x * 2 + bias.value_or(torch::tensor(3.0));
  return {y, std::get<1>(torch::max(y, 1)), y.sum({0}, true).view({-1})};
}

torch::Tensor product(torch::Tensor a, torch::Tensor b) {
  int m = a.size(0), k = a.size(1), n = b.size(0);
  auto c = torch::empty({m, n}, a.options());
  float one = 1, zero = 0;
  cublasSgemm(at::cuda::getCurrentCUDABlasHandle(), CUBLAS_OP_T, CUBLAS_OP_N, n, m, k, &one,
              b.data_ptr<float>(), k, a.data_ptr<float>(), k, &zero, c.data_ptr<float>(), n);
  return c;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("scale", &scale, "Scales it.", py::arg("x"), py::arg("factor"), py::arg("extra") = 0,
        py::arg("threads") = 64, py::arg("shared") = 0);
  m.def("into_host_memory", &into_host_memory);
  m.def("copies", &copies);
  m.def("product", &product);
  m.def("graph", [] { cudaGraphLaunch(nullptr, nullptr); });
  m.def("processors", [] { return at::cuda::getCurrentDeviceProperties()->multiProcessorCount; });
}
"""
PLAIN = r"""
__global__ void negate_kernel(const float *x, float *y) { y[blockIdx.x] = -x[blockIdx.x]; }
extern "C" void negate(const float *x, float *y, int n) { negate_kernel<<<n, 1>>>(x, y); }
"""


@pytest.fixture(autouse=True)
def no_slow_build(request, monkeypatch):
    """A gap in the light headers would otherwise show only as minutes spent on the real ones."""
    if "real_headers" not in request.node.name:
        monkeypatch.delattr(extensions, "_real_headers")


@pytest.fixture
def extension(builds):
    (builds / "whole.cu").write_text(SOURCE)
    return load("whole", [str(builds / "whole.cu")], extra_ldflags=["-lcublas"])


def emulated(function, *args, **kwargs):
    return Emulator("__global__").wrap(function)(*args, **kwargs)


def test_check_passes_a_right_kernel_and_fails_a_faulty_one(extension):
    def judge(extra):
        inputs = (torch.randn(5, 30),)
        return kerneljudge.check(
            lambda x: extension.scale(x, 2, extra), lambda x: 2 * x, inputs, fail_fast=True
        )

    right, faulty = judge(0), judge(1)
    assert right.verdict == "pass" and "interpreted" in right.labels, str(right)
    assert faulty.verdict == "wrong" and "out of bounds at test_extensions.py:" in str(faulty)


def test_each_dispatched_type_has_its_kernel(extension):
    x = torch.randn(70).half()
    assert emulated(extension.scale, x, factor=3).equal(x * 3)


def test_host_code_copies_and_calls_operators(extension):
    y, where, sums = emulated(extension.copies, torch.tensor([5.0, 1.0]), None)
    assert (y.tolist(), where.tolist(), sums.tolist()) == ([[13, 5], [10, 6]], [0, 0], [23, 11])
    assert emulated(extension.processors) == 4


def test_cublas_multiplies_by_columns(extension):
    a, b = torch.randn(3, 5), torch.randn(4, 5)
    torch.testing.assert_close(emulated(extension.product, a, b), a @ b.T)
    with pytest.raises(KernelFault, match="past the end"):
        emulated(extension.product, a, b[:, :4].clone())


def test_a_failed_check_is_a_refusal(extension):
    with pytest.raises(Refusal, match=r"it has the shape \[1, 1, 1, 2\]"):
        emulated(extension.scale, torch.ones(1, 1, 1, 2), 1)


@pytest.mark.parametrize("arguments", [(1, 0.5), (1, 0, 2**31), ("1",), ()])
def test_arguments_are_held_to_their_types(extension, arguments):
    with pytest.raises(TypeError, match="incompatible function arguments"):
        emulated(extension.scale, torch.ones(2), *arguments)


@pytest.mark.parametrize(
    ("launch", "why"), [({"threads": 1025}, "block"), ({"shared": 49 << 10}, "shared memory")]
)
def test_a_launch_that_a_gpu_would_refuse_stands_though_it_is_caught(extension, launch, why):
    def candidate(x):
        try:
            return extension.scale(x, 1, **launch)
        except Exception:  # noqa: BLE001
            return x.clone()

    with pytest.raises(KernelFault, match=f"would refuse to launch .*scale_kernel.*{why}"):
        emulated(candidate, torch.ones(2))


def test_a_call_that_is_too_large_to_run_is_rehearsed(extension):
    def refusal(elements):
        return refused_launch(lambda: extension.scale(torch.ones(elements, device="cuda") + 1, 2))

    assert refusal(2**36) is None
    assert "its grid (2147483648, 1, 1) is larger" in refusal(2**37)


def test_a_kernel_cannot_reach_a_tensor_on_the_host(extension):
    with pytest.raises(KernelFault, match="outside the GPU's memory"):
        emulated(extension.into_host_memory, torch.ones(2))


def test_a_function_that_is_not_emulated_needs_a_gpu(extension):
    with pytest.raises(NeedsGpu, match="cudaGraphLaunch"):
        emulated(extension.graph)


def test_a_library_that_nvcc_builds_is_called_through_ctypes(tmp_path):
    (tmp_path / "k.cu").write_text(PLAIN)
    line = "nvcc -O3 -arch=native -shared -Xcompiler -fPIC -o k.so k.cu -lcudart"
    subprocess.run(line, shell=True, cwd=tmp_path, check=True)
    library = ctypes.CDLL(tmp_path / "k.so")

    def negate(x, extra=0):
        y = torch.empty_like(x)
        library.negate(*(ctypes.c_void_p(t.data_ptr()) for t in (x, y)), x.numel() + extra)
        return y

    assert emulated(negate, torch.arange(3.0)).tolist() == [0, -1, -2]
    with pytest.raises(KernelFault, match=r"out of bounds at k.cu:2"):
        emulated(negate, torch.ones(3), 1)


def test_a_library_that_was_built_unseen_needs_a_gpu(tmp_path):
    (tmp_path / "k.cu").write_text(PLAIN)
    (tmp_path / "build.sh").write_text(f"{toolkit.nvcc()} -c -Xcompiler -fPIC -o k.so k.cu")
    subprocess.run(["sh", "build.sh"], cwd=tmp_path, check=True)
    with pytest.raises(NeedsGpu, match="was built for a real one"):
        emulated(ctypes.CDLL, tmp_path / "k.so")


@pytest.mark.parametrize(
    ("has_gpu", "nvcc", "changed"),
    [(True, "nvcc", []), (False, None, ["build"]), (False, "nvcc", ["build", "start", "system"])],
)
def test_an_import_hooks_only_what_may_be_emulated(monkeypatch, has_gpu, nvcc, changed):
    places = {
        "build": (cpp_extension, "_jit_compile"),
        "start": (subprocess.Popen, "__init__"),
        "system": (os, "system"),
    }
    for place in places.values():
        monkeypatch.setattr(*place, inspect.unwrap(getattr(*place)))

    def hooked():
        return [name for name, place in places.items() if hasattr(getattr(*place), "__wrapped__")]

    with ExitStack() as hooks:
        monkeypatch.setattr(interception, "_for_good", hooks)
        monkeypatch.setattr(interception, "_has_gpu", lambda: has_gpu)
        monkeypatch.setattr(interception, "find_nvcc", lambda: nvcc)
        interception.intercept_early_builds()
        assert emulated(hooked) == list(places)
        assert hooked() == changed


def test_without_nvcc_the_file_loads_and_its_kernel_needs_it(monkeypatch):
    monkeypatch.setattr(toolkit, "find_nvcc", lambda: None)
    module = load_inline("absent", "", PLAIN)
    with pytest.raises(NeedsGpu, match=r"needs nvcc.*pip install"):
        emulated(module.negate)


def test_a_library_that_is_used_and_absent_needs_a_gpu(tmp_path):
    (tmp_path / "k.cu").write_text("#include <cusparse.h>\nint f() { return cusparseUnheardOf; }")
    with pytest.raises(NeedsGpu, match="cannot be built without one"):
        emulated(load("sparse", [str(tmp_path / "k.cu")]).f)


def test_a_kernel_may_draw_from_curand(tmp_path):
    (tmp_path / "k.cu").write_text(
        "#include <curand_kernel.h>\n__global__ void draw(unsigned *out) {\n"
        "  curandStatePhilox4_32_10_t state;\n"
        "  curand_init(0, 0, threadIdx.x, &state), out[threadIdx.x] = curand(&state);\n}\n"
        'extern "C" void fill(unsigned *out) { draw<<<1, 2>>>(out); }'
    )
    words = ["nvcc", "-shared", "-Xcompiler=-fPIC", "-o", "k.so", "k.cu"]
    subprocess.run(words, cwd=tmp_path, check=True)
    out = torch.zeros(2, dtype=torch.uint32)
    emulated(lambda: ctypes.CDLL(tmp_path / "k.so").fill(ctypes.c_void_p(out.data_ptr())))
    assert out.tolist() == [0x6627E8D5, 0xE169C58D]  # Philox's published answer for zeros


def test_an_error_with_the_real_headers_too_is_the_kernels(tmp_path):
    (tmp_path / "k.cu").write_text("#include <c10/util/Optional.h>\nint f() { return missing; }")
    with pytest.raises(RuntimeError, match=r"extension 'broken': k.cu\(2\).*missing"):
        load("broken", [str(tmp_path / "k.cu")])


def test_what_only_the_real_headers_have_is_built_with_them(tmp_path):
    (tmp_path / "k.cpp").write_text(
        "#include <Python.h>\n#include <c10/util/llvmMathExtras.h>\n"
        'static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "real"};\n'
        "PyMODINIT_FUNC PyInit_real() {\n"
        "  PyObject *module = PyModule_Create(&definition);\n"
        '  return PyModule_AddIntConstant(module, "bits", c10::llvm::Log2_32(64)), module;\n}'
    )
    assert load("real", [str(tmp_path / "k.cpp")], with_cuda=True).bits == 6


def test_tensors_made_inside_an_operator_are_known_by_their_address():
    with torch.library._scoped_library("noted", "DEF") as library:
        library.define("is_known(Tensor x) -> bool")
        library.impl("is_known", lambda x: tensor_at((x + 1).data_ptr()) is not None, "CPU")
        x = torch.ones(3)
        with holding_tensors(), NotingTensors():
            assert torch.ops.noted.is_known(x)


def test_a_changed_header_is_built_anew(tmp_path):
    (tmp_path / "k.cpp").write_text(
        '#include <torch/extension.h>\n#include "value.h"\n'
        'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("value", [] { return VALUE; }); }'
    )
    for value in (1, 2):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}")
        assert load("valued", [str(tmp_path / "k.cpp")], with_cuda=True).value() == value


@pytest.mark.parametrize(
    ("flags", "chosen"),
    [
        ([], "90"),
        (["-arch", "sm_70"], "90"),
        (["-arch=sm_89"], "89"),
        (
            ["-gencode", "arch=compute_90a,code=sm_90a", "-gencode=arch=compute_100,code=sm_100"],
            "90a",
        ),
    ],
)
def test_one_architecture_is_compiled_for(flags, chosen):
    first, code, *_ = toolkit.for_executor(["-O3", *flags], "sm_90")
    assert (first, code.partition(",")[0]) == ("-O3", f"-gencode=arch=compute_{chosen}")
