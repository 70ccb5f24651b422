"""The common functions of NVIDIA's libdevice, computed in float64 and rounded once.

A kernel that calls any other runs as PTX, with the library's own code.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from kerneljudge.runtimes.triton.arithmetic import Rule, exp, fused_multiply_add, to_integer
from kerneljudge.runtimes.triton.ir import Operation, Value

Function = Callable[..., Any]


def _round_half_away(x: Value) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


# By the float64 symbol. The float32 one ends in an f, and a fast one begins with fast_.
_REAL: dict[str, Function] = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10")},
    **{name: getattr(np, name) for name in ("log1p", "sqrt", "cbrt", "pow", "atan2", "fmod")},
    **{name: getattr(np, name) for name in ("fabs", "floor", "ceil", "trunc", "copysign", "hypot")},
    **{name: getattr(special, name) for name in ("erf", "erfc", "erfcx", "erfinv", "erfcinv")},
    **{name: getattr(special, name) for name in ("exp10", "j0", "j1", "y0", "y1")},
    **dict.fromkeys(("rint", "nearbyint", "llrint", "float2int_rn"), np.rint),
    **dict.fromkeys(("round", "llround"), _round_half_away),
    **dict.fromkeys(("isnan", "isnand"), np.isnan),
    **dict.fromkeys(("isinf", "isinfd"), np.isinf),
    **dict.fromkeys(("finite", "isfinite", "isfinited"), np.isfinite),
    **dict.fromkeys(("signbit", "signbitd"), np.signbit),
    **dict.fromkeys(("fdivide", "fdiv_rn", "ddiv_rn"), np.divide),
    **dict.fromkeys(("powi", "pown"), np.pow),
    "ldexp": lambda x, n: np.ldexp(x, n.astype(np.int64)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "lgamma": lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)),
}
# Computed in their operands' own type, by the whole symbol.
_EXACT: dict[str, Function] = {
    "fma": fused_multiply_add,
    "fmaf": fused_multiply_add,
    **dict.fromkeys(("nextafter", "nextafterf"), np.nextafter),
    **dict.fromkeys(("abs", "llabs", "iabs"), np.abs),
    "fast_expf": exp,
}


@cache
def function_of(symbol: str) -> Function | None:
    name = re.sub(r"^__nv_|^__triton_hip_|^__ocml_(\w+)_f\d+$", r"\1", symbol)
    if name in _EXACT:
        return _EXACT[name]
    name = name.removeprefix("fast_")
    if real := _REAL.get(name) or _REAL.get(name.removesuffix("f")):
        return lambda *values: real(*(value.astype(np.float64) for value in values))
    return None


def _call(op: Operation, *values: Value) -> Value:
    function = function_of(op.attributes["symbol"])
    assert function is not None, "such a kernel is not interpreted"
    result: Value = function(*values)
    if result.dtype.kind == "f" and op.type.dtype.kind == "i":
        return to_integer(result, op.type.dtype)
    return result.astype(op.type.dtype)


RULES: dict[str, Rule] = {"tt.extern_elementwise": _call}
