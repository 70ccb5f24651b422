"""`check`: search for an input on which a kernel is wrong."""

import math
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from kerneljudge.core.assumptions import assumptions_label, describe_assumptions, parse_assumptions
from kerneljudge.core.case import Case
from kerneljudge.core.records import Verdict
from kerneljudge.numerics.advice import advise
from kerneljudge.numerics.arguments import Scratch
from kerneljudge.numerics.arrays import is_array
from kerneljudge.numerics.calls import describe
from kerneljudge.numerics.formats import Precision, Tolerance
from kerneljudge.runtimes.emulation import Emulator, NeedsGpu, TooLarge
from kerneljudge.search import repeats
from kerneljudge.search.blocks import UNWATCHED
from kerneljudge.search.cases import (
    CUT_SHORT,
    GIVEN,
    SECONDS,
    SLACK,
    THOROUGH_SECONDS,
    Search,
    describe_cut,
)
from kerneljudge.search.causes import EXTREME, LIMITED, Cause, describe_refusals
from kerneljudge.search.shrinking import shrink_case
from kerneljudge.testing import session
from kerneljudge.testing.report import FailureGroup, Report
from kerneljudge.testing.trials import Examiner, Finding

# After this many failures of a family its cause is known, and the rest of it is left out.
_FAILURES_A_FAMILY = 3
_CASES_AFTER_A_FAILURE = 48
_REFUSALS_SHOWN = 3
_PACKAGE = str(Path(__file__).parents[1])


def check(
    candidate: Callable[..., Any],
    reference: Callable[..., Any],
    args: Sequence[Any] | Tensor,
    kwargs: Mapping[str, Any] | None = None,
    *,
    precision: Precision = "full",
    slack: float | None = None,
    assume: str | Iterable[str] = (),
    scratch: Scratch = (),
    thorough: bool = False,
    seed: int | None = None,
    seconds: float | None = None,
    fail_fast: bool = False,
) -> Report:
    """Judge `candidate` on these arguments, and on others that `reference` takes.

    It varies values, special values, integers and masks, scalars, layouts and sizes, but for what
    `assume` names. Gradients are judged where an argument requires them. It also looks for
    accesses out of bounds, and for races. `seed` replays a search, and `seconds` bounds it: 60,
    or 600 with `thorough`. `fail_fast` stops at the first failure, and does not shrink it. The rest
    is as in `assert_conforms`, with a default slack of 8.

    Nothing is raised for a wrong kernel: use the report's `require()`.
    """
    tolerance = Tolerance(precision, slack=SLACK if slack is None else slack)
    given = (args,) if isinstance(args, Tensor) or is_array(args) else tuple(args)
    assume, seed = parse_assumptions(assume), session.choose_seed(seed)
    if seconds is None:
        seconds = THOROUGH_SECONDS if thorough else SECONDS
    try:
        search = Search(
            reference,
            given,
            dict(kwargs or {}),
            assume=assume,
            thorough=thorough,
            seed=seed,
            scratch=scratch,
            wrap=Emulator().wrap,
        )
    except NeedsGpu as why:
        notes = (f"The reference cannot run here: {why}",)
        report = Report(Verdict.UNTESTED, 0.0, notes=notes, passed=0, total=0, seed=seed)
    else:
        examiner = Examiner(candidate, reference, search, tolerance)
        report = _Check(search, examiner, tolerance, seconds, fail_fast).run()
    session.record(candidate, report)
    return report


