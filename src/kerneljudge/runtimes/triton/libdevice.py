"""NVIDIA's libdevice. Its real functions are computed in float64, and rounded once."""

import re
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np
from scipy import special

from kerneljudge.runtimes.runs import Unsupported
from kerneljudge.runtimes.triton.arithmetic import (
    Rule,
    exp,
    fused_multiply_add,
    high_product,
    to_integer,
    unsigned,
)
from kerneljudge.runtimes.triton.ir import Operation, Value

Function = Callable[..., Any]


def _round_half_away(x: Value) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _remainder(x: Value, y: Value) -> Any:
    """IEEE's: of the quotient rounded to nearest, ties to even."""
    rest = np.fmod(x, 2 * y)  # exact, and keeps the parity of the quotient
    return np.where(np.isinf(y), rest, rest - np.rint(rest / y) * y)


def _logb(x: Value) -> Any:
    return np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log2(np.abs(x)))


def _norm(*sides: Value) -> Any:
    return reduce(np.hypot, sides)


def _bits_set(bits: Value) -> Any:
    return np.bitwise_count(unsigned(bits))


def _leading_zeros(x: Value) -> Any:
    bits = unsigned(x)
    for shift in (1, 2, 4, 8, 16, 32):
        bits = bits | (bits >> shift)
    return _bits_set(~bits)


def _reversed_bits(x: Value) -> Any:
    bits, width = unsigned(x), 8 * x.itemsize
    return sum(((bits >> place) & 1) << (width - 1 - place) for place in range(width))


def _byte_perm(low: Value, high: Value, selector: Value) -> Any:
    source = (high.astype(np.int64) << 32) | unsigned(low)
    picks = ((source >> 8 * ((selector >> 4 * place) & 7)) & 0xFF for place in range(4))
    return sum(byte << 8 * place for place, byte in enumerate(picks))


# By the float64 symbol. The float32 one ends in an f, and a fast one begins with fast_.
_REAL: dict[str, Function] = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10")},
    **{name: getattr(np, name) for name in ("log1p", "sqrt", "cbrt", "pow", "atan2", "fmod")},
    **{name: getattr(np, name) for name in ("fabs", "floor", "ceil", "trunc", "copysign")},
    **{name: getattr(special, name) for name in ("erf", "erfc", "erfcx", "erfinv", "erfcinv")},
    **{name: getattr(special, name) for name in ("exp10", "j0", "j1", "y0", "y1")},
    **dict.fromkeys(("rint", "nearbyint", "llrint"), np.rint),
    **dict.fromkeys(("round", "llround"), _round_half_away),
    **dict.fromkeys(("hypot", "norm3d", "norm4d"), _norm),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *sides: 1 / _norm(*sides)),
    **dict.fromkeys(("ldexp", "scalbn"), lambda x, n: np.ldexp(x, n.astype(np.int64))),
    **dict.fromkeys(("logb", "ilogb"), _logb),
    **dict.fromkeys(("isnan", "isnand"), np.isnan),
    **dict.fromkeys(("isinf", "isinfd"), np.isinf),
    **dict.fromkeys(("finite", "isfinited"), np.isfinite),
    **dict.fromkeys(("signbit", "signbitd"), np.signbit),
    "powi": np.pow,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "sinpi": lambda x: special.sindg(180 * np.fmod(x, 2)),
    "cospi": lambda x: special.cosdg(180 * np.fmod(x, 2)),
    "lgamma": lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)),
    "tgamma": special.gamma,
    "normcdf": special.ndtr,
    "normcdfinv": special.ndtri,
    "cyl_bessel_i0": special.i0,
    "cyl_bessel_i1": special.i1,
    "jn": special.jv,
    "yn": special.yv,
    "remainder": _remainder,
    "fdim": lambda x, y: np.where(x <= y, 0, x - y),
    "fdivide": np.divide,
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
}
# Computed in their operands' own type, by the whole symbol.
_EXACT: dict[str, Function] = {
    **dict.fromkeys(("fma", "fmaf"), fused_multiply_add),
    **dict.fromkeys(("nextafter", "nextafterf"), np.nextafter),
    **dict.fromkeys(("abs", "llabs"), np.abs),
    **dict.fromkeys(("popc", "popcll"), _bits_set),
    **dict.fromkeys(("clz", "clzll"), _leading_zeros),
    **dict.fromkeys(("brev", "brevll"), _reversed_bits),
    **dict.fromkeys(("ffs", "ffsll"), lambda x: np.where(x == 0, 0, _bits_set(x ^ (x - 1)))),
    **dict.fromkeys(("mulhi", "mul64hi"), high_product),
    **dict.fromkeys(("umulhi", "umul64hi"), lambda a, b: high_product(unsigned(a), unsigned(b))),
    "fast_expf": exp,
    "byte_perm": _byte_perm,
    "mul24": lambda a, b: (a << 8 >> 8) * (b << 8 >> 8),
    "umul24": lambda a, b: (a & 0xFFFFFF) * (b & 0xFFFFFF),
    "sad": lambda a, b, c: np.abs(a.astype(np.int64) - b) + c,
    "usad": lambda a, b, c: np.abs(unsigned(a).astype(np.int64) - unsigned(b)) + c,
    "hadd": lambda a, b: (a.astype(np.int64) + b) >> 1,
    "uhadd": lambda a, b: (unsigned(a).astype(np.int64) + unsigned(b)) >> 1,
    "rhadd": lambda a, b: (a.astype(np.int64) + b + 1) >> 1,
    "urhadd": lambda a, b: (unsigned(a).astype(np.int64) + unsigned(b) + 1) >> 1,
    "double2loint": lambda x: x.view(np.int64),
    "double2hiint": lambda x: x.view(np.int64) >> 32,
    "hiloint2double": lambda hi, lo: ((hi.astype(np.int64) << 32) | unsigned(lo)).view(np.float64),
}
# Those with a rounding mode in their symbol, such as fadd_rz and float2int_rd.
_ROUNDED: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": _REAL["rsqrt"],
    **dict.fromkeys(("ma", "maf"), lambda a, b, c: a * b + c),
}
_TO_WHOLE = {"n": np.rint, "z": np.trunc, "d": np.floor, "u": np.ceil}


