"""The C that runs translated kernels: building it, and the structures of engine.h."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, Structure, c_bool, c_int32, c_uint32, c_uint64, c_void_p
from functools import cache
from pathlib import Path

import torch

from kerneljudge.runtimes.ptx.building import built, compile_own

_HERE = Path(__file__).parent
_MOST_OPTIMISED = 1_000_000  # characters of C. Past that, optimising takes longer than it saves

FindBuffer, MapGaps = CFUNCTYPE(c_uint32, c_uint64), CFUNCTYPE(None, c_uint32)


class Launch(Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("work", "work_limit", "changes")),
        *((name, c_uint32 * 3) for name in ("grid", "block", "ctaid")),
        ("dynamic_shared", c_uint32),
        ("parameters", c_uint64),
        ("symbols", POINTER(c_uint64)),
    )


class Storage(Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("start", "size")),
        *((name, c_bool) for name in ("read", "written", "tracked")),
        *((name, c_void_p) for name in ("cells", "backup")),
    )


class Buffer(Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("low", "high")),
        ("storage", c_void_p),
        ("has_gaps", c_bool),
        ("gaps", c_void_p),
    )


class Finding(Structure):
    _fields_ = (
        *((name, c_uint32) for name in ("kind", "site", "access", "thread")),
        ("ctaid", c_uint32 * 3),
        *((name, c_uint32) for name in ("other_site", "other_access")),
        ("other_thread", c_int32),
        ("address", c_uint64),
    )


class Job(Structure):
    _fields_ = (
        ("launch", Launch),
        ("kernel", c_void_p),
        *((name, c_uint32) for name in ("register_bytes", "local_bytes")),
        *((name, c_uint32) for name in ("shared_granule", "global_granule", "shared_count")),
        ("shared_sizes", POINTER(c_uint32)),
        ("buffer_count", c_uint32),
        ("buffers", POINTER(Buffer)),
        ("find_buffer", FindBuffer),
        ("map_gaps", MapGaps),
        *((name, Finding) for name in ("finding", "race", "unset")),
    )


@cache
def _flags() -> list[str]:
    has_fma = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    exact = ["-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno"]
    return ["-shared", "-std=gnu11", *exact, *(["-mfma"] if has_fma else [])]


@cache
def _sources() -> dict[str, str]:
    return {file.name: file.read_text() for file in sorted(_HERE.glob("*.[ch]"))}


def load_kernel(source: str) -> ctypes.CDLL:
    """A library with `kernel`, and the `execute` of an engine that is its alone."""

    def build_engine(folder: Path) -> None:
        sources = sorted(_HERE.glob("*.c"))
        flags = [flag for flag in _flags() if flag != "-shared"]
        compile_own(*flags, "-O2", "-fvisibility=hidden", "-r", *sources, "-o", folder / "engine.o")

    def build(folder: Path) -> None:
        engine = built((_sources(), _flags()), build_engine) / "engine.o"
        (folder / "kernel.c").write_text(source)
        level = "-O1" if len(source) < _MOST_OPTIMISED else "-O0"
        files = folder / "kernel.c", engine, "-o", folder / "kernel.so"
        compile_own(*_flags(), level, f"-I{_HERE}", *files, "-lm")
        (folder / "kernel.c").unlink()

    return ctypes.CDLL(str(built((_sources(), _flags(), source), build) / "kernel.so"))
