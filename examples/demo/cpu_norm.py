"""A root-mean-square norm in C, which needs none of the reference's temporary tensors."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import torch

with tempfile.TemporaryDirectory() as folder:
    source, library = Path(__file__).with_name("cpu_norm.c"), f"{folder}/cpu_norm.so"
    flags = ["-O3", "-march=native", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, source, "-o", library, "-lm"], check=True)
    rms_norm = ctypes.CDLL(library).rms_norm
rms_norm.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int64] * 2


def reference(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def candidate(x, weight):
    x, weight = x.contiguous(), weight.contiguous()
    y = torch.empty_like(x)
    rms_norm(x.data_ptr(), weight.data_ptr(), y.data_ptr(), *x.shape)
    return y


def get_inputs():
    return [torch.randn(64, 1024), torch.randn(1024)]
