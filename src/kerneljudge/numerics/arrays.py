"""NumPy's and JAX's arrays, which are judged as tensors."""

import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

_NUMPY_ARRAYS = (np.ndarray, np.generic)


def is_jax(value: Any) -> bool:
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array)


def is_array(value: Any) -> bool:
    """Whether it is an array of numbers that is not a tensor."""
    numpy = isinstance(value, _NUMPY_ARRAYS)
    return (numpy or is_jax(value)) and tensor_type(value.dtype) is not None


def tensor_type(dtype: Any) -> torch.dtype | None:
    """PyTorch's name for a type is NumPy's, and that of ml_dtypes' bfloat16 and float8."""
    found = getattr(torch, str(getattr(dtype, "name", "")), None)
    return found if isinstance(found, torch.dtype) else None


def to_tensor(array: Any) -> Tensor:
    """A dense copy."""
    dense = np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
    dtype = tensor_type(dense.dtype)
    assert dtype is not None
    if dense.size == 0:
        return torch.empty(dense.shape, dtype=dtype)
    return torch.from_numpy(dense.reshape(-1).view(np.uint8)).view(dtype).view(dense.shape)


def to_array(tensor: Tensor, like: Any, dtype: Any) -> Any:
    """The tensor's values, in an array of the same library as `like`."""
    values = tensor.numpy().astype(dtype)
    if is_jax(like):
        return sys.modules["jax"].numpy.asarray(values)
    return values[()] if isinstance(like, np.generic) else values


def copy_array(array: Any, memories: dict[int, Any]) -> Any:
    """A copy with the same strides. Arrays that share memory share its copy in `memories`."""
    if is_jax(array):
        return array.copy()  # it cannot be written, but a compiled function may consume it
    if not isinstance(array, np.ndarray):
        return array
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if type(array) is not np.ndarray or not whole.flags.forc or not array.size:
        return array.copy(order="K")
    if id(whole) not in memories:
        memories[id(whole)] = whole.ravel(order="K").view(np.uint8).copy()
    offset = array.ctypes.data - whole.ctypes.data
    copy = np.ndarray(array.shape, array.dtype, memories[id(whole)], offset, array.strides)
    copy.flags.writeable = array.flags.writeable
    return copy
