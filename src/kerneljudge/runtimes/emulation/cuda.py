"""CUDA means the CPU: what asks for a GPU gets the CPU, and is told that it has a GPU.

Only the user's code is told so. PyTorch, Triton and kerneljudge go on seeing the CPU.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, partial
from types import ModuleType
from typing import Any

import torch
import torch.utils._device
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kerneljudge.runtimes.cuda.hooks import cuda_builds
from kerneljudge.runtimes.emulation.detection import is_library
from kerneljudge.runtimes.emulation.device import STAND_INS, on_cpu
from kerneljudge.runtimes.emulation.host import placed
from kerneljudge.runtimes.gpu import CUDA
from kerneljudge.runtimes.languages import other_languages
from kerneljudge.runtimes.patching import PATCHING, once_imported, patched
from kerneljudge.runtimes.runs import Run, current_run
from kerneljudge.runtimes.triton.hooks import emulated_driver, interpreted_launches
from kerneljudge.runtimes.triton.inductor import inductors_launches
from kerneljudge.torchapi import python_kernels


@contextmanager
def cuda_means_cpu(run: Run | None = None) -> Iterator[Run]:
    """Inside, CUDA means the CPU and Triton is interpreted. `Run.used_cuda` says if it mattered.

    It costs some microseconds for each operator. `Emulator` enters it only for code that needs it.
    """
    run = run or Run(work_limit=sys.maxsize)
    with PATCHING, ExitStack() as stack:
        stack.callback(current_run.reset, current_run.set(run))
        for module in STAND_INS:
            stack.callback(setattr, module, "__class__", type(module))
            module.__class__ = _with_stand_ins(module)
        stack.enter_context(patched(Tensor, **_TENSOR_ANSWERS))
        stack.enter_context(_default_device_and_autocast())
        stack.enter_context(_in_backward_too())
        stack.enter_context(cuda_builds())
        stack.enter_context(once_imported("torch._dynamo", _without_compiling))
        stack.enter_context(once_imported("triton", interpreted_launches))
        stack.enter_context(once_imported("triton", emulated_driver))
        stack.enter_context(inductors_launches())
        stack.enter_context(other_languages())
        stack.enter_context(_ToCpu())
        yield run


def _answer(told: Any, real: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A getter that gives `told` to the user's code."""

    def get(owner: Any) -> Any:
        run = current_run.get()
        if run is None or is_library(sys._getframe(1).f_globals.get("__name__")):
            return real(owner)
        if run.is_on_host(owner) or (isinstance(owner, Tensor) and not _BASE.is_cpu.__get__(owner)):
            return real(owner)
        run.used_cuda = True
        return told.__get__(owner) if isinstance(told, property) else told

    return get


_BASE: Any = torch._C.TensorBase
_TENSOR_ANSWERS = {
    "is_cuda": property(_answer(True, _BASE.is_cuda.__get__)),
    "is_cpu": property(_answer(False, _BASE.is_cpu.__get__)),
    "device": property(_answer(CUDA, _BASE.device.__get__)),
    "get_device": _answer(0, _BASE.get_device),
    "record_stream": property(_answer(lambda stream: None, _BASE.record_stream.__get__)),
}


@cache
def _with_stand_ins(module: ModuleType) -> type[ModuleType]:
    """A class for the module. Its properties leave the module's own names untouched."""

    def attribute(name: str, stand_in: Any) -> property:
        def real(owner: ModuleType) -> Any:
            if name not in vars(owner):
                raise AttributeError(name)
            return vars(owner)[name]

        def assign(owner: ModuleType, value: Any) -> None:
            vars(owner)[name] = value

        return property(_answer(stand_in, real), assign)

    properties = {name: attribute(name, stand_in) for name, stand_in in STAND_INS[module].items()}
    return type("module", (ModuleType,), properties)


class _ToCpu(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = self._on_cpu(func, args, dict(kwargs or {}))
        return placed(result, func, args, kwargs or {}, sys._getframe(1))

    def _on_cpu(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if func is Tensor.cuda:
            on_cpu(CUDA)
            return args[0].to(memory_format=kwargs.get("memory_format", torch.preserve_format))
        if func is Tensor.pin_memory:
            return args[0]
        if func is Tensor.to and len(args) > 1:
            args = (args[0], on_cpu(args[1]), *args[2:])
        if "device" in kwargs and func is not torch.device:
            kwargs["device"] = on_cpu(kwargs["device"])
        if "pin_memory" in kwargs:
            kwargs["pin_memory"] = False
        if op := _custom_operator(func, args, kwargs):
            with (
                self,
                _cuda_kernel_on_cpu(op),
            ):  # a mode is off while it handles a call, and this call runs user code
                return torch._C._dispatch_call_boxed(op._handle, *args, **kwargs)
        return func(*args, **kwargs)


def _custom_operator(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if isinstance(func, torch._ops.OpOverloadPacket) and len(func.overloads()) == 1:
        func = getattr(func, func.overloads()[0])
    if isinstance(func, torch._ops.OpOverload) and func.namespace not in ("aten", "prim", "prims"):
        return func
    return None


@contextmanager
def _cuda_kernel_on_cpu(op: Any) -> Iterator[None]:
    """For an operator that is written in Python, and registered for CUDA alone."""
    name = op.name().replace("::", "/")
    if f"{name}/CUDA" not in python_kernels() or op.has_kernel_for_dispatch_key("CPU"):
        yield
        return
    on_cpu(CUDA)
    with torch.library._scoped_library(op.namespace, "IMPL") as library:
        cuda = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
        library.impl(op, partial(op.redispatch, cuda), "CPU")
        yield


def _in_backward_too() -> AbstractContextManager[None]:
    """The mode is off while it handles `backward`, which runs user code."""
    engine = torch.autograd._engine_run_backward

    def run_backward(*args: Any, **kwargs: Any) -> Any:
        with _ToCpu():
            return engine(*args, **kwargs)

    return patched(torch.autograd, _engine_run_backward=run_backward)


@contextmanager
def _default_device_and_autocast() -> Iterator[None]:
    context = torch.utils._device.DeviceContext
    make_context, make_autocast = context.__init__, torch.autocast.__init__

    def default_device(self: Any, device: Any) -> None:
        make_context(self, on_cpu(device))

    def autocast(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        if on_cpu(device_type) is not device_type:
            device_type, dtype = "cpu", dtype or torch.get_autocast_dtype("cuda")
        make_autocast(self, device_type, dtype, *args, **kwargs)

    with patched(context, __init__=default_device), patched(torch.autocast, __init__=autocast):
        yield


@contextmanager
def _without_compiling(dynamo: ModuleType) -> Iterator[None]:
    """Dynamo cannot trace the stand-ins, and what Inductor made of them would not be GPU code."""
    with torch.compiler.set_stance("force_eager"):
        yield
