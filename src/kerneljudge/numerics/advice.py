"""For a failure: the declaration under which it would pass, or that the reference is the cause."""

import math
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.compare import Mismatch
from kerneljudge.numerics.declarations import Declaration, spell
from kerneljudge.numerics.expectation import Assessment, Expectation
from kerneljudge.numerics.formats import PRECISIONS, Precision
from kerneljudge.numerics.functions import ESTIMATED
from kerneljudge.numerics.tensors import is_inexact

# Past this, slack would hide faults that are common: a variance divided by n - 1 needs 19.
_MOST_SLACK = 64

NO_DECLARATION = "No declaration of precision or slack would pass it."


@dataclass(frozen=True)
class Advice:
    ways: tuple[Declaration, ...] = ()  # each has been tried, on this one case
    about_reference: str = ""

    def words(self, flags: bool = False, subject: str = "It") -> str:
        """`flags` spells the declarations for the command line."""
        ways = ", or with ".join(spell(way, flags) for way in self.ways)
        sentence = f"{subject} would pass with {ways}." if ways else NO_DECLARATION
        return f"{sentence} {self.about_reference}".strip()


def advise(expectation: Expectation, outcome: Outcome) -> Advice:
    """On an outcome that fails. Trying a declaration costs as much as the verdict did."""
    failure = expectation.assess(outcome)
    if failure.mismatch is None:
        return Advice()
    in_values = failure.mismatch.element is not None
    ways = _declarations(expectation, outcome, failure.margin) if in_values else []
    return Advice(tuple(ways), _about_reference(expectation, failure.mismatch))


def passes_under(expectation: Expectation, outcome: Outcome, **declared: Any) -> bool:
    changed = replace(expectation, tolerance=replace(expectation.tolerance, **declared))
    return changed.assess(outcome).mismatch is None


def _declarations(expectation: Expectation, outcome: Outcome, margin: float) -> list[Declaration]:
    declared = expectation.tolerance

    def under(**changes: Any) -> Assessment:
        return replace(expectation, tolerance=replace(declared, **changes)).assess(outcome)

    def least_slack(precision: Precision) -> int | None:
        most = under(precision=precision, slack=_MOST_SLACK)
        if most.mismatch:
            return None
        slack: int = 2 ** math.ceil(math.log2(most.slack_needed))
        while slack <= declared.slack or under(precision=precision, slack=slack).mismatch:
            slack *= 2
        return slack

    lower = PRECISIONS[PRECISIONS.index(declared.precision) + 1 :]
    # Most faults are past every declaration, which the widest of each kind shows.
    widest: list[Precision] = [each for each in lower if each != "tf32"] or [declared.precision]
    if all(under(precision=p, slack=max(declared.slack, _MOST_SLACK)).mismatch for p in widest):
        return []
    precision = next((each for each in lower if not under(precision=each).mismatch), None)
    ways: list[Declaration] = [{"precision": precision}] if precision else []
    is_function = expectation.aliases is None
    if not is_function or declared.slack >= _MOST_SLACK:
        return ways
    if ways and margin * declared.slack > _MOST_SLACK:
        return ways
    if slack := least_slack(declared.precision):
        return [*ways, {"slack": slack}]
    both = ({"precision": each, "slack": slack} for each in lower if (slack := least_slack(each)))
    return ways or list(islice(both, 1))


def _has_nan(inputs: Outcome) -> bool:
    return any(bool(each.to_dense().isnan().any()) for each in inputs.arrays if is_inexact(each))


def _about_reference(expectation: Expectation, mismatch: Mismatch) -> str:
    written = (output.name for output in expectation.outputs if output.argument is not None)
    if expectation.aliases is None and mismatch.output in written:
        return (
            f"The reference writes to {mismatch.output}, which makes it a result. "
            "If it is only a workspace, declare it scratch."
        )
    special = ("nan", "inf", "-inf")
    # A reference that passes on an input's NaN is doing its job.
    if mismatch.due in special and mismatch.got not in special and not _has_nan(expectation.inputs):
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
