"""Elementwise operations and casts, as an NVIDIA GPU computes them."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from scipy import special

from kerneljudge.runtimes.triton.ir import Operation, Value

Rule = Callable[..., Any]  # of an operation and its operands
_TOWARDS_ZERO = 0


def unsigned(value: Value) -> Value:
    """The bits of any value, as an unsigned integer."""
    return value.view(f"u{value.itemsize}")


def signed(value: Value) -> Value:
    return -value.astype(np.int8) if value.dtype == np.bool_ else value


def widened(value: Value) -> Value:
    return value if value.itemsize >= 4 else value.astype(np.float32)


def to_integer(value: Value, dtype: Any) -> Value:
    """PTX's `cvt` truncates, saturates and takes NaN to 0. Its narrowest result has 16 bits."""
    dtype = np.dtype(dtype)
    limits = np.iinfo(f"{dtype.kind}{max(dtype.itemsize, 2)}")
    real = np.nan_to_num(value.astype(np.float64))
    inside = np.maximum(real, limits.min).astype(limits.dtype)
    return np.where(real >= limits.max, limits.dtype.type(limits.max), inside).astype(dtype)


def _high_product(a: Value, b: Value) -> Value:
    """The upper half of the product of two integers."""
    wide = object if a.itemsize == 8 else f"{a.dtype.kind}8"
    high: Value = (a.astype(wide) * b.astype(wide)) >> (8 * a.itemsize)
    return high.astype(a.dtype)


def fused_multiply_add(a: Value, b: Value, c: Value) -> Value:
    wide = np.longdouble if a.itemsize == 8 else np.float64
    total: Value = a.astype(wide) * b.astype(wide) + c.astype(wide)
    return total.astype(a.dtype)


def _remainder(a: Value, b: Value) -> Value:
    """As it is lowered: the quotient is rounded, so a large one can be off by a whole divisor."""
    return np.where(np.isinf(b), a, fused_multiply_add(-np.trunc(a / b), b, a))


def exp(x: Value) -> Value:
    """Below float64 it is exp2(x·log2 e), and rounding that product costs about |x| ULPs."""
    result: Value
    if x.itemsize == 8:
        result = np.exp(x)
    else:
        result = np.exp2((widened(x) * np.float32(math.log2(math.e))).astype(np.float64))
    return result.astype(x.dtype)


def _float(function: Callable[..., Value]) -> Rule:
    """Float32 has over twice a half type's bits, so rounding twice is as rounding once."""
    return lambda op, *values: function(*map(widened, values)).astype(op.type.dtype, copy=False)


def _elementary(function: Callable[..., Value]) -> Rule:
    return lambda op, x: function(x.astype(np.float64)).astype(op.type.dtype)


def _integer(function: Callable[..., Value], read: Callable[[Value], Value] = signed) -> Rule:
    def rule(op: Operation, *values: Value) -> Value:
        result = function(*map(read, values))
        if op.type.dtype == np.bool_:
            result = result & 1
        return result.astype(op.type.dtype, copy=False)

    return rule


def _truncating_divide(a: Value, b: Value) -> Value:
    quotient: Value = (a - np.fmod(a, b)) // b
    return quotient


_ORDERS = (np.less, np.less_equal, np.greater, np.greater_equal)
# In the order of MLIR's predicates.
_INTEGER_PREDICATES = [
    *((compare, signed) for compare in (np.equal, np.not_equal, *_ORDERS)),
    *((compare, unsigned) for compare in _ORDERS),
]
_ORDERED_PREDICATES: list[Callable[[Value, Value], Any]] = [
    lambda a, b: (a < b) & (a > b),
    np.equal,
    np.greater,
    np.greater_equal,
    np.less,
    np.less_equal,
    lambda a, b: (a < b) | (a > b),
    lambda a, b: (a <= b) | (a > b),
]


def _compare_integers(op: Operation, a: Value, b: Value) -> Any:
    compare, read = _INTEGER_PREDICATES[op.attributes["predicate"]]
    return compare(read(a), read(b))


def _compare_floats(op: Operation, a: Value, b: Value) -> Any:
    a, b, predicate = widened(a), widened(b), op.attributes["predicate"]
    if predicate < 8:
        return _ORDERED_PREDICATES[predicate](a, b)
    # Each of the rest, which a NaN satisfies, is the negation of an ordered one.
    return ~_ORDERED_PREDICATES[(6, 5, 4, 3, 2, 1, 7, 0)[predicate - 8]](a, b)


def _convert_float(op: Operation, value: Value) -> Value:
    dtype, value = op.type.dtype, widened(value)
    if dtype.itemsize == 1:  # cvt.satfinite
        largest = float(ml_dtypes.finfo(dtype).max)
        value = np.clip(value, -largest, largest)
    result = value.astype(dtype)
    if op.attributes.get("rounding") == _TOWARDS_ZERO:
        away = np.abs(result.astype(value.dtype)) > np.abs(value)
        result = np.where(away, unsigned(result) - 1, unsigned(result)).view(dtype)
    return result


