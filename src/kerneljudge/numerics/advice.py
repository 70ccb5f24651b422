"""For a failure: the declaration under which it would pass, or that the reference is the cause."""

import math
from dataclasses import replace
from typing import Any

from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.compare import Mismatch
from kerneljudge.numerics.expectation import Assessment, Expectation
from kerneljudge.numerics.formats import PRECISIONS
from kerneljudge.numerics.functions import ESTIMATED

# Past this, slack would hide faults that are common: a variance divided by n - 1 needs 19.
_MOST_SLACK = 64


def advise(expectation: Expectation, outcome: Outcome, *, flags: bool = False) -> str:
    """A sentence or two on an outcome that fails. `flags` spells them for the command line.

    Each declaration that it names has been tried, which costs as much as the verdict did.
    """
    mismatch = expectation.assess(outcome).mismatch
    if mismatch is None:
        return ""
    doubts = _about_reference(expectation, mismatch)
    # Only a fault in values has an element.
    passing = _declarations(expectation, outcome) if mismatch.element is not None else {}
    spelled = [_spell(name, value, flags) for name, value in passing.items()]
    if spelled:
        return f"It would pass with {', or with '.join(spelled)}. {doubts}".strip()
    return f"No declaration of precision or slack would pass it. {doubts}".strip()


def _declarations(expectation: Expectation, outcome: Outcome) -> dict[str, Any]:
    declared = expectation.tolerance

    def under(**changes: Any) -> Assessment:
        return replace(expectation, tolerance=replace(declared, **changes)).assess(outcome)

    found: dict[str, Any] = {}
    # Most faults are past every declaration together, which one trial shows.
    if under(precision=PRECISIONS[-1], slack=max(declared.slack, _MOST_SLACK)).mismatch:
        return found
    lower = PRECISIONS[PRECISIONS.index(declared.precision) + 1 :]
    if precision := next((p for p in lower if not under(precision=p).mismatch), None):
        found["precision"] = precision
    is_function = expectation.aliases is None
    if not is_function or declared.extreme or declared.slack >= _MOST_SLACK:
        return found
    most = under(slack=_MOST_SLACK)
    if most.mismatch is None:
        slack = 2 ** math.ceil(math.log2(most.slack_needed))
        while slack <= declared.slack or under(slack=slack).mismatch:
            slack *= 2
        found["slack"] = slack
    return found


def _spell(name: str, value: Any, flags: bool) -> str:
    if flags:
        return f"--{name} {value}"
    return f'{name}="{value}"' if isinstance(value, str) else f"{name}={value}"


def _about_reference(expectation: Expectation, mismatch: Mismatch) -> str:
    written = (output.name for output in expectation.outputs if output.argument is not None)
    if expectation.aliases is None and mismatch.output in written:
        return (
            f"The reference writes to {mismatch.output}, which makes it a result. "
            "If it is only a workspace, declare it scratch."
        )
    special = ("nan", "inf", "-inf")
    if mismatch.due in special and mismatch.got not in special:
        return (
            f"The reference may be the cause: it gives {mismatch.due} there even in float64, "
            "where the candidate is finite."
        )
    own = expectation.check(expectation.reference)
    if own is not None and own.element is not None and own.output == mismatch.output:
        return f"The reference may be the cause: it fails there too, though by less ({own})."
    if ESTIMATED in expectation.labels:
        return "The reference may be the cause: its budget is only an estimate."
    return ""
