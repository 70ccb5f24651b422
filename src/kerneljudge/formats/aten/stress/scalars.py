"""Other values for the arguments that are not tensors, chosen from the schema."""

from typing import Any, Literal

import torch
from torch import Tensor

from kerneljudge.core.case import CaseRng
from kerneljudge.numerics.calls import Call
from kerneljudge.numerics.tensors import is_inexact, tensors
from kerneljudge.torchapi import schema

Scalars = Literal["scaled", "above 1", "zero", "left out"]

# Flags that are valid either way, whatever the other arguments are.
_FLAGS = {"keepdim", "descending", "largest", "unbiased", "ceil_mode", "count_include_pad"}
_FLAGS |= {"align_corners", "include_self", "right"}
_SIGNED = {"alpha", "value", "other", "exponent", "fill_value", "negative_slope", "weight"}
# These must agree with the shapes, or count something.
_FIXED = {"scale_factor", "correction", "step", "start", "end", "rcond", "n", "ord"}


def with_other_scalars(call: Call, how: Scalars, rng: CaseRng) -> Call:
    if how == "left out":
        return _with_defaults(call, rng)
    first = next(iter(call.tensors()), None)
    changes: dict[str, Any] = {}
    numbers = {}
    for argument in schema(call.op).arguments:
        name, value = argument.name, call[argument.name]
        if name in _FLAGS and isinstance(value, bool):
            changes[name] = rng.python.random() < 0.5
        elif name == "dim" and type(value) is int and first is not None and first.dim():
            changes[name] = _other_spelling(value, call, first)
        elif name == "eps" and value is not None:
            changes[name] = rng.python.choice((1e-12, 1e-6, 1e-3, 0.1))
        elif name == "dtype" and how == "scaled" and _can_widen(first, value):
            changes[name] = torch.float32
        elif _is_number(argument.type, value, first) and not _is_fixed(name, call):
            numbers[name] = value
    return call.replace(**changes, **_other_numbers(numbers, how, rng))


def _with_defaults(call: Call, rng: CaseRng) -> Call:
    """Without the optional keywords, and some of the optional arguments before them."""
    args, arguments = list(call.args), schema(call.op).arguments
    while args and arguments[len(args) - 1].optional and rng.python.random() < 0.5:
        if tensors(args[-1]):
            break
        args.pop()
    kept = {k: v for k, v in call.kwargs.items() if tensors(v) or k in ("dtype", "device")}
    return Call(call.op, tuple(args), kept)


def _other_numbers(numbers: dict[str, float], how: Scalars, rng: CaseRng) -> dict[str, float]:
    if how == "zero":
        # BLAS never reads an operand that a zero beta scales, NaN or not.
        products = {"alpha", "beta"} <= numbers.keys()
        return {"beta": 0.0} if products else dict.fromkeys(_SIGNED & numbers.keys(), 0.0)
    # One factor for all, which keeps a lower bound below its upper one.
    factor = rng.python.choice((0.37, 0.61, 1.3, 2.7))
    if how == "above 1":
        factor = rng.python.uniform(1.5, 4)
        return {n: factor if n in _SIGNED else value * factor for n, value in numbers.items()}
    signs = {name: rng.python.choice((1, -1)) if name in _SIGNED else 1 for name in numbers}
    return {name: value * factor * signs[name] for name, value in numbers.items()}


def _can_widen(first: Tensor | None, dtype: torch.dtype | None) -> bool:
    half = first is not None and is_inexact(first) and first.itemsize == 2
    return half and (dtype is None or (dtype.is_floating_point and dtype.itemsize == 2))


def _is_fixed(name: str, call: Call) -> bool:
    if name == "p":  # a margin loss has only the powers 1 and 2
        return "margin" in call.named
    return name in _FIXED or name.startswith("scales") or name.endswith("tol")


def _is_number(kind: str, value: Any, first: Tensor | None) -> bool:
    real = type(value) in (int, float) and (first is None or is_inexact(first))
    return real and any(word in kind for word in ("number", "float", "Tensor"))


def _other_spelling(dim: int, call: Call, first: Tensor) -> int:
    """The same dimension counted from the other end, where all tensors have the same rank."""
    if {tensor.dim() for tensor in call.tensors()} != {first.dim()} or "unsqueeze" in str(call.op):
        return dim
    return dim + first.dim() if dim < 0 else dim - first.dim()
