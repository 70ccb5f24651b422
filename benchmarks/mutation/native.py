"""Compiles a kernel in C or CUDA C++, and calls it on tensors through ctypes."""

import ctypes
import subprocess
from pathlib import Path

import torch

import kerneljudge

CC = ["cc", "-fPIC", "-Werror=incompatible-pointer-types", "-Werror=int-conversion", "-x", "c", "-"]


def compile_c(source, output, *flags):
    """Whether it compiled. The source goes by a pipe, so that no file name is in the output."""
    command = [*CC, *flags, "-o", output]
    return subprocess.run(command, input=source, text=True, capture_output=True).returncode == 0


def compile_cuda(source, output, *flags):
    """Whether it compiled. A library is built for kerneljudge's executor."""
    path = Path(output).with_name("kernel.cu")
    path.write_text(source)
    halves = ["-include", "cuda_fp16.h"] if "half" in source else []
    command = ["nvcc", *halves, *flags, "-o", output, path]
    with kerneljudge.cuda_means_cpu():
        return subprocess.run(command, capture_output=True).returncode == 0


def load(wrapper):
    """The function `kernel` of the library beside the wrapper; it takes pointers and longs."""
    function = ctypes.CDLL(Path(wrapper).with_suffix(".so")).kernel
    function.restype = None

    def call(*args):
        function(*map(_to_c, args))

    return call


def _to_c(value):
    return ctypes.c_void_p(value.data_ptr()) if torch.is_tensor(value) else ctypes.c_long(value)
