"""`tl.dot` and `tl.dot_scaled`, as tensor cores compute them."""

import ml_dtypes
import numpy as np

from kerneljudge.runtimes.runs import current_run
from kerneljudge.runtimes.triton.arithmetic import Rule, unsigned, widened
from kerneljudge.runtimes.triton.ir import Operation, Value, expanded

_TF32, _BF16X3 = 0, 3  # of inputPrecision. The others are about as accurate as float32
_TF32_BITS = np.uint32(0xFFFFE000)
_INSTRUCTION_DEPTH = 16
_E2M1 = 4  # of a scaled operand's format


def _dot(op: Operation, a: Value, b: Value, total: Value) -> Value:
    a, b = expanded(a, op.operand_types[0].shape), expanded(b, op.operand_types[1].shape)
    if total.dtype.kind == "i":
        exact = (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64)
        return (total + exact).astype(total.dtype)
    precision = op.attributes["inputPrecision"] if a.dtype == np.float32 else None
    if precision == _TF32:
        a, b = _to_tf32(op, a), _to_tf32(op, b)
    elif precision == _BF16X3:
        a, b = _to_two_bfloat16(a), _to_two_bfloat16(b)
    # In float32, a BLAS sums a row differently according to its place in the tile. A GPU does not.
    a, b = a.astype(np.float64, order="C"), b.astype(np.float64, order="C")
    # A float16 accumulator is rounded after every instruction.
    depth = _INSTRUCTION_DEPTH if total.itemsize == 2 else a.shape[-1]
    for start in range(0, a.shape[-1], depth):
        part = slice(start, start + depth)
        total = (total + a[..., part] @ b[..., part, :]).astype(total.dtype, copy=False)
    return total


def _to_tf32(op: Operation, value: Value) -> Value:
    """Tensor cores ignore the last 13 bits: they truncate, and do not round."""
    bits = unsigned(value) & _TF32_BITS
    run = current_run.get()
    if run and not run.tf32_lines and (bits != unsigned(value)).any():
        run.tf32_lines.add(op.line())
    return bits.view(np.float32)


def _to_two_bfloat16(value: Value) -> Value:
    high = widened(value.astype(ml_dtypes.bfloat16))
    return np.where(np.isfinite(high), high + (value - high).astype(ml_dtypes.bfloat16), high)


def _dot_scaled(op: Operation, *operands: Value) -> Value:
    pairs = zip(operands, op.operand_types, strict=True)
    a, b, total, *scales = (expanded(value, operand.shape) for value, operand in pairs)
    a_scaled, b_scaled = op.attributes["operandSegmentSizes"][3:]
    a = _decoded(a, op.attributes["a_elem_type"], op.attributes["lhs_k_pack"])
    b = _decoded(b.mT, op.attributes["b_elem_type"], op.attributes["rhs_k_pack"])
    if a_scaled:
        a = _scaled(a, scales[0])
    if b_scaled:
        b = _scaled(b, scales[-1])
    result: Value = total + a.astype(np.float64) @ b.mT
    return result.astype(total.dtype)


def _decoded(value: Value, kind: int, packed_along_depth: bool) -> Value:
    """An operand whose last axis is the depth, as float32."""
    if kind != _E2M1:
        return widened(value)
    packed = unsigned(value if packed_along_depth else value.mT)
    halves = np.stack([packed & 0xF, packed >> 4], axis=-1).reshape(*packed.shape[:-1], -1)
    numbers = widened(halves.view(ml_dtypes.float4_e2m1fn))
    return numbers if packed_along_depth else numbers.mT


def _scaled(value: Value, scale: Value) -> Value:
    if scale.dtype.kind == "i":
        scale = scale.view(ml_dtypes.float8_e8m0fnu)
    scaled: Value = value * widened(scale).repeat(value.shape[-1] // scale.shape[-1], axis=-1)
    return scaled


RULES: dict[str, Rule] = {"tt.dot": _dot, "tt.dot_scaled": _dot_scaled}
