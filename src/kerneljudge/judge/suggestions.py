"""The narrowest declaration under which a failing kernel passes. It is run before it is told."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from kerneljudge.core.assumptions import WIDER, parse_assumptions
from kerneljudge.core.problem import Problem
from kerneljudge.core.records import Failure, TaskRecord, Verdict
from kerneljudge.core.settings import Settings
from kerneljudge.numerics.advice import NO_DECLARATION
from kerneljudge.numerics.declarations import Declaration

_MOST_TRIALS = 4
# These change the inputs of other families too. The other words only leave their own cases out.
_FAR_REACHING = {"sizes", "structure", "in-range"}

# Judges the whole plan under these keyword arguments of `check`, up to the first failure.
Rejudge = Callable[[Declaration], TaskRecord]


def with_suggestion(record: TaskRecord, problem: Problem, rejudge: Rejudge) -> TaskRecord:
    if record.verdict not in (Verdict.WRONG, Verdict.ERROR) or not record.failures:
        return record
    # Where only the problem narrows the domain, a precision is all that there is to declare.
    narrows = problem.may_refuse or problem.contract.operator is not None
    declared: Declaration = {"assume": list(problem.settings.assume)}
    failures = record.failures
    for _ in range(_MOST_TRIALS):
        if (wider := _covering(declared, failures, narrows)) is None:
            break
        declared, found = wider, rejudge(wider)
        if found.verdict == Verdict.PASS:
            declared = _narrowed(declared, problem.settings.assume, rejudge)
            return replace(record, suggestion={k: v for k, v in declared.items() if v}, advice=None)
        failures = found.failures
    promised = any(failure.declaration for failure in record.failures)
    return replace(record, advice=NO_DECLARATION) if promised and record.advice else record


def declaring(settings: Settings, declared: Declaration) -> Settings:
    return replace(
        settings,
        assume=tuple(declared["assume"]),
        precision=declared.get("precision", settings.precision),
        slack=declared.get("slack", settings.slack),
        no_timing=True,
    )


def _narrowed(declared: Declaration, assumed: Sequence[str], rejudge: Rejudge) -> Declaration:
    """Without each word that the others make needless, the widest first."""
    added = [word for word in declared["assume"] if word not in assumed]
    has_precision = len(declared) > 1
    if not has_precision and (len(added) < 2 or _FAR_REACHING.isdisjoint(added)):
        return declared
    for word in reversed(added):
        fewer = declared | {"assume": [other for other in declared["assume"] if other != word]}
        if rejudge(fewer).verdict == Verdict.PASS:
            declared = fewer
    return declared


def _covering(
    declared: Declaration, failures: Sequence[Failure], narrows: bool
) -> Declaration | None:
    """With what these failures call for. None if one of them is beyond every declaration."""
    precision = next((failure.declaration for failure in failures if failure.declaration), None)
    # Only the first wrong result has been tried at other precisions. The trial shows the rest.
    rest = [f for f in failures if not (precision and f.element is not None)]
    if not all(narrows and failure.assumption for failure in rest):
        return None
    words = {*declared["assume"], *(failure.assumption or "" for failure in rest)}
    narrowest = parse_assumptions(word for word in words if WIDER.get(word) not in words)
    wider = declared | (precision or {}) | {"assume": list(narrowest)}
    return None if wider == declared else wider
