"""The Python side of the light headers: tensors' methods, operators, and a module's functions."""

import ctypes
import numbers
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any, NoReturn
from weakref import WeakSet

import torch
from torch import Tensor, UntypedStorage

from kerneljudge.numerics.tensors import tensors
from kerneljudge.runtimes.cuda.errors import CheckFailed
from kerneljudge.runtimes.cuda.kernels import rehearsing
from kerneljudge.runtimes.cuda.pointers import DEVICE_MARK, address_of, holding_tensors
from kerneljudge.runtimes.runs import Run, current_run

_FORMATS = ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")
_Entry = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object)
_made_on_device: WeakSet[UntypedStorage] = WeakSet()


def call(name: str, arguments: list[Any]) -> Any:
    """What `kerneljudge::call` calls."""
    return _FUNCTIONS[name](*arguments)


def refuse(otherwise: str, *parts: object) -> NoReturn:
    raise CheckFailed("".join(map(str, parts)) or otherwise)


def _run() -> Run:
    return current_run.get() or Run()


@dataclass
class _Options:
    dtype: torch.dtype | None
    device: torch.device | None
    memory_format: torch.memory_format | None


def _ask(tensor: Tensor | None, name: str, *arguments: Any) -> Any:
    if tensor is None and name in ("dim", "numel"):
        return int(name == "dim")
    answer = getattr(_defined(tensor), name)
    return answer(*arguments) if callable(answer) else answer


def _defined(tensor: Tensor | None) -> Tensor:
    if tensor is None:
        raise RuntimeError("an undefined Tensor was used")
    return tensor


@cache
def _kept(values: tuple[int, ...]) -> Any:
    return (ctypes.c_int64 * len(values))(*values)


def _pointer(given: Tensor | None, dtype: torch.dtype | None = None) -> int:
    tensor = _defined(given)
    if dtype not in (None, tensor.dtype):
        raise RuntimeError(f"expected scalar type {dtype} but found {tensor.dtype}")
    address = address_of(tensor)
    return address + DEVICE_MARK if address and _is_surely_on_device(tensor) else address


def _is_surely_on_device(tensor: Tensor) -> bool:
    """One that Python made is not: it may have been meant for the host."""
    storage, inputs = tensor.untyped_storage(), filter(torch._C._has_storage, _run().inputs)
    return (
        storage in _made_on_device
        or isinstance(tensor, torch.nn.Parameter)
        or any(storage is other.untyped_storage() for other in inputs)
    )


def _place(result: Any, device: torch.device | None, inputs: list[Tensor]) -> Any:
    """Note where the tensors would lie: on that device, or else with the inputs."""
    run = _run()
    on_host = device.type == "cpu" if device else all(map(run.is_on_host, inputs))
    for tensor in tensors(result):
        if on_host:
            run.leave_on_host(tensor)
        elif device or any(map(_is_surely_on_device, inputs)):
            _made_on_device.add(tensor.untyped_storage())
    return list(result) if isinstance(result, tuple) else result


def _operate(signature: str, *values: Any) -> Any:
    """`signature` is an operator's name, and then that of each argument."""
    name, *names = signature.split()
    packet, _, overload = name.partition(".")
    arguments = dict(zip(names, values, strict=True))
    device = None
    if options := arguments.pop("options", None):
        device = options.device
        real = torch.device("meta" if rehearsing.get() else "cpu")
        arguments |= {"dtype": options.dtype, "device": real}
        if "memory_format" in arguments:
            arguments["memory_format"] = arguments["memory_format"] or options.memory_format
    function = getattr(getattr(torch.ops.aten, packet), overload or "default")
    inputs = tensors(values)
    if any(map(_run().is_on_host, inputs)) and packet != "copy_":
        _refuse_mixed_devices(inputs)
    result = function(**arguments)
    return result if packet == "copy_" else _place(result, device, inputs)


def _refuse_mixed_devices(inputs: list[Tensor]) -> None:
    if len({_run().is_on_host(tensor) for tensor in inputs if tensor.dim()}) > 1:
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found cuda:0 and cpu"
        )


