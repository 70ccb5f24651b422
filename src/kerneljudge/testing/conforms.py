"""The verdict as an assertion, for users' own tests."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_args

from torch import Tensor

from kerneljudge.numerics.blame import Blamed, checking_kernels, is_excused
from kerneljudge.numerics.calls import Call, Outcome, describe
from kerneljudge.numerics.formats import Precision, Tolerance
from kerneljudge.numerics.functions import FunctionExpectation, expect_function, run_repeatably
from kerneljudge.numerics.operators import expect_call
from kerneljudge.torchapi import Operator, outside_modes


def assert_conforms(
    candidate: Callable[..., Any],
    reference: Callable[..., Any],
    args: Sequence[Any] | Tensor,
    kwargs: Mapping[str, Any] | None = None,
    *,
    precision: Precision = "full",
) -> None:
    """Raise AssertionError unless `candidate` computes what `reference` does, up to rounding.

    The truth is `reference` in float64, and the tolerance follows from the operators that it
    runs. Each side gets its own copy of the arguments and the same random seed. An aten
    overload as `reference` also holds the candidate to that operator's schema and hard limits.
    If `candidate` runs on kernels from `enable`, the message names the first at fault.
    """
    __tracebackhide__ = True
    if precision not in get_args(Precision):
        raise ValueError(f"precision must be one of {get_args(Precision)}, not {precision!r}")
    given, named = (args,) if isinstance(args, Tensor) else tuple(args), dict(kwargs or {})
    with outside_modes():
        if isinstance(reference, Operator):
            call = Call(reference, given, named).map_tensors(Tensor.detach)
            expectation = expect_call(call, Tolerance(precision))
        else:
            expectation = expect_function(reference, given, named, Tolerance(precision))
    outcome = run_repeatably(candidate, expectation.inputs)
    with outside_modes():
        mismatch = expectation.check(outcome)
        flat = (
            expectation.flat(outcome) if isinstance(expectation, FunctionExpectation) else outcome
        )
        if mismatch and is_excused(expectation, flat):  # the reference itself is no better
            mismatch = None
    if mismatch:
        lines = [f"Does not conform on {describe(given, named)}: {mismatch}."]
        lines += ["allclose at 1e-2 would have missed this."] * bool(mismatch.allclose_accepts)
        raise AssertionError("\n".join(lines + _blame(candidate, expectation.inputs, precision)))


def _blame(candidate: Callable[..., Any], inputs: Outcome, precision: Precision) -> list[str]:
    """If the candidate runs on enabled kernels, the first that leaves its budget."""
    try:
        with checking_kernels(precision):
            run_repeatably(candidate, inputs)
    except Blamed as blamed:
        return [str(blamed)]
    return []
