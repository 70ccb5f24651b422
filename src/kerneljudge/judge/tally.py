"""How each case ended, and the verdict that they come to."""

import hashlib
from collections import Counter
from dataclasses import asdict, dataclass, field, replace

from kerneljudge.core.case import GIVEN, Case, End
from kerneljudge.core.problem import Problem
from kerneljudge.core.records import Failure, TaskRecord, Verdict
from kerneljudge.inputs.arguments import flatten
from kerneljudge.inputs.causes import DEGENERATE, SPECIAL, kind_of
from kerneljudge.judge.coverage import Coverage
from kerneljudge.judge.failures import Failures, is_small
from kerneljudge.judge.margins import Margins
from kerneljudge.judge.own_checks import OwnTally
from kerneljudge.judge.runner import Answer, Reply
from kerneljudge.judge.subjects import Subjects
from kerneljudge.numerics.advice import Advice, advise, passes_under
from kerneljudge.numerics.expectation import Assessment, Expectation
from kerneljudge.numerics.rules.base import Kind
from kerneljudge.numerics.tensors import raw_bytes, tensors
from kerneljudge.process.child import Ended
from kerneljudge.runtimes.runs import with_remarks
from kerneljudge.worker.messages import Raised, Unfit, Unrunnable, Unsupported

_BLIND = "zeros would pass as well, for the error that is allowed is as large as the result"
_BLIND_REMEDY = "Give it inputs on which the reference is accurate"
_NO_CASE = "no case applies: the chosen suites have none that PyTorch accepts in this dtype"


@dataclass
class Tally:
    fail_fast: bool = False  # the first failure is all that is wanted
    resized: bool = False  # so a kernel may refuse even the given inputs
    advises: bool = True  # which costs as much as the verdict on a case did
    passed: int = 0
    failed: int = 0
    excused: int = 0
    given_failed: bool = False
    coverage: Coverage = field(default_factory=Coverage)
    failures: Failures = field(default_factory=Failures)
    margins: Margins = field(default_factory=Margins)
    own: OwnTally = field(default_factory=OwnTally)
    subjects: Subjects = field(default_factory=Subjects)
    rules: Counter[str] = field(default_factory=Counter)
    advice: Advice | None = None  # on the first wrong result
    traceback: str | None = None
    first_call: float | None = None
    first_passed: Case | None = None  # that is small enough to keep
    # Digests of the cases that have passed, shared with the trials of a suggestion.
    settled: set[bytes] | None = None
    _taken: set[str] = field(default_factory=set)  # the forms on which the kernel has returned
    _advised_special: bool = False

    @property
    def verdict(self) -> Verdict:
        is_whole = self.passed > 0 and not self.coverage.gap
        return self.failures.verdict or (Verdict.PASS if is_whole else Verdict.UNTESTED)

    @property
    def passing(self) -> bool:
        return self.verdict == Verdict.PASS

    def judge(self, case: Case, expectation: Expectation, reply: Reply) -> End:
        """Count one planned case."""
        if case.tentative and not is_right(expectation, reply):
            return self.coverage.leave(case.tentative)
        if isinstance(reply, Unsupported):
            return self.coverage.refuse(case, reply.reason)
        if isinstance(reply, Unrunnable):
            # A kernel that needs a GPU on any input has code that was never run.
            needed = case.role != "further" or not reply.too_large
            return self.coverage.leave(reply.reason, needed=needed)
        if isinstance(reply, Raised) and case.form not in self._taken:
            # An empty tensor has no value to be wrong about, so any error will do.
            if case.may_refuse and (reply.deliberate or kind_of(case) in DEGENERATE):
                return self.coverage.refuse(case, reply.summary)
            if self.resized and reply.deliberate:
                why = f"it refuses the resized inputs ({reply.summary}). Judge it at its own sizes"
                return self.coverage.leave(why, needed=True)
        return self._judge_values(case, expectation, reply)

    def count_if_settled(self, case: Case) -> bool:
        """Whether the kernel passed these very inputs, before anything more was declared."""
        if not (self.fail_fast and self.settled and _is_worth_settling(case)):
            return False
        if _digest(case) not in self.settled:
            return False
        self._taken.add(case.form)
        self.passed += 1
        return True

    def verify(self, case: Case, expectation: Expectation, reply: Reply) -> None:
        """For a further call on a case that has passed. Only a failure is counted."""
        if isinstance(reply, Unrunnable | Unsupported):
            return
        if failure := self._assess(case, expectation, reply)[1]:
            self.fail(*failure, reply.traceback if isinstance(reply, Raised) else None)

    def fail(
        self,
        verdict: Verdict,
        failure: Failure,
        traceback: str | None = None,
        case: Case | None = None,
    ) -> None:
        """`case` is given if one call on it would show the failure again."""
        self.failed += 1
        self.failures.add(verdict, failure, case)
        self.traceback = self.traceback or traceback

    def end(self, case: Case, ended: Ended) -> None:
        """Count the case on which the runner ended."""
        if ended.verdict == Verdict.UNTESTED:
            self.coverage.leave(ended.reason, needed=True)
            return
        self.traceback = None
        self.fail(ended.verdict, Failure(case.id, str(case), ended.reason), ended.traceback)

    def recorded_in(self, record: TaskRecord, problem: Problem) -> TaskRecord:
        failures, coverage, verdict = self.failures.examples(), self.coverage, self.verdict
        generic = Kind.GENERIC in self.rules
        rule = Kind.GENERIC if generic else next((r for r, _ in self.rules.most_common(1)), None)
        reason = f"{failures[0].message}, on {failures[0].call}" if failures else None
        if verdict == Verdict.UNTESTED:
            reason = coverage.gap or coverage.commonest_reason or _NO_CASE
        advice = self.advice.words(flags=True, subject="That case") if self.advice else None
        labels, notes = coverage.remarks(reason)
        record = replace(
            record,
            verdict=verdict,
            passed=self.passed,
            total=self.passed + self.failed + coverage.refused + coverage.unjudged,
            refused=coverage.refused,
            unjudged=coverage.unjudged,
            excused=self.excused,
            domain=coverage.domain(problem.assumptions, problem.terms),
            reason=reason,
            traceback=self.traceback,
            rule=rule and str(rule),
            labels=[*record.labels, *problem.labels, *labels, *["generic rule"] * generic],
            notes=[*record.notes, *problem.notes, *notes],
            failures=failures,
            first_call_seconds=self.first_call,
            advice=advice if verdict == Verdict.WRONG else None,
            own_check=None if verdict == Verdict.UNTESTED else self.own.recorded,
        )
        return self.margins.recorded_in(record)

    def _judge_values(
        self, case: Case, expectation: Expectation, reply: Answer | Raised | Unfit
    ) -> End:
        self.rules[expectation.rule] += 1
        if isinstance(reply, Answer):
            self._taken.add(case.form)
            if self.first_call is None:
                self.first_call = reply.seconds
        assessment, failure = self._assess(case, expectation, reply)
        if failure:
            self.given_failed |= case.role == "given"
            self.coverage.judge(case)
            self.fail(*failure, reply.traceback if isinstance(reply, Raised) else None, case)
            return "failed"
        assert assessment is not None and isinstance(reply, Answer)
        self.excused += bool(assessment.excuses)
        if not self.margins.count(expectation, assessment):
            if case.role == "given":
                return self.coverage.leave(f"on {case}, {_BLIND}. {_BLIND_REMEDY}", needed=True)
            return self.coverage.leave(_BLIND)
        self.passed += 1
        self.coverage.judge(case)
        if self.first_passed is None and is_small(case):
            self.first_passed = case
        if self.settled is not None and _is_worth_settling(case):
            self.settled.add(_digest(case))
        self.subjects.consider(case, expectation, reply)
        return "passed"

    def _assess(
        self, case: Case, expectation: Expectation, reply: Answer | Raised | Unfit
    ) -> tuple[Assessment | None, tuple[Verdict, Failure] | None]:
        assessment = declaration = None
        if isinstance(reply, Answer):
            reply, assessment = worst(expectation, reply, case.generated)
            self.margins.see(assessment)
            if assessment.mismatch is None:
                return assessment, None
            if reply.tf32_remark and passes_under(expectation, reply.outcome, precision="tf32"):
                reply = replace(reply, remarks=f"{reply.remarks} {reply.tf32_remark}".lstrip())
            is_special = kind_of(case) == SPECIAL  # such failures are shown last
            if self.advises and (self.advice is None or self._advised_special > is_special):
                self.advice, self._advised_special = advise(expectation, reply.outcome), is_special
                declaration = next(iter(self.advice.ways), None)
        verdict, failure = failure_of(case, reply, assessment)
        return assessment, (verdict, replace(failure, declaration=declaration))