def _move(tensor: Tensor, options: _Options, copy: bool) -> Any:
    device, on_host = options.device, _run().is_on_host(tensor)
    moves = device is not None and (device.type == "cpu") != on_host
    form = options.memory_format or torch.preserve_format
    result = tensor.to(options.dtype or tensor.dtype, copy=copy or moves, memory_format=form)
    return _place(result, device if moves else None, [tensor])


def _tensor(values: Any, options: _Options) -> Any:
    return _place(torch.tensor(values, dtype=options.dtype), options.device, [])


def _swap_grad_mode(enabled: bool) -> bool:
    before = torch.is_grad_enabled()
    torch.set_grad_enabled(enabled)
    return before


def _define(
    module: ModuleType, name: str, entry: int, address: int, types: list[Any], extras: list[Any]
) -> None:
    """Add an overload of a function. `extras` holds a docstring, and its arguments' names."""
    named = [extra for extra in extras if isinstance(extra, list)]
    earlier = getattr(module, name, None)

    def function(*args: Any, **kwargs: Any) -> Any:
        try:
            values = _bound(named, args, kwargs)
            checked = [_checked(kind, value) for kind, value in zip(types, values, strict=True)]
        except (TypeError, ValueError):
            if earlier:
                return earlier(*args, **kwargs)
            wanted = ", ".join(kind[0] for kind in types)
            given = ", ".join(type(value).__name__ for value in (*args, *kwargs.values()))
            message = (
                f"{name}(): incompatible function arguments: it takes ({wanted}), not ({given})"
            )
            raise TypeError(message) from None
        with torch._C.DisableTorchFunction(), holding_tensors():
            return _Entry(entry)(address, checked)

    function.__name__ = name
    setattr(module, name, function)


def _bound(named: list[list[Any]], args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    values, left = list(args), dict(kwargs)
    for name, *default in named[len(args) :]:
        values += [left.pop(name)] if name in left else default
    if left:
        raise TypeError
    return values


def _checked(kind: list[Any], value: Any) -> Any:
    """The value, as pybind11 would convert it. Raises TypeError or ValueError if it would not."""
    match kind:
        case ["Tensor"] if isinstance(value, Tensor):
            return value
        case ["str"] if isinstance(value, str):
            return value
        case ["float"] if hasattr(value, "__float__"):
            return float(value)
        case ["bool"] if value is None or isinstance(value, numbers.Number | Tensor):
            return bool(value)
        case ["int", bits, signed] if hasattr(value, "__int__") and not isinstance(value, float):
            if 0 <= int(value) + (signed << bits - 1) < 1 << bits:
                return ctypes.c_int64(int(value)).value
        case ["optional", inner]:
            return None if value is None else _checked(inner, value)
        case ["list", inner] if not isinstance(value, str | dict):
            return [_checked(inner, part) for part in value]
        case ["tuple", *parts]:
            return [_checked(inner, part) for inner, part in zip(parts, value, strict=True)]
    raise TypeError


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ask": _ask,
    "kept": lambda values: ctypes.addressof(_kept(tuple(values))),
    "pointer": _pointer,
    "is_cuda": lambda tensor: tensor is not None and not _run().is_on_host(tensor),
    "is_contiguous": lambda tensor, form: _defined(tensor).is_contiguous(memory_format=form),
    "operate": _operate,
    "arithmetic": lambda name, a, b: _place(getattr(operator, name)(a, b), None, tensors((a, b))),
    "move": _move,
    "tensor": _tensor,
    "swap_grad_mode": _swap_grad_mode,
    "options": _Options,
    "device": lambda is_cuda: torch.device("cuda" if is_cuda else "cpu"),
    "constant": lambda name: getattr(torch, name),
    "memory_format": lambda index: getattr(torch, _FORMATS[index]),
    "type_name": lambda dtype: str(dtype).removeprefix("torch."),
    "number": lambda value, is_float: float(value) if is_float else int(value),
    "tuple": tuple,
    "refuse": refuse,
    "define": _define,
}
