"""The verdict on one input as an assertion, for users' own tests."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from kerneljudge.core.records import Verdict
from kerneljudge.numerics.advice import advise
from kerneljudge.numerics.arguments import Scratch
from kerneljudge.numerics.arrays import is_array
from kerneljudge.numerics.blame import Blamed, checking_kernels
from kerneljudge.numerics.calls import Call, Outcome, describe
from kerneljudge.numerics.compare import Mismatch
from kerneljudge.numerics.expectation import Assessment, Expectation
from kerneljudge.numerics.formats import Precision, Tolerance
from kerneljudge.numerics.functions import OWN_STATE, expect_function
from kerneljudge.numerics.operators import expect_call
from kerneljudge.numerics.repeatable import module_buffers, run_repeatably
from kerneljudge.runtimes.emulation import Emulator, KernelFault, NeedsGpu
from kerneljudge.runtimes.runs import WORK_LIMIT
from kerneljudge.testing import session
from kerneljudge.testing.buffers import Function, with_buffers, written_buffers
from kerneljudge.testing.poison import poisoned_memory
from kerneljudge.testing.report import FailureGroup, Report
from kerneljudge.torchapi import Operator, outside_modes

_WORK_LIMIT = 10 * WORK_LIMIT  # there is no smaller input to turn to
_NO_GRADIENTS = (
    "Gradients are not checked, though an input requires them: "
    "use kerneljudge.check, or return them from both callables."
)


def assert_conforms(
    candidate: Callable[..., Any],
    reference: Callable[..., Any],
    args: Sequence[Any] | Tensor,
    kwargs: Mapping[str, Any] | None = None,
    *,
    precision: Precision = "full",
    slack: float = 1.0,
    scratch: Scratch = (),
) -> Report:
    """Raise AssertionError unless `candidate` computes what `reference` does, up to rounding.

    The truth is `reference` in float64, and the tolerance follows from the operators that it
    runs. Each side gets its own copy of the arguments and the same random seed. An aten
    overload as `reference` also holds the candidate to that operator's schema and hard limits.
    If `candidate` runs on kernels from `enable`, the message names the first at fault.

    `slack` admits an algorithm with that many times the reference's float32 noise. What the
    reference writes into its arguments is checked, but for those that `scratch` names.
    """
    __tracebackhide__ = True
    tolerance = Tolerance(precision, slack=slack)
    given = (args,) if isinstance(args, Tensor) or is_array(args) else tuple(args)
    named = dict(kwargs or {})
    emulator, as_given = Emulator(work_limit=_WORK_LIMIT), candidate
    candidate = emulator.wrap(candidate)
    with outside_modes():
        if isinstance(reference, Operator):
            call = Call(reference, given, named).map_tensors(Tensor.detach)
            expectation = expect_call(call, tolerance, scratch=scratch)
        else:
            expect = partial(
                expect_function, args=given, kwargs=named, tolerance=tolerance, scratch=scratch
            )
            candidate, expectation = _with_state(candidate, Emulator().wrap(reference), expect)
    try:
        outcome, found = _worst_outcome(candidate, expectation, emulator)
    except (KernelFault, NeedsGpu) as reason:
        return _stopped(reason, emulator, describe(given, named)).require()
    labels = [*found.labels, *emulator.labels]
    notes = [*found.excuses, *found.notes, *emulator.notes]
    if precision != "full":
        labels.append(precision)
    if found.excuses:
        labels.append("excused")
    if _leaves_gradients(Outcome(None, given, named), expectation):
        labels.append("forward only")
        notes.append(_NO_GRADIENTS)
    failures = []
    if found.mismatch:
        advice = (
            emulator.last.remarks(),
            advise(expectation, outcome),
            _blame(candidate, expectation.inputs, precision),
        )
        call_text = describe(given, named)
        failures.append(
            FailureGroup(call_text, found.mismatch, advice=advice, args=given, kwargs=named)
        )
    report = Report(
        verdict=Verdict.WRONG if failures else Verdict.PASS,
        margin=found.margin,
        failures=tuple(failures),
        labels=tuple(labels),
        notes=tuple(notes),
        slack_needed=found.slack_needed,
        passed=0 if failures else 1,
    )
    session.record(as_given, report)
    return report.require()


def _with_state(
    candidate: Function, reference: Function, expect: Callable[[Function], Expectation]
) -> tuple[Function, Expectation]:
    """Where the reference writes buffers that the candidate has too, they become results."""
    expectation = expect(reference)
    if OWN_STATE not in expectation.notes or not module_buffers(candidate):
        return candidate, expectation
    names = written_buffers(reference, expectation.inputs)
    if not names or not module_buffers(candidate).keys() >= set(names):
        return candidate, expectation
    expectation = expect(with_buffers(reference, names))
    notes = tuple(note for note in expectation.notes if note != OWN_STATE)
    return with_buffers(candidate, names), replace(expectation, notes=notes)


def _worst_outcome(
    candidate: Callable[..., Any], expectation: Expectation, emulator: Emulator
) -> tuple[Outcome, Assessment]:
    """Over the autotune configurations, up to the first that fails."""
    worst = None
    for _ in emulator.configurations():
        with poisoned_memory(expectation.inputs.arrays):
            outcome = run_repeatably(candidate, expectation.inputs)
        found = expectation.assess(outcome)
        if found.mismatch:
            return outcome, found
        if worst is None or found.margin > worst[1].margin:
            worst = outcome, found
    assert worst is not None
    return worst


def _stopped(reason: Exception, emulator: Emulator, call: str) -> Report:
    labels = tuple(emulator.labels)
    if isinstance(reason, NeedsGpu):
        notes = (f"Not run: {reason}.",)
        return Report(Verdict.UNTESTED, 0.0, labels=labels, notes=notes, passed=0, total=0)
    advice = (emulator.last.configuration_remarks(),)
    failure = FailureGroup(call, Mismatch(str(reason)), advice=advice)
    return Report(Verdict.WRONG, math.inf, failures=(failure,), labels=labels, passed=0)


def _leaves_gradients(given: Outcome, expectation: Expectation) -> bool:
    """Whether there is a backward pass, which nothing here has run."""
    if not any(array.requires_grad for array in given.arrays):
        return False
    results = (leaf for leaf in expectation.reference.results if isinstance(leaf, Tensor))
    return expectation.aliases is not None or any(result.requires_grad for result in results)


def _blame(candidate: Callable[..., Any], inputs: Outcome, precision: Precision) -> str:
    """If the candidate runs on enabled kernels, the first that leaves its budget."""
    try:
        with checking_kernels(precision):
            run_repeatably(candidate, inputs)
    except Blamed as blamed:
        return str(blamed)
    return ""