def _integer_to_float(read: Callable[[Value], Value]) -> Rule:
    def rule(op: Operation, value: Value) -> Value:
        through = np.float64 if op.type.dtype.itemsize < 4 else op.type.dtype
        return read(value).astype(through).astype(op.type.dtype, copy=False)

    return rule


def _clamp(op: Operation, value: Value, low: Value, high: Value) -> Value:
    most, least = (np.maximum, np.minimum) if op.attributes["propagateNan"] else (np.fmax, np.fmin)
    clamped: Value = least(most(widened(value), widened(low)), widened(high))
    return clamped.astype(value.dtype, copy=False)


def _select(op: Operation, condition: Value, a: Value, b: Value) -> Value:
    condition = condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim))
    return np.where(condition, a, b)


def _constant(op: Operation) -> Value:
    text = op.attributes["value"].partition(" : ")[0].removeprefix("dense<").removesuffix(">")
    dtype = op.type.dtype
    if dtype == np.bool_:
        value = np.array(text not in ("false", "0"))
    elif dtype.kind == "i":
        value = np.array(int(text), dtype)
    elif text.startswith("0x"):
        value = np.array(int(text, 16), f"u{dtype.itemsize}").view(dtype)
    else:
        value = np.array(float(text)).astype(dtype)
    return value.reshape((1,) * (1 + len(op.type.shape)))


def _bitcast(op: Operation, value: Value) -> Value:
    return value.view(op.type.dtype)


RULES: dict[str, Rule] = {
    "arith.constant": _constant,
    "ub.poison": lambda op: np.zeros((1, *op.type.shape), op.type.dtype),
    "arith.select": _select,
    "arith.cmpi": _compare_integers,
    "arith.cmpf": _compare_floats,
    # Integers
    "arith.addi": _integer(np.add),
    "arith.subi": _integer(np.subtract),
    "arith.muli": _integer(np.multiply),
    "arith.divsi": _integer(_truncating_divide),
    "arith.divui": _integer(np.floor_divide, unsigned),
    "arith.remsi": _integer(np.fmod),
    "arith.remui": _integer(np.fmod, unsigned),
    "arith.shli": _integer(np.left_shift, unsigned),
    "arith.shrui": _integer(np.right_shift, unsigned),
    "arith.shrsi": _integer(np.right_shift),
    "arith.minsi": _integer(np.minimum),
    "arith.maxsi": _integer(np.maximum),
    "arith.minui": _integer(np.minimum, unsigned),
    "arith.maxui": _integer(np.maximum, unsigned),
    "arith.andi": lambda op, a, b: a & b,
    "arith.ori": lambda op, a, b: a | b,
    "arith.xori": lambda op, a, b: a ^ b,
    "math.absi": _integer(np.abs),
    "tt.mulhiui": _integer(_high_product, unsigned),
    # Floats
    "arith.addf": _float(np.add),
    "arith.subf": _float(np.subtract),
    "arith.mulf": _float(np.multiply),
    "arith.divf": _float(np.divide),
    "tt.precise_divf": _float(np.divide),
    "tt.approx_divf": _float(np.divide),
    "arith.remf": _float(_remainder),
    "arith.negf": _float(np.negative),
    "arith.maximumf": _float(np.maximum),
    "arith.minimumf": _float(np.minimum),
    "arith.maxnumf": _float(np.fmax),
    "arith.minnumf": _float(np.fmin),
    "tt.clampf": _clamp,
    "math.absf": _float(np.abs),
    "math.floor": _float(np.floor),
    "math.ceil": _float(np.ceil),
    "math.sqrt": _float(np.sqrt),
    "tt.precise_sqrt": _float(np.sqrt),
    "math.fma": lambda op, a, b, c: fused_multiply_add(a, b, c),
    "math.exp": lambda op, x: exp(x),
    "math.exp2": _elementary(np.exp2),
    "math.log": _elementary(np.log),
    "math.log2": _elementary(np.log2),
    "math.sin": _elementary(np.sin),
    "math.cos": _elementary(np.cos),
    "math.erf": _elementary(special.erf),
    "math.rsqrt": _elementary(lambda x: 1 / np.sqrt(x)),
    # Casts
    "arith.extsi": _integer(np.asarray),
    "arith.extui": _integer(np.asarray, unsigned),
    "arith.trunci": _integer(np.asarray),
    "arith.sitofp": _integer_to_float(signed),
    "arith.uitofp": _integer_to_float(unsigned),
    "arith.fptosi": lambda op, x: to_integer(x, op.type.dtype),
    "arith.fptoui": lambda op, x: to_integer(x, f"u{op.type.dtype.itemsize}").view(op.type.dtype),
    "arith.extf": _convert_float,
    "arith.truncf": _convert_float,
    "tt.fp_to_fp": _convert_float,
    "arith.bitcast": _bitcast,
    "tt.bitcast": _bitcast,
}
