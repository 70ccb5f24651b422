"""Races show only in some calls. So repeat one call, and keep the results whose bits differ."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.tensors import is_inexact
from kerneljudge.search.arguments import flatten

# A fault in one call of 200 then escapes once in 400 times.
CALLS = 1200
SECONDS = 5.0
_KEPT = 4
NONDETERMINISTIC = "nondeterministic"


@dataclass(frozen=True)
class Repeats:
    calls: int
    differing: int  # from the first
    outcomes: list[Any]  # if any differ: the first, and those furthest from it


def repeat(
    call: Callable[[], Any],
    calls: int = CALLS,
    seconds: float = SECONDS,
    clock: Callable[[], float] = time.monotonic,
) -> Repeats:
    """`call` gives what came of one call on fresh copies: its result and its arguments."""
    deadline = clock() + seconds
    first = call()
    expected = [_bits(leaf) for leaf in flatten(first)]
    made, differing = 1, 0
    furthest: list[tuple[float, Any]] = []
    while made < calls and clock() < deadline:
        outcome, made = call(), made + 1
        leaves = flatten(outcome)
        if len(leaves) != len(expected) or not all(map(_is_same, leaves, expected)):
            differing += 1
            furthest.append((_distance(leaves, flatten(first)), outcome))
            furthest = sorted(furthest, key=lambda pair: -pair[0])[:_KEPT]
    outcomes = [first, *(outcome for _, outcome in furthest)] if differing else []
    return Repeats(made, differing, outcomes)


def describe_repeats(calls: int, differing: int) -> str:
    return f"{differing:,} of {calls:,} calls on the same inputs gave other bits than the first"


def _bits(leaf: Any) -> Any:
    if not isinstance(leaf, Tensor):
        return repr(leaf) if isinstance(leaf, int | float | complex) else None
    return leaf.detach().resolve_conj().resolve_neg().reshape(-1).contiguous().view(torch.uint8)


def _is_same(leaf: Any, expected: Any) -> bool:
    bits = _bits(leaf)
    if isinstance(bits, Tensor) and isinstance(expected, Tensor):
        return torch.equal(bits, expected)
    return type(bits) is type(expected) and bool(bits == expected)


def _distance(leaves: list[Any], others: list[Any]) -> float:
    """The largest difference, as a share of its tensor's largest value."""
    distance = 0.0 if len(leaves) == len(others) else math.inf
    for leaf, other in zip(leaves, others, strict=False):
        if isinstance(leaf, Tensor) and isinstance(other, Tensor) and leaf.numel():
            if leaf.shape != other.shape:
                return math.inf
            wide = torch.cdouble if is_inexact(leaf) and leaf.is_complex() else torch.double
            mine, theirs = (
                t.detach().to(wide).nan_to_num(1e30, 1e30, -1e30) for t in (leaf, other)
            )
            largest = float(theirs.abs().max()) or 1.0
            distance = max(distance, float((mine - theirs).abs().max()) / largest)
    return distance
