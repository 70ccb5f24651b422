"""Which tensors of an emulated call would be on the CPU, had it run on a GPU.

They are those that the user's code made without naming a device, or with `.cpu()`, and those
computed from them alone. In doubt a tensor is on the GPU: `"cpu"` may have been chosen for want
of one, and a model is moved after it is built.
"""

from traceback import walk_stack
from types import FrameType
from typing import Any

import torch
import torch.utils._device
from torch import Tensor

from kerneljudge.numerics.tensors import tensors
from kerneljudge.runtimes.emulation.detection import is_library
from kerneljudge.runtimes.runs import Run, current_run


def placed(
    result: Any, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], caller: FrameType
) -> Any:
    """Note where the result of a PyTorch function lies. One that has moved becomes a copy."""
    run = current_run.get()
    if run is None or not run.judged:
        return result
    if not (
        run.on_host or func is Tensor.cpu or func in torch.utils._device._device_constructors()
    ):
        return result
    inputs = tensors((args, kwargs))
    if _names_device(run, func, args, kwargs):
        return result.clone() if run.is_on_host(result) else result
    if inputs and all(map(run.is_on_host, inputs)):
        on_host = True
    elif func is Tensor.cpu and _is_users(caller):
        result, on_host = result.clone(), True
    else:
        on_host = not inputs and _is_users(caller) and torch.utils._device.CURRENT_DEVICE is None
    if on_host:
        for tensor in tensors(result):
            run.leave_on_host(tensor)
    return result


def _names_device(run: Run, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Pinned memory counts, since a GPU can reach it. So does another library's device array."""
    if func in (Tensor.to, Tensor.type_as):
        others = (*args[1:], *kwargs.values())
        devices = [value for value in others if type(value) in (str, int, torch.device)]
        return bool(devices) or not all(map(run.is_on_host, tensors(others)))
    named = kwargs.get("device") is not None or kwargs.get("pin_memory")
    named = named or any(
        type(value).__module__.startswith(("cupy", "numba.cuda")) for value in args
    )
    return bool(named) or func in (Tensor.cuda, Tensor.pin_memory)


def _is_users(caller: FrameType) -> bool:
    """Whether it is the user's code, and no model is being built."""
    if is_library(caller.f_globals.get("__name__")):
        return False
    building = (frame for frame, _ in walk_stack(caller) if frame.f_code.co_name == "__init__")
    return not any(isinstance(frame.f_locals.get("self"), torch.nn.Module) for frame in building)
