"""Functions of NumPy's or JAX's arrays, called on tensors."""

import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kerneljudge.core.case import Arguments, Function
from kerneljudge.numerics.arrays import is_array, is_jax, tensor_type, to_tensor
from kerneljudge.numerics.nested import leaves, map_leaves, unflatten
from kerneljudge.numerics.tensors import map_tensors, tensors
from kerneljudge.runtimes.foreign import ForeignRuntime

TORCH, NUMPY, JAX = LIBRARIES = ("torch", "numpy", "jax")
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}
_INT32 = torch.iinfo(torch.int32)


@dataclass(frozen=True)
class Converted:
    arguments: Arguments
    needs_x64: bool  # JAX would otherwise cut 64-bit values to 32


class ArrayRuntime(ForeignRuntime[Converted]):
    """`libraries` names the library of each tensor argument; the last stands for any more."""

    differentiates = False

    def __init__(self, libraries: Sequence[str]) -> None:
        super().__init__()
        self._libraries = list(libraries)

    def build(self, reference: Function, random: bool = False) -> Function:
        def run(converted: Converted) -> tuple[Any, list[Any]]:
            args, kwargs = converted.arguments
            if converted.needs_x64:
                with sys.modules["jax"].enable_x64():
                    return _completed(reference(*args, **kwargs))
            return _completed(reference(*args, **kwargs))

        call = self.on_tensors(run)
        call.__wrapped__ = reference  # type: ignore[attr-defined]  # for its parameters' names
        return call

    def convert(self, arguments: Arguments) -> Converted:
        given = tensors(arguments)
        libraries = [*self._libraries, *self._libraries[-1:] * len(given)]
        pairs = zip(given, libraries, strict=False)
        needs_x64 = any(library == JAX and _is_wide(tensor) for tensor, library in pairs)
        remaining = iter(libraries)
        converted = map_tensors(lambda t: as_array(t, next(remaining), needs_x64), arguments)
        return Converted(converted, needs_x64)

    def finish(self, native: Converted, result: tuple[Any, list[Any]]) -> Any:
        structure, values = result
        return unflatten(structure, [as_tensor(value) for value in values])


class JaxRuntime(ArrayRuntime):
    """A JAX array cannot be written, so the arguments at `written` are NumPy's."""

    differentiates = True

    def __init__(self, written: Collection[int] = ()) -> None:
        positions = range(max(written, default=-1) + 2)
        super().__init__([NUMPY if position in written else JAX for position in positions])

    def build(self, reference: Function, random: bool = False) -> Function:
        forward = super().build(reference)

        def call(*args: Any, **kwargs: Any) -> Any:
            if torch.is_grad_enabled() and any(t.requires_grad for t in tensors((args, kwargs))):
                return self._with_gradients(reference, (args, kwargs))
            return forward(*args, **kwargs)

        call.__wrapped__ = reference  # type: ignore[attr-defined]
        return call

    def _with_gradients(self, function: Function, arguments: Arguments) -> Any:
        """Its results, whose backward pass is JAX's own."""
        import jax

        given, converted = leaves(arguments), self.convert(arguments)
        values = leaves(converted.arguments)
        wanted = [p for p, leaf in enumerate(given) if getattr(leaf, "requires_grad", False)]
        structures = []

        def of_wanted(*arrays: Any) -> list[Any]:
            changed = dict(zip(wanted, arrays, strict=True))
            filled = [changed.get(position, value) for position, value in enumerate(values)]
            args, kwargs = unflatten(converted.arguments, filled)
            structures.append(function(*args, **kwargs))
            return [leaf for leaf in leaves(structures[-1]) if is_jax(leaf)]

        def wide() -> Any:
            return jax.enable_x64(converted.needs_x64 or jax.config.jax_enable_x64)

        with wide():
            results, pullback = jax.vjp(of_wanted, *(values[position] for position in wanted))

        def backward(incoming: Sequence[Tensor]) -> list[Tensor]:
            cotangents = [
                as_array(gradient, JAX, converted.needs_x64)
                if jax.numpy.issubdtype(result.dtype, jax.numpy.inexact)
                else np.zeros(result.shape, jax.dtypes.float0)
                for gradient, result in zip(incoming, results, strict=True)
            ]
            with wide():
                return [as_tensor(gradient) for gradient in pullback(cotangents)]

        inputs = (given[position] for position in wanted)
        outputs = iter(_Pullback.apply(results, backward, *inputs))
        return map_leaves(lambda leaf: next(outputs) if is_jax(leaf) else leaf, structures[-1])


