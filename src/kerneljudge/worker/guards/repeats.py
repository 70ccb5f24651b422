"""Races show only in some calls. So repeat one call, and keep the results whose bits differ."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kerneljudge.inputs.arguments import flatten
from kerneljudge.numerics.tensors import is_inexact, map_tensors, same_bytes, tensors
from kerneljudge.torchapi import outside_modes, storage_id

# A fault in one call of 200 then escapes once in 400 times.
CALLS = 1200
SECONDS = 5.0
WAITING_WEIGHT = 1 / 8
LONGEST_SECONDS = SECONDS / WAITING_WEIGHT  # of wall time
_KEPT = 4
_PACED, _HOPELESS = 25, 5
NONDETERMINISTIC = "nondeterministic"


@dataclass(frozen=True)
class Repeats:
    calls: int
    differing: int  # from the first
    outcomes: list[Any]  # if any differ: the first, and those furthest from it


def _effort() -> float:
    """Seconds of this thread's own work, so that a busy machine makes no fewer calls. Waiting,
    as for a GPU, counts a little."""
    return time.thread_time() + time.monotonic() * WAITING_WEIGHT


def repeat(
    call: Callable[[], Any],
    seconds: float = SECONDS,
    keep: Callable[[Any], Any] = lambda outcome: outcome,
    clock: Callable[[], float] = _effort,
) -> Repeats:
    """`call` gives what came of one call on fresh copies: its result and its arguments.

    `keep` copies one that a later call might overwrite.
    """
    calls, first = CALLS, keep(call())
    start = clock()
    deadline = start + seconds
    made, differing = 1, 0
    furthest: list[tuple[float, Any]] = []
    while made < calls and clock() < deadline:
        outcome, made = call(), made + 1
        # So few calls would find only a common race, and fewer still will do for that.
        if made == _PACED and (clock() - start) / made * calls > _HOPELESS * seconds:
            deadline = start + seconds / _HOPELESS
        if not same_bits(outcome, first):
            differing += 1
            furthest.append((_distance(flatten(outcome), flatten(first)), keep(outcome)))
            furthest = sorted(furthest, key=lambda pair: -pair[0])[:_KEPT]
    outcomes = [first, *(outcome for _, outcome in furthest)] if differing else []
    return Repeats(made, differing, outcomes)


def with_own_result(outcome: tuple[Any, ...]) -> tuple[Any, ...]:
    """A kernel may return the same buffer every time. One that aliases an input must stay so."""
    result, *arguments = outcome
    inputs = {storage_id(tensor) for tensor in tensors(arguments)}
    with outside_modes():
        own = map_tensors(lambda t: t if storage_id(t) in inputs else t.detach().clone(), result)
    return own, *arguments


def describe_repeats(calls: int, differing: int) -> str:
    return f"{differing:,} of {calls:,} calls on the same inputs gave other bits than the first"


def describe_few(calls: int) -> str:
    return f"Races were looked for in {calls:,} calls only, for time."


def same_bits(first: Any, second: Any) -> bool:
    """Of two nested values."""
    mine, theirs = flatten(first), flatten(second)
    return len(mine) == len(theirs) and all(map(_is_same, mine, theirs))


def _is_same(leaf: Any, other: Any) -> bool:
    if not isinstance(leaf, Tensor) or not isinstance(other, Tensor):
        numbers = isinstance(leaf, int | float | complex | str)
        return type(leaf) is type(other) and (not numbers or repr(leaf) == repr(other))
    form, others = ((t.shape, t.dtype, t.device, t.layout) for t in (leaf, other))
    return form == others and leaf.layout == torch.strided and same_bytes(_bits(leaf), _bits(other))


def _bits(tensor: Tensor) -> Tensor:
    dense = tensor.detach().resolve_conj().resolve_neg().contiguous()
    return dense.as_strided((dense.numel(),), (1,)).view(torch.uint8)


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
