"""cuBLAS's products, computed by PyTorch. The guards see them as work that was delegated."""

import ctypes

import torch
from torch import Tensor

from kerneljudge.runtimes.cuda.pointers import tensor_at, unmarked
from kerneljudge.runtimes.cuda.runtime import Word, provides, put
from kerneljudge.runtimes.runs import KernelFault, Unsupported

_TYPES = {0: torch.float32, 1: torch.float64, 2: torch.float16, 14: torch.bfloat16}
# That of alpha and beta, by cudaDataType or by cublasComputeType_t.
_SCALE_TYPES = {1: torch.float64, 70: torch.float64, 2: torch.float16, 64: torch.float16}
_INVALID_VALUE = 7


@provides("cublasCreate")
def _create(result: Word) -> None:
    put(result, 1)


@provides("cublasDestroy", "cublasSetMathMode")
def _nothing() -> None:
    """A mode allows less exact arithmetic, and does not demand it."""


@provides("cublasGemmStridedBatchedEx")
def _multiply(
    _: Word,
    a_transposed: int,
    b_transposed: int,
    m: int,
    n: int,
    k: int,
    alpha: Word,
    a: Word,
    a_type: int,
    a_pitch: int,
    a_step: Word,
    b: Word,
    b_type: int,
    b_pitch: int,
    b_step: Word,
    beta: Word,
    c: Word,
    c_type: int,
    c_pitch: int,
    c_step: Word,
    batch: int,
    compute: int,
) -> int:
    a_shape, b_shape = (k, m) if a_transposed else (m, k), (n, k) if b_transposed else (k, n)
    pitches = (a_pitch, a_shape[0]), (b_pitch, b_shape[0]), (c_pitch, m)
    if min(m, n, k, batch) < 0 or any(pitch < max(1, rows) for pitch, rows in pitches):
        return _INVALID_VALUE
    if 0 in (m, n, batch):
        return 0
    with torch._C.DisableTorchFunction(), torch.no_grad():
        left = _matrices(a, a_type, (batch, *a_shape), (a_step, 1, a_pitch))
        right = _matrices(b, b_type, (batch, *b_shape), (b_step, 1, b_pitch))
        result = _matrices(c, c_type, (batch, m, n), (c_step, 1, c_pitch))
        wide = torch.promote_types(result.dtype, torch.float32)
        left, right = left.mT if a_transposed else left, right.mT if b_transposed else right
        total, left, right = result.to(wide), left.to(wide), right.to(wide)
        result.copy_(
            total.baddbmm(left, right, alpha=_scale(alpha, compute), beta=_scale(beta, compute))
        )
    return 0


def _scale(address: int, compute: int) -> float:
    dtype = _SCALE_TYPES.get(compute, torch.float32)
    data = bytearray(ctypes.string_at(unmarked(address), dtype.itemsize))
    return float(torch.frombuffer(data, dtype=dtype))


def _matrices(pointer: int, kind: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Tensor:
    if kind not in _TYPES:
        raise Unsupported(f"a cuBLAS product of the type {kind}")
    dtype, owner = _TYPES[kind], tensor_at(unmarked(pointer))
    if 0 in shape:
        return torch.empty(shape, dtype=dtype)
    if owner is None:
        raise KernelFault("a matrix of a cuBLAS product lies outside the GPU's memory")
    storage = owner.untyped_storage()
    offset = (unmarked(pointer) - storage.data_ptr()) // dtype.itemsize
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if (last + 1) * dtype.itemsize > storage.nbytes():
        raise KernelFault(
            f"a cuBLAS product reaches past the end of a tensor of {list(owner.shape)}"
        )
    return torch.empty(0, dtype=dtype).set_(storage, offset, shape, strides)
