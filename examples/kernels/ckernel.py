"""Builds a kernel's C file with the system compiler, and calls it on tensors."""

import ctypes
import os
import subprocess
import tempfile
from pathlib import Path

import torch


def build(beside, name):
    """The function `name` from the file `name`.c that lies beside the given one."""
    source = Path(beside).with_name(f"{name}.c")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / f"{name}.so"
        flags = ["-O3", "-march=native", "-fno-math-errno", "-shared", "-fPIC"]
        compiler = os.environ.get("CC", "cc")
        subprocess.run([compiler, *flags, source, "-o", library, "-lm"], check=True)
        function = getattr(ctypes.CDLL(str(library)), name)
    function.restype = None
    return lambda *args: function(*map(_argument, args))


def _argument(value):
    if isinstance(value, torch.Tensor):
        if not value.is_cpu or value.dtype not in (torch.float32, torch.int64):
            raise TypeError("this kernel takes float32 tensors on the CPU")
        return ctypes.c_void_p(value.data_ptr())
    if value is None:
        return ctypes.c_void_p()
    return ctypes.c_double(value) if isinstance(value, float) else ctypes.c_int64(value)