class _Check:
    def __init__(
        self,
        search: Search,
        examiner: Examiner,
        tolerance: Tolerance,
        seconds: float,
        fail_fast: bool,
    ) -> None:
        self._search, self._examiner, self._tolerance = search, examiner, tolerance
        self._seconds, self._deadline = seconds, time.monotonic() + seconds
        self._fail_fast = fail_fast
        self._passed, self._margin, self._slack_needed = 0, 0.0, 1.0
        self._failures: dict[Cause, list[Finding]] = {}
        self._failed_families: Counter[str] = Counter()
        self._untested: list[Finding] = []
        self._quick: Finding | None = None  # the case to repeat
        self._labels: dict[str, None] = {}
        self._notes: dict[str, None] = {}
        self._excuses: list[str] = []

    def run(self) -> Report:
        given = self._examiner.examine(self._search.given(), sides=("end", "start"))
        self._count(given)
        self._search.small = self._examiner.emulator.interpreted or isinstance(
            given.error, TooLarge
        )
        # If the given inputs fail, so would all others, and for the same cause.
        if given.verdict == Verdict.PASS or isinstance(given.error, TooLarge):
            self._explore()
        if self._quick and not self._failures and not self._examiner.emulator.interpreted:
            self._race(self._quick.case)
        if self._examiner.misses_reads:
            self._remark(None, UNWATCHED)
        return self._report()

    def _explore(self) -> None:
        left = math.inf
        cases = self._search.invented(
            lambda name: self._failed_families[name] >= _FAILURES_A_FAMILY
        )
        for number, case in enumerate(cases):
            found = self._examiner.examine(case)
            if number == 0 and found.verdict == Verdict.UNTESTED and self._search.is_reduced:
                self._search.keep_given_sizes()
                return self._explore()
            self._count(found)
            left = min(left - 1, _CASES_AFTER_A_FAILURE if found.failed else math.inf)
            if left <= 0 or (found.failed and self._fail_fast):
                return None
            if time.monotonic() > self._deadline:
                self._remark(CUT_SHORT, describe_cut(self._seconds))
                return None
        return None

    def _count(self, found: Finding) -> None:
        if found.verdict == Verdict.UNTESTED:
            self._untested.append(found)
            return
        assessment = found.assessment
        self._margin = max(self._margin, assessment.margin if assessment else math.inf)
        if found.failed:
            self._failed_families[found.case.id.partition("/")[0]] += 1
            group = self._failures.setdefault(found.cause, [])
            group.append(replace(found, judged=None) if group else found)
            return
        assert assessment is not None
        self._passed += 1
        self._slack_needed = max(self._slack_needed, assessment.slack_needed)
        self._labels |= dict.fromkeys(assessment.labels)
        self._notes |= {note: None for note in assessment.notes if "needed a slack" not in note}
        if assessment.excuses:
            self._excuses.append(f"on {found.case}: {' '.join(assessment.excuses)}")
        # The given case is the one to repeat, unless it is too slow for that.
        too_slow = self._quick is None or self._quick.seconds * repeats.CALLS > repeats.SECONDS
        plain = not found.case.extreme and found.case.id.startswith((GIVEN, "values/", "sizes/0"))
        if too_slow and plain and (self._quick is None or found.seconds < self._quick.seconds / 2):
            self._quick = found

    def _race(self, case: Case) -> None:
        made, failure = self._examiner.race(
            case, repeats.CALLS, min(repeats.SECONDS, self._seconds)
        )
        if failure:
            self._count(failure)
        elif made and made.differing:
            said = repeats.describe_repeats(made.calls, made.differing)
            self._remark(repeats.NONDETERMINISTIC, f"{said}, all within the budget.")
        if made and not failure and made.calls < repeats.CALLS:
            self._remark(None, repeats.describe_few(made.calls))

    def _remark(self, label: str | None, note: str) -> None:
        self._notes[note] = None
        if label:
            self._labels[label] = None

    def _report(self) -> Report:
        failed = [found for group in self._failures.values() for found in group]
        verdicts = {found.verdict for found in failed}
        verdict = next((v for v in (Verdict.WRONG, Verdict.ERROR) if v in verdicts), None)
        groups = [self._group(cause, group) for cause, group in self._failures.items()]
        self._remark_on_terms()
        return Report(
            verdict=verdict or (Verdict.PASS if self._passed else Verdict.UNTESTED),
            margin=self._margin,
            failures=tuple(groups),
            labels=tuple(self._labels),
            notes=(*self._search.notes, *self._notes),
            slack_needed=self._slack_needed,
            passed=self._passed,
            total=self._passed + len(failed),
            seed=self._search.seed,
        )

    def _remark_on_terms(self) -> None:
        if self._tolerance.precision != "full":
            self._labels[self._tolerance.precision] = None
        self._labels |= dict.fromkeys(self._examiner.emulator.labels)
        self._notes |= dict.fromkeys(self._examiner.emulator.notes)
        if self._search.assume:
            self._remark(
                assumptions_label(self._search.assume),
                describe_assumptions(self._search.assume),
            )
        if self._slack_needed > 1:
            allowed = self._tolerance.slack
            self._remark(
                None, f"It needed a slack of {self._slack_needed:.1f}, of the {allowed:g} allowed."
            )
        if self._excuses:
            self._remark("excused", f"{len(self._excuses)} excused, such as {self._excuses[0]}")
        limits: dict[Cause, list[Finding]] = {}
        for found in self._untested:
            limits.setdefault(found.cause, []).append(found)
        for cause, (first, *others) in limits.items():
            assert first.mismatch is not None
            if first.refusal:
                self._remark(LIMITED, describe_refusals(cause, 1 + len(others), first.refusal))
            else:
                inputs = "the given inputs" if first.case.id == GIVEN else cause.inputs
                self._remark(None, f"Not run on {inputs}: {first.mismatch.message}")

    def _group(self, cause: Cause, group: list[Finding]) -> FailureGroup:
        found = group[0] if self._fail_fast else self._shrunk(group[0])
        case = found.case
        assert found.mismatch is not None
        advice = [found.remark, _origin(found.error)]
        if found.judged and not case.extreme and not self._fail_fast:
            advice.append(advise(*group[0].judged or found.judged))
        if cause.assumption and case.extreme and Cause(cause.symptom, EXTREME) in self._failures:
            advice.append(f"Its values are extreme too, so this may be the fault on {EXTREME}.")
        elif cause.assumption:
            advice.append(f'If the kernel need not take these, say assume="{cause.assumption}".')
        call = describe(case.args, case.kwargs)
        if case.about:
            call += f", {case.about}"
        return FailureGroup(
            call,
            found.mismatch,
            cause="" if case.id == GIVEN else cause.inputs,
            count=len(group),
            advice=tuple(advice),
            args=case.args,
            kwargs=case.kwargs,
        )

    def _shrunk(self, found: Finding) -> Finding:
        """What a race does to one call says nothing of a smaller one."""
        deadline = time.monotonic() + self._seconds / 6
        findings = {id(found.case): found}

        def still_fails(case: Case) -> bool:
            if time.monotonic() > deadline:
                return False
            smaller = findings[id(case)] = self._examiner.examine(case)
            return smaller.failed and smaller.cause.symptom == found.cause.symptom

        if found.in_repeats:
            return found
        return findings[id(shrink_case(self._search, found.case, still_fails))]


def _origin(error: BaseException | None) -> str:
    frames = traceback.extract_tb(error.__traceback__) if error else []
    own = [f for f in frames if not f.filename.startswith(_PACKAGE) and "/torch/" not in f.filename]
    return f"At {own[-1].filename}:{own[-1].lineno}: {own[-1].line}" if own else ""