def _is_worth_settling(case: Case) -> bool:
    """The core's small cases are run again, since the guards and the repeats choose among them."""
    is_large_example = case.id == GIVEN and not is_small(case)
    return is_large_example or (case.role == "further" and not case.tentative)


def _digest(case: Case) -> bytes:
    digest = hashlib.sha256(f"{case.id} {case.form}".encode())
    for tensor in tensors(flatten(case.arguments)):
        digest.update(raw_bytes(tensor).cpu().numpy().data)
    return digest.digest()


def worst(expectation: Expectation, reply: Answer, excusing: bool) -> tuple[Answer, Assessment]:
    """Among the answers of each autotune configuration."""
    found = []
    for answer in (reply, *reply.others):
        found.append((answer, expectation.assess(answer.outcome, excusing=excusing)))
        if found[-1][1].mismatch:
            return found[-1]
    return max(found, key=lambda pair: pair[1].margin)


def failure_of(
    case: Case, reply: Answer | Raised | Unfit, assessment: Assessment | None
) -> tuple[Verdict, Failure]:
    if isinstance(reply, Raised):
        return Verdict.ERROR, Failure(case.id, str(case), reply.summary, origin=reply.origin)
    if isinstance(reply, Unfit):
        return Verdict.WRONG, Failure(case.id, str(case), reply.reason)
    assert assessment is not None and assessment.mismatch is not None
    message = with_remarks(assessment.mismatch.message, reply.remarks)
    mismatch = replace(assessment.mismatch, message=message)
    return Verdict.WRONG, Failure(case.id, str(case), **asdict(mismatch))


def is_right(expectation: Expectation, reply: Reply) -> bool:
    return isinstance(reply, Answer) and expectation.assess(reply.outcome).mismatch is None
