"""Telling code that was written for a GPU from code that was not."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from traceback import walk_tb
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS, CustomOpDef

from kerneljudge.core.records import Kernel
from kerneljudge.core.settings import Settings
from kerneljudge.runtimes.languages import EMULATED
from kerneljudge.runtimes.runs import Refusal

_LIBRARIES = ("torch", "triton", "kerneljudge")
# Libraries too, but they are told of a GPU, as the user's code is.
_COMPILERS = ("cupy", "numba", "tilelang", "tvm", "tvm_ffi")
_GPU_SOURCE = re.compile(
    r"^[ \t]*(import\b[\w., ]*|from +)\btriton\b|\b(__global__|cuda_sources)\b|\.cu['\"]",
    re.MULTILINE,
)
_CUDA_SOURCE = re.compile(r"\b__global__\b|\.cu$")
_GPU_WORD = re.compile("cuda|gpu|nvidia|active drivers", re.IGNORECASE)
_NO_GPU = re.compile(
    r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|CUDA_HOME|\bnvcc\b|libnvrtc"
    r"|libcu(da|blas|dnn)|__cuda_array_interface"
    r"|CUDA driver|cudaErrorInsufficientDriver|cudaErrorNoDevice|without ATen_cuda"
    r"|0 active drivers|has no attribute '_cuda_|instantiate dummy base class"
    r"|arguments from the 'CPU' backend|_cpu\w*\" not implemented for '(Half|BFloat16|Float8)",
    re.IGNORECASE,
)
_LANGUAGES = ("cupy", "cutlass", "numba.cuda", "pycuda", "tilelang")
_LANGUAGE_IMPORT = re.compile(
    rf"^[ \t]*(?:import\b[\w., ]*?|from +)(?<![\w.])({'|'.join(_LANGUAGES)}"
    r"|numba(?= +import\b.*\bcuda\b))\b",
    re.MULTILINE,
)
_GPU_PACKAGES = ("cuda", "flash_attn", "flashinfer", *_LANGUAGES)
_STAND_INS = (*EMULATED, "numba.cuda.simulator.")
_KERNEL_TYPES = ("triton.runtime.", "numba.cuda.", "cupy._core.raw", "tilelang.", *_STAND_INS)
_MOST_VISITED = 2000


def is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def is_gpu_source(text: str) -> bool:
    """Whether it imports a language for GPUs, or holds a CUDA kernel."""
    return bool(_GPU_SOURCE.search(text) or _LANGUAGE_IMPORT.search(text))


def other_language(text: str) -> str | None:
    """The package, if it imports one for GPUs that is not Triton."""
    found = _LANGUAGE_IMPORT.search(text)
    return found[1] if found else None


def raised_in_other_language(error: BaseException) -> str | None:
    """The package, if the error is one of theirs. Without a device they fail in many ways."""
    if isinstance(error, Refusal):
        return None
    names = [str(frame.f_globals.get("__name__")) for frame, _ in walk_tb(error.__traceback__)]
    if isinstance(error, AttributeError) and str(type(error.obj).__module__).startswith(_STAND_INS):
        names.append(type(error.obj).__module__)
    for depth, name in enumerate(names):
        within = EMULATED.get(name, name) + "."
        found = (own for own in _LANGUAGES if within.startswith(f"{own}."))
        if language := next(found, None):
            called_back = names[-1] in names[:depth] and is_users(names[-1])
            # Tracing a TileLang program needs no device.
            return None if called_back or names[-1].startswith("tilelang.language") else language
    return None


def is_emulated(kernel: Kernel | None, settings: Settings) -> bool:
    """Whether its source shows that it will be, so that it should be given small inputs."""
    return kernel is not None and settings.device == "cpu" and is_gpu_source(kernel.text)


def may_want_cuda(error: BaseException) -> bool:
    """Whether a GPU's language raised it, or its message or the user's function names a GPU."""
    if torch.cuda.is_available():  # then it is about the real one, such as its memory
        return False
    if raised_in_other_language(error):
        return True
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    own = [frame.f_code for frame in frames if not is_library(frame.f_globals.get("__name__"))]
    return any(map(_GPU_WORD.search, [str(error), *(words(own[-1]) if own else ())]))


def missing_gpu(error: BaseException) -> str | None:
    """What it lacked, if an error under emulation says that only a real GPU would do."""
    if isinstance(error, ModuleNotFoundError):
        package = str(error.name).partition(".")[0]
        return f"it imports {package}" if package in _GPU_PACKAGES else None
    if _NO_GPU.search(str(error)):
        return str(error).strip().partition("\n")[0]
    return None


def reaches_gpu_code(function: Any) -> bool:
    """Whether the names that it uses lead to a kernel.

    Waiting for a launch would not do: `if x.is_cuda` often chooses between a kernel and PyTorch.
    """
    for value in reached(function):
        if str(type(value).__module__).startswith(_KERNEL_TYPES):
            return True
        if isinstance(value, ModuleType) and (
            value.__name__ in _LANGUAGES or "__kerneljudge_cuda__" in vars(value)
        ):
            return True
        if isinstance(value, FunctionType) and "triton" in _names(value.__code__):
            return True
        texts = words(value.__code__) if isinstance(value, FunctionType) else [value]
        if any(type(text) is str and _CUDA_SOURCE.search(text) for text in texts):
            return True
    return False


def reached(function: Any) -> Iterator[Any]:
    """What it holds and names, and so on, but for the functions of PyTorch and its like."""
    seen: dict[int, Any] = {}
    queue = [function]
    for value in queue:
        if id(value) in seen or len(seen) > _MOST_VISITED:
            continue
        seen[id(value)] = value
        if not isinstance(value, FunctionType):
            yield value
        elif not is_library(value.__module__):
            yield value
            names = set(_names(value.__code__))
            modules = [part for part in _parts(value) if isinstance(part, ModuleType)]
            spaces = [vars(module) for module in modules if is_users(module.__name__)]
            queue += [item for own in (value.__globals__, *spaces) for item in _named(own, names)]
            queue += [op for op in OPDEFS.values() if {"ops", op._name} <= names]
        queue += _parts(value)


def words(code: CodeType) -> Iterator[str]:
    """The names and strings that it uses."""
    for part in _with_inner(code):
        yield from (word for word in (*part.co_names, *part.co_consts) if isinstance(word, str))


def _names(code: CodeType) -> Iterator[str]:
    return (name for part in _with_inner(code) for name in part.co_names)


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _named(space: dict[str, Any], names: set[str], depth: int = 3) -> Iterator[Any]:
    for name in names & space.keys():
        yield (value := space[name])
        if isinstance(value, ModuleType) and depth and is_users(value.__name__):
            yield from _named(vars(value), names, depth - 1)


def is_users(module: str | None) -> bool:
    package = str(module).partition(".")[0]
    return package not in (*_LIBRARIES, *_COMPILERS) and package not in sys.stdlib_module_names


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, FunctionType):
        held = [*(value.__defaults__ or ()), getattr(value, "__wrapped__", None)]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # an empty cell
                held.append(cell.cell_contents)
        return held
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, partial):
        return value.func, *value.args, *value.keywords.values()
    if isinstance(value, staticmethod | classmethod):
        return (value.__func__,)
    if isinstance(value, type):
        own = [base for base in value.__mro__ if is_users(base.__module__)]
        return [member for base in own for member in vars(base).values()]
    if isinstance(value, torch.nn.Module):
        return type(value), *value.children(), *filter(callable, vars(value).values())
    if isinstance(value, CustomOpDef):
        return value._init_fn, *value._backend_fns.values()
    if isinstance(value, torch._ops.OpOverloadPacket):
        return (OPDEFS.get(value._qualified_op_name),)
    if callable(value):
        return type(value), *filter(callable, getattr(value, "__dict__", {}).values())
    return ()
