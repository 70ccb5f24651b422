"""Other values for a Python scalar: away from 0, 1 and the powers of two, which hide faults."""

import math
from typing import Any

from kerneljudge.core.case import CaseRng

_EPSILON = 1e-3


def other_scalars(name: str, value: Any, rng: CaseRng) -> list[Any]:
    """A sign is kept, and so is lying between 0 and 1. The reference refuses what it must."""
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return _other_integers(name, value)
    if not isinstance(value, float) or not math.isfinite(value):
        return []
    less, more = round(rng.python.uniform(0.3, 0.45), 2), round(rng.python.uniform(2.2, 3.8), 1)
    if value == 0:
        return [less]
    if 0 < value <= _EPSILON:
        return [_short(value * more), _short(less / 10)]
    if 0 < value < 1:
        return [_short(value * less), round(1 - (1 - value) * less, 9)]
    return [_short(value * less), _short(value * more)]


def _short(value: float) -> float:
    return float(f"{value:.4g}")


def _other_integers(name: str, value: int) -> list[int]:
    if name in ("dim", "axis"):
        return [dim for dim in (0, 1, -1, -2) if dim != value]
    if value < 0:  # a switch or a label, more likely than a count
        return []
    others = dict.fromkeys((value + 1, value - 1, 2 * value + 3, 3, 1))
    return [other for other in others if other > 0 and other != value]
