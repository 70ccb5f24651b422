"""Launches one kernel of some PTX, in the executor or on a GPU."""

import ctypes
import struct
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest
import torch

from kerneljudge.runtimes.cuda.toolkit import find_nvcc
from kerneljudge.runtimes.memory.buffers import Buffers
from kerneljudge.runtimes.ptx.launch import launch, stopping
from kerneljudge.runtimes.ptx.program import Program
from kerneljudge.runtimes.runs import Run

NEEDS_NVCC = pytest.mark.skipif(not find_nvcc(), reason="needs nvcc")


@cache
def compiled(name):
    """The program of a file beside this one."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-ptx", "-lineinfo", "-arch=sm_90", "-o", "k.ptx", Path(__file__).with_name(name)]
        subprocess.run([find_nvcc(), *flags], cwd=folder, check=True)
        return Program(Path(folder, "k.ptx").read_text())


def call(program, name, *arguments, grid=1, block=32, shared=0, device="cpu", run=None):
    """Arguments are tensors, which it may write, and 32-bit integers."""
    grid, block = (
        (*sizes, 1, 1)[:3] if type(sizes) is tuple else (sizes, 1, 1) for sizes in (grid, block)
    )
    if device == "cuda":
        return _on_device(program, name, arguments, grid, block, shared)
    run, buffers = run or Run(), Buffers([])
    packed = [
        struct.pack("Q", buffers.add(f"argument {number}", value))
        if torch.is_tensor(value)
        else struct.pack("i", value)
        for number, value in enumerate(arguments, 1)
    ]
    with stopping(run, name):
        return launch(program.kernel(name), grid, block, shared, packed, buffers, run)


def _on_device(program, name, arguments, grid, block, shared):
    moved = [value.cuda() if torch.is_tensor(value) else value for value in arguments]
    words = [ctypes.c_int64(v.data_ptr() if torch.is_tensor(v) else v) for v in moved]
    slots = (ctypes.c_void_p * len(words))(*map(ctypes.addressof, words))
    driver, module, function = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    assert driver.cuModuleLoadData(ctypes.byref(module), program.text.encode()) == 0
    assert driver.cuModuleGetFunction(ctypes.byref(function), module, name.encode()) == 0
    assert driver.cuLaunchKernel(function, *grid, *block, shared, None, slots, None) == 0
    for value, there in zip(arguments, moved, strict=True):
        if torch.is_tensor(value):
            value.copy_(there)
