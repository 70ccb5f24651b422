"""Following a NumPy reference, by running it on arrays that compute with PyTorch's operators."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch import Tensor

from kerneljudge.numerics.arrays import is_array, to_tensor
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.nested import map_leaves
from kerneljudge.torchapi import numpy_on_tensors


def in_pytorch(function: Callable[..., Any], inputs: Outcome) -> tuple[Callable[..., Any], Outcome]:
    """The function as one of tensors, and its inputs as tensors. Calling it may raise anything."""

    def followed(*args: Any, **kwargs: Any) -> Any:
        def stand_in(leaf: Any) -> Any:
            return _StandIn(numpy_on_tensors().asarray(leaf)) if isinstance(leaf, Tensor) else leaf

        args, kwargs = map_leaves(stand_in, (args, kwargs))
        return map_leaves(_to_tensor, function(*args, **kwargs))

    given = map_leaves(lambda v: to_tensor(v) if is_array(v) else v, (inputs.args, inputs.kwargs))
    return followed, Outcome(None, *given)


class _StandIn(np.lib.mixins.NDArrayOperatorsMixin):
    """Takes an array's place. NumPy hands its functions' calls to it."""

    __slots__ = ("array",)

    def __init__(self, array: Any) -> None:
        self.array = array

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("values that go back to NumPy cannot be followed")

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__":
            return NotImplemented
        (out,) = kwargs.pop("out", (None,))
        function = getattr(numpy_on_tensors(), ufunc.__name__)
        if isinstance(out, _StandIn):
            _call(function, *args, out=out, **kwargs)
            return out
        # `total += term` on an array of NumPy's own goes on under the same name.
        result = _call(function, *args, **kwargs)
        return result if out is None else result.astype(out.dtype)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        module = numpy_on_tensors()
        for name in func.__module__.split(".")[1:]:  # numpy.linalg, numpy.fft
            module = getattr(module, name)
        return _call(getattr(module, func.__name__), *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name == "dtype":
            return np.dtype(self.array.dtype.name)
        found = getattr(self.array, name)
        if callable(found):
            return lambda *args, **kwargs: _call(found, *args, **kwargs)
        return map_leaves(_wrapped, found) if isinstance(found, tuple) else _wrapped(found)

    def __getitem__(self, index: Any) -> Any:
        return _call(self.array.__getitem__, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        _call(self.array.__setitem__, index, value)

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.array)

    def __float__(self) -> float:
        return float(self.array)

    def __index__(self) -> int:
        return int(self.array)


def _call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    args, kwargs = map_leaves(_unwrapped, (args, kwargs))
    result = function(*args, **kwargs)
    if isinstance(result, list | tuple):
        return type(result)(map(_wrapped, result))
    return _wrapped(result)


def _wrapped(value: Any) -> Any:
    return _StandIn(value) if isinstance(value, numpy_on_tensors().ndarray) else value


def _unwrapped(value: Any) -> Any:
    if isinstance(value, _StandIn):
        return value.array
    if is_array(value):
        return numpy_on_tensors().asarray(to_tensor(value))
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    return value


def _to_tensor(value: Any) -> Any:
    return value.array.tensor if isinstance(value, _StandIn) else value