class _Pullback(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, results: list[Any], backward: Function, *inputs: Tensor) -> Any:
        ctx.pullback = backward
        return tuple(as_tensor(result) for result in results)

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> Any:
        return None, None, *ctx.pullback(incoming)


def library_of(value: Any) -> str | None:
    """None for what is no array. A NumPy scalar is a number."""
    if isinstance(value, Tensor):
        return TORCH
    if not is_array(value) or isinstance(value, np.generic):
        return None
    return JAX if is_jax(value) else NUMPY


def _numpy_type(name: str) -> Any:
    if name in np.sctypeDict:
        return np.sctypeDict[name]
    import ml_dtypes  # takes half as long as PyTorch

    return getattr(ml_dtypes, name)


def as_array(tensor: Tensor, library: str, x64: bool = False) -> Any:
    """For NumPy a view of the tensor's memory, and for JAX a copy that is complete."""
    if library == TORCH:
        return tensor
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if library == NUMPY:
        dtype = _numpy_type(str(tensor.dtype).removeprefix("torch."))
        if dtype.__module__ == "numpy":
            return tensor.numpy()
        return tensor.view(_BITS[tensor.itemsize]).numpy().view(dtype)
    import jax

    with jax.enable_x64(x64 or jax.config.jax_enable_x64):
        if tensor.is_cuda:
            return jax.dlpack.from_dlpack(tensor.contiguous().clone()).block_until_ready()
        copy = np.array(as_array(tensor, NUMPY), order="C")
        return jax.device_put(copy, jax.devices("cpu")[0]).block_until_ready()


def as_tensor(value: Any) -> Any:
    """A NumPy array keeps its memory and strides. A subclass could put work off, so it is left."""
    if is_jax(value) and type(value).__module__.startswith("jaxlib"):
        on_cpu = all(device.platform == "cpu" for device in value.devices())
        return to_tensor(value) if on_cpu else torch.from_dlpack(value).clone()
    is_plain = type(value) is np.ndarray or type(value).__module__ in ("numpy", "ml_dtypes")
    if not (is_plain and is_array(value)):
        return value
    dtype = tensor_type(value.dtype)
    strides_fit = all(stride >= 0 and not stride % value.itemsize for stride in value.strides)
    if type(value) is not np.ndarray or not (strides_fit and value.flags.writeable and value.size):
        return to_tensor(value)
    if not value.dtype.isnative:
        return to_tensor(value)
    if value.dtype.type.__module__ == "numpy":
        return torch.from_numpy(value)
    assert dtype is not None
    return torch.from_numpy(value.view(f"i{value.itemsize}")).view(dtype)


def as_tensors(arguments: Arguments) -> Arguments:
    """An array that is passed twice becomes one tensor."""
    made: dict[object, Any] = {}
    numbers = count()

    def convert(leaf: Any) -> Any:
        if library_of(leaf) not in (NUMPY, JAX):
            return leaf
        if is_jax(leaf):
            return as_tensor(leaf)
        place = leaf.ctypes.data if leaf.size else -next(numbers)
        key = place, leaf.shape, leaf.strides, leaf.dtype
        return made.setdefault(key, as_tensor(np.asarray(leaf)))

    converted: Arguments = map_leaves(convert, arguments)
    return converted


def recast_array(value: Any, dtype: str) -> Any:
    """A float32 array in that type. A NumPy scalar becomes Python's, as it would in a worker."""
    if isinstance(value, np.generic):
        return value.item()
    if library_of(value) and value.dtype == np.float32 and dtype != "float32":
        return value.astype(_numpy_type(dtype))
    return value


def _completed(result: Any) -> tuple[Any, list[Any]]:
    """Its leaves are read now, so that no container can compute them after the clock stops."""
    values: list[Any] = [result] if type(result) is np.ndarray else leaves(result)
    if "jax" in sys.modules:
        for value in filter(is_jax, values):
            value.block_until_ready()
    return result, values


def _is_wide(tensor: Tensor) -> bool:
    if tensor.dtype == torch.int64 and tensor.numel():
        return bool(tensor.min() < _INT32.min or tensor.max() > _INT32.max)
    return tensor.dtype in (torch.float64, torch.complex128)
