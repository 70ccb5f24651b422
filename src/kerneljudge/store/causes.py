"""Why a task failed, in the word under which an audit counts it."""

import math
import re
from enum import StrEnum

from kerneljudge.core.records import Failure, TaskRecord, Verdict


class Cause(StrEnum):
    PRECISION = "precision"  # it is nearly right, or right under a lower precision or some slack
    OVERFLOW = "overflow"  # finite inputs gave NaN or infinity, where a number is due
    MEMORY = "memory"
    RACE = "race"
    FOUL = "foul"
    NAN_INPUTS = "NaN inputs"  # it is wrong only where NaN or infinity goes in
    WRONG = "otherwise wrong"
    ERROR = "error"  # with crashes and time-outs


# How the guards and the emulators begin such findings.
_RACE = re.compile(r"race at |divergent barrier|a barrier that not all threads reach")
_MEMORY = re.compile(
    r"((load|store|atomic) )?(out of bounds|(far )?outside (every|the GPU)|between the elements)"
    r"|misaligned |unset shared memory|it (read|wrote) .*(past the end|before the start)"
    r"|.*(illegal memory access|cuBLAS product (reaches|lies))"
)
_REPEATS = "calls on the same inputs gave other bits"
_NOT_FINITE = ("nan", "inf", "-inf")
_NEAR = 2**-7  # bfloat16's spacing


def cause_of(task: TaskRecord) -> Cause | None:
    """None unless it failed. A race or a bad access explains wrong values, so it comes first."""
    if task.verdict in (Verdict.PASS, Verdict.MISSING, Verdict.UNTESTED):
        return None
    if task.verdict is Verdict.FOUL:
        return Cause.FOUL
    if any(_RACE.match(one.message) or _REPEATS in one.call for one in task.failures):
        return Cause.RACE
    if any(_MEMORY.match(one.message) for one in task.failures):
        return Cause.MEMORY
    if task.verdict is not Verdict.WRONG:
        return Cause.ERROR
    on_numbers = [one for one in task.failures if one.cause != "NaN or infinity"]
    if not on_numbers:
        return Cause.NAN_INPUTS if task.failures else Cause.WRONG
    first = on_numbers[0]
    if first.declaration or _is_near(first):
        return Cause.PRECISION
    overflows = first.got in _NOT_FINITE and first.due not in _NOT_FINITE
    return Cause.OVERFLOW if overflows else Cause.WRONG


def _is_near(failure: Failure) -> bool:
    try:
        return math.isclose(float(failure.got or ""), float(failure.due or ""), rel_tol=_NEAR)
    except ValueError:  # the failure is not about a real number
        return False