def _rounded(exact: Value, dtype: np.dtype[Any], mode: str) -> Value:
    nearest = exact.astype(dtype)
    if mode == "n":
        return nearest
    towards = {"z": 0.0, "d": -np.inf, "u": np.inf}[mode]
    passed = np.where(exact > towards, nearest > exact, nearest < exact)
    return np.where(passed, np.nextafter(nearest, dtype.type(towards)), nearest)


def _conversion(source: str, target: str, mode: str) -> Rule:
    def rule(op: Operation, x: Value) -> Value:
        dtype = op.type.dtype
        if dtype.kind == "f":
            x = unsigned(x) if source.startswith("u") else x
            return _rounded(x.astype(np.longdouble), dtype, mode)
        kind = "u" if target.startswith("u") else "i"
        return to_integer(_TO_WHOLE[mode](x), f"{kind}{dtype.itemsize}").view(dtype)

    return rule


def _real(function: Function) -> Rule:
    def rule(op: Operation, *values: Value) -> Value:
        result: Value = function(*(value.astype(np.float64) for value in values))
        if op.type.dtype.kind == "i":
            return to_integer(result, op.type.dtype)
        return result.astype(op.type.dtype)

    return rule


@cache
def _rule(symbol: str) -> Rule:
    name = re.sub(r"^__nv_|^__ocml_(\w+)_f\d+$", r"\1", symbol)
    if name in _EXACT:
        return lambda op, *values: _EXACT[name](*values).astype(op.type.dtype)
    if "_as_" in name:
        return lambda op, x: x.view(op.type.dtype)
    if cast := re.fullmatch(r"(\w+)2(\w+)_r([nzdu])", name):
        return _conversion(*cast.groups())
    if (basic := re.fullmatch(r"[fd](\w+)_r([nzdu])", name)) and basic[1] in _ROUNDED:
        function, mode = _ROUNDED[basic[1]], basic[2]
        return lambda op, *values: _rounded(
            function(*(value.astype(np.longdouble) for value in values)), op.type.dtype, mode
        )
    name = name.removeprefix("fast_")
    if real := _REAL.get(name) or _REAL.get(name.removesuffix("f")):
        return _real(real)
    raise Unsupported(f"the external function {symbol}")


RULES: dict[str, Rule] = {
    "tt.extern_elementwise": lambda op, *values: _rule(op.attributes["symbol"])(op, *values)
}
