"""The float64 result of one call, and the noise that its rule gives it."""

from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call
from kerneljudge.numerics.formats import Arithmetic, Precision, default_dtype, roundoff, widen
from kerneljudge.numerics.rules.base import Rule
from kerneljudge.numerics.tensors import is_inexact, leaves

# A hard limit is rarely approached: published ones are about three deviations of the error.
_DEVIATIONS_IN_LIMIT = 3


def promote(call: Call) -> Call:
    """The functional form of a call, in float64 on the values as they were rounded."""
    call = call.functional()
    dtype, first = call.get("dtype"), call.get("self")
    # A reduction's `dtype` casts its input before any arithmetic.
    cast = isinstance(dtype, torch.dtype) and dtype.is_floating_point and is_inexact(first)
    if cast and "device" not in call.named and roundoff(dtype) > roundoff(first.dtype):
        call = call.replace(self=first.to(dtype))
    return as_float64(call.map(widen))


def as_float64(call: Call) -> Call:
    """Drop the flags that speak of a narrower type, from a call whose tensors are wide."""
    return call.replace(half_to_float=False) if call.get("half_to_float") else call


def evaluate(rule: Rule, call: Call, arithmetic: Arithmetic) -> Any:
    with default_dtype(torch.float64):  # integer arguments give results in the default type
        return rule.truth(call, arithmetic) if rule.truth else call.run()


def deviations(rule: Rule, call: Call, truth: Any, arithmetic: Arithmetic) -> list[Tensor | None]:
    """For each output, the standard deviation of this step's own rounding error."""
    results = leaves(truth)
    if not any(is_inexact(result) and result.numel() for result in results):
        return [None] * len(results)
    with default_dtype(torch.float64):
        if rule.noise:
            noises = leaves(rule.noise(call, truth, arithmetic))
        elif rule.limit:
            noises = [rule.limit(call, truth, arithmetic) / _DEVIATIONS_IN_LIMIT]
        else:
            return [None] * len(results)
    return [
        None if noise is None else with_underflow(noise, result, arithmetic)
        for noise, result in zip(noises, results, strict=True)
    ]


def with_underflow(error: Tensor, truth: Tensor, arithmetic: Arithmetic) -> Tensor:
    """Add that a value below the normal range may be flushed to zero, as GPUs do."""
    flushed = truth.abs().clamp_(max=torch.finfo(arithmetic.working).smallest_normal)
    return flushed.add_(error).nan_to_num_(0.0, 0.0)


def arithmetic_of(result: Any, precision: Precision) -> Arithmetic:
    dtypes = [leaf.dtype for leaf in leaves(result) if is_inexact(leaf)]
    return Arithmetic(dtypes[0] if dtypes else torch.float32, precision)
