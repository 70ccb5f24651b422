"""The verdict on one input as an assertion, for users' own tests."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from kerneljudge.api import session
from kerneljudge.api.example import JUDGING, Example, ExampleProblem, arguments_of
from kerneljudge.api.report import NotConforming, Report, report_of
from kerneljudge.core.case import GIVEN, Case, End, Function
from kerneljudge.core.records import Verdict
from kerneljudge.core.settings import Settings
from kerneljudge.numerics.arguments import Scratch, positional_names
from kerneljudge.numerics.blame import Blamed, checking_kernels
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.numerics.formats import Precision
from kerneljudge.numerics.functions import expect_function
from kerneljudge.numerics.repeatable import run_repeatably
from kerneljudge.runtimes.emulation import Emulator
from kerneljudge.runtimes.runs import WORK_LIMIT
from kerneljudge.torchapi import outside_modes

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
    example = Example(candidate, reference, arguments_of(args, kwargs), scratch)
    settings = Settings(precision=precision, slack=slack, timeout=math.inf)
    problem = _OneCase(example, settings, Emulator(work_limit=_WORK_LIMIT))
    with JUDGING:
        judged = problem.judged()
        report = report_of(judged.record, judged.cases, None)
        if report.verdict == Verdict.WRONG and report.failures[0].failure.element is not None:
            first = report.failures[0]
            first = replace(first, advice=(*first.advice, problem.blame()))
            report = replace(report, failures=(first,))
    session.record(candidate, report)
    if report.verdict == Verdict.ERROR:
        raise NotConforming(report) from judged.error
    return report.require()


class _OneCase(ExampleProblem):
    """The call just as it is given, so that no gradients are added to it."""

    searched = False

    def cases(self) -> Iterator[Case]:
        yield Case(GIVEN, *self.example.arguments, names=tuple(positional_names(self.function)))

    def cases_after(self, case: Case, end: End) -> None:
        return None

    def shrink(self, case: Case, still_fails: Callable[[Case], bool]) -> Case:
        return case

    def callable_kernel(self) -> Function:
        return self.kernel_emulator.wrap(self.sides[0])

    def expect(self, case: Case) -> Expectation:
        expectation = self._expectation(case)
        if _leaves_gradients(Outcome(None, *case.arguments), expectation):
            self.remark("forward only", _NO_GRADIENTS)
        return expectation

    def blame(self) -> str:
        """If the candidate runs on enabled kernels, the first that leaves its budget."""
        try:
            with checking_kernels(self.tolerance.precision):
                run_repeatably(self.callable_kernel(), Outcome(None, *self.example.arguments))
        except Blamed as blamed:
            return str(blamed)
        except Exception:  # noqa: BLE001 - the candidate's; its verdict stands without a culprit
            return ""
        return ""

    def _function_expectation(self, case: Case) -> Expectation:
        reference, scratch = self.emulator.wrap(self.function), self.example.scratch
        with outside_modes():
            return expect_function(reference, *case.arguments, self.tolerance, scratch=scratch)


def _leaves_gradients(given: Outcome, expectation: Expectation) -> bool:
    """Whether there is a backward pass, which nothing here has run."""
    if not any(array.requires_grad for array in given.arrays):
        return False
    results = (leaf for leaf in expectation.reference.results if isinstance(leaf, Tensor))
    return expectation.aliases is not None or any(result.requires_grad for result in results)
