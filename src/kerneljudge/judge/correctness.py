"""Running a kernel on its cases, and counting what came of them."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import partial

from torch import Tensor

from kerneljudge.core.case import Case
from kerneljudge.core.problem import Problem
from kerneljudge.core.records import Failure, Verdict
from kerneljudge.judge.failures import Failures
from kerneljudge.judge.margins import Margins
from kerneljudge.judge.own_checks import OwnTally
from kerneljudge.judge.remote import Answer, Reply, Worker
from kerneljudge.judge.truths import Truths
from kerneljudge.numerics.advice import advise
from kerneljudge.numerics.expectation import Assessment, Expectation
from kerneljudge.numerics.tensors import is_inexact, tensors
from kerneljudge.process.child import Ended
from kerneljudge.runtimes.runs import with_remarks
from kerneljudge.search.cases import CUT_SHORT, SECONDS, THOROUGH_SECONDS, describe_cut
from kerneljudge.search.causes import LIMITED, Cause, cause_of, describe_refusals, is_refusal
from kerneljudge.worker.messages import Raised, Unfit, Unrunnable, Unsupported

_BATCH_CASES, _BATCH_ELEMENTS = 256, 1 << 20
_LEAST_SEARCHED = 64
_SEARCH_BATCH = 12  # the search's clock is read between batches
_PROBE_SECONDS, _PROBE_ELEMENTS = 0.05, 1 << 19
_REPEAT_SECONDS, _REPEAT_ELEMENTS = 0.003, 1 << 16
_REPEAT_GPU_ELEMENTS = 1 << 27  # repeats keep a dozen copies


@dataclass
class Tally:
    fail_fast: bool = False  # the first failure is all that is wanted
    passed: int = 0
    total: int = 0
    excused: int = 0
    rules: Counter[str] = field(default_factory=Counter)
    failures: Failures = field(default_factory=Failures)
    refusals: dict[Cause, list[tuple[str, str]]] = field(default_factory=dict)  # ids and words
    margins: Margins = field(default_factory=Margins)
    own: OwnTally = field(default_factory=OwnTally)
    advice: str | None = None  # on the first wrong result
    unsupported: Counter[str] = field(default_factory=Counter)  # cases left out, by the reason
    traceback: str | None = None
    first_call: float | None = None
    probe: Case | None = None  # the passed case that suits the guards' probe best
    too_large: int = 0  # cases that the interpreter left out
    needs_gpu: str | None = None  # why some other case could not be emulated
    repeated: Case | None = None  # and the one that suits a thousand repeats
    _merit: tuple[bool, bool, int] = (False, False, -(1 << 63))
    _repeat_merit: tuple[bool, float] = (False, -math.inf)

    @property
    def verdict(self) -> Verdict:
        passes = self.total and not self.needs_gpu
        return self.failures.verdict or (Verdict.PASS if passes else Verdict.UNTESTED)

    @property
    def worst_failures(self) -> list[Failure]:
        return self.failures.examples()

    def judge(self, case: Case, expectation: Expectation, reply: Reply) -> None:
        if isinstance(reply, Raised) and is_refusal(case, reply.summary):
            cause = cause_of(case, reply.summary)
            self.refusals.setdefault(cause, []).append((case.id, reply.summary))
            return
        self.rules[expectation.rule] += 1
        if isinstance(reply, Answer) and self.first_call is None:
            self.first_call = reply.seconds
        assessment = self.verify(case, expectation, reply, alone=True)
        if assessment is None:
            return
        if self.margins.count(expectation, assessment):
            self.passed += 1
            self.total += 1
        if assessment.excuses:
            self.excused += 1

    def verify(
        self, case: Case, expectation: Expectation, reply: Reply, alone: bool = False
    ) -> Assessment | None:
        """Counts a failure, and else gives the assessment. Without `judge`, it is for a further
        call, whose failure one call `alone` would not show again."""
        if isinstance(reply, Unsupported):
            self.unsupported[reply.reason] += 1
            return None
        if isinstance(reply, Unrunnable):
            if reply.too_large:
                self.too_large += 1
            else:
                self.needs_gpu = reply.reason
            return None
        assessment = None
        if isinstance(reply, Answer):
            reply, assessment = _worst(expectation, reply, case.generated)
            self.margins.see(assessment)
            if assessment.mismatch is None:
                return assessment
            if self.advice is None:
                self.advice = advise(expectation, reply.outcome, flags=True)
        traceback = reply.traceback if isinstance(reply, Raised) else None
        self.fail(*_failure(case, reply, assessment), traceback, case if alone else None)
        return None

    def consider(self, case: Case, expectation: Expectation, answer: Answer) -> None:
        """The probe wants a quick case with telling values, as large as can be."""
        size = sum(tensor.numel() for tensor in tensors(case.arguments))
        # Races need elements to share out, so the largest that is quick; or else the quickest.
        brief = answer.seconds < _REPEAT_SECONDS and size <= _REPEAT_ELEMENTS
        repeat_merit = (brief, size if brief else -answer.seconds)
        fits = size <= _REPEAT_GPU_ELEMENTS or all(t.is_cpu for t in tensors(case.arguments))
        if repeat_merit > self._repeat_merit and size > 1 and fits and not case.extreme:
            self.repeated, self._repeat_merit = case, repeat_merit
        quick = answer.seconds < _PROBE_SECONDS and size <= _PROBE_ELEMENTS
        if (quick, True, size if quick else -size) > self._merit:
            telling = all(map(_is_finite, tensors((case.args, expectation.reference.result))))
            telling = telling and any(map(_varies, tensors(expectation.reference.result)))
            if (merit := (quick, telling, size if quick else -size)) > self._merit:
                self.probe, self._merit = case, merit

    def fail(
        self,
        verdict: Verdict,
        failure: Failure,
        traceback: str | None = None,
        case: Case | None = None,
    ) -> None:
        self.total += 1
        self.failures.add(verdict, failure, case)
        self.traceback = self.traceback or traceback

    def end(self, case: Case, ended: Ended) -> None:
        if ended.verdict == Verdict.UNTESTED:
            self.needs_gpu = ended.reason
            return
        self.traceback = None
        self.fail(ended.verdict, Failure(case.id, str(case), ended.reason), ended.traceback)


def _worst(expectation: Expectation, reply: Answer, excusing: bool) -> tuple[Answer, Assessment]:
    """Among the answers of each autotune configuration."""
    found = []
    for answer in (reply, *reply.others):
        found.append((answer, expectation.assess(answer.outcome, excusing=excusing)))
        if found[-1][1].mismatch:
            return found[-1]
    return max(found, key=lambda pair: pair[1].margin)


def _failure(
    case: Case, reply: Answer | Raised | Unfit, assessment: Assessment | None
) -> tuple[Verdict, Failure]:
    if isinstance(reply, Raised):
        return Verdict.ERROR, Failure(case.id, str(case), reply.summary)
    if isinstance(reply, Unfit):
        return Verdict.WRONG, Failure(case.id, str(case), reply.reason)
    assert assessment is not None and assessment.mismatch is not None
    message = with_remarks(assessment.mismatch.message, reply.remarks)
    mismatch = replace(assessment.mismatch, message=message)
    return Verdict.WRONG, Failure(case.id, str(case), **asdict(mismatch))


def is_right(expectation: Expectation, reply: Reply) -> bool:
    return isinstance(reply, Answer) and expectation.assess(reply.outcome).mismatch is None


def _is_finite(tensor: Tensor) -> bool:
    return not is_inexact(tensor) or tensor.itemsize == 1 or bool(tensor.isfinite().all())


def _varies(tensor: Tensor) -> bool:
    if tensor.numel() < 2 or (tensor.itemsize == 1 and is_inexact(tensor)):
        return tensor.numel() > 0
    return bool((tensor != tensor[(0,) * tensor.ndim]).any())


def check_cases(worker: Worker, truths: Truths, tally: Tally, probed: bool = False) -> None:
    problem = truths.problem
    _check(worker, truths, truths.cases(), tally, probed)
    refused = {name for group in tally.refusals.values() for name, _ in group}
    if refused and worker.sound:
        _check(worker, truths, _cases_after(truths, refused), tally, probed)
    for cause, group in tally.refusals.items():
        problem.remark(LIMITED, describe_refusals(cause, len(group), group[0][1]))
    if worker.sound:
        tally.failures.shrink(problem, partial(_retry, worker, problem))


def _check(
    worker: Worker, truths: Truths, cases: Iterator[Case], tally: Tally, probed: bool
) -> None:
    problem = truths.problem
    batches = _batches(truths, _while_time_lasts(problem, cases), tally.fail_fast)
    for batch in batches:
        try:
            replies = worker.call([case for case, _ in batch])
            while batch:
                passed, reply = tally.passed, next(replies)
                tally.judge(*batch[0], reply)
                tally.own.see(problem, *batch[0], reply)
                if probed and tally.passed > passed and isinstance(reply, Answer):
                    tally.consider(*batch[0], reply)
                del reply
                batch.pop(0)  # its truth and budgets may be large
                if tally.fail_fast and tally.failures.verdict:
                    worker.sound = False  # it is still at the rest of the batch
                    return
        except Ended as ended:
            tally.end(batch[0][0], ended)
            tally.own.see(problem, *batch[0], None)
            # What it never reached counts against it, or crashing early would raise its share.
            if not tally.fail_fast:
                tally.total += len(batch) - 1 + sum(map(len, batches))
            return
        if tally.needs_gpu and not tally.total:  # nor will the rest run
            return


def _cases_after(truths: Truths, refused: set[str]) -> Iterator[Case]:
    for case in truths.problem.cases_after(refused):
        truths.stop_sharing()  # the problem has adapted to this kernel
        yield case


def _while_time_lasts(problem: Problem, cases: Iterator[Case]) -> Iterator[Case]:
    """The search's own cases must not use up the kernel's time-out.

    At first only the judge's own work counts, so that neither a busy machine nor a kernel that
    stalls can end the search before every kind of case has had its turn.
    """
    seconds = THOROUGH_SECONDS if problem.settings.thorough else SECONDS
    seconds, searched, started, worked = min(seconds, problem.settings.timeout / 2), 0, 0.0, 0.0
    for case in cases:
        if case.may_refuse:
            if not searched:
                started, worked = time.monotonic(), time.thread_time()
            searched += 1
            waited = time.monotonic() - started if searched > _LEAST_SEARCHED else 0
            if max(waited, time.thread_time() - worked) > seconds:
                problem.remark(CUT_SHORT, describe_cut(seconds))
                return
        yield case
        del case


def _batches(
    truths: Truths, cases: Iterator[Case], growing: bool
) -> Iterator[list[tuple[Case, Expectation]]]:
    batch: list[tuple[Case, Expectation]] = []
    elements, limit = 0, 1 if growing else _BATCH_CASES
    for case in cases:
        if expectation := truths.expect(case):
            batch.append((case, expectation))
            elements += sum(
                map(Tensor.numel, tensors((case.arguments, expectation.reference.result)))
            )
        most = min(limit, _SEARCH_BATCH if case.may_refuse else _BATCH_CASES)
        del case, expectation  # or they would outlive the batch, while the next case is made
        if len(batch) >= most or elements >= _BATCH_ELEMENTS:
            yield batch
            batch, elements, limit = [], 0, 2 * limit
    if batch:
        yield batch


def _retry(worker: Worker, problem: Problem, case: Case) -> tuple[Verdict, Failure] | None:
    if not (expectation := problem.expect(case)):
        return None
    reply, assessment = next(worker.call([case])), None
    if isinstance(reply, Unrunnable | Unsupported):
        return None
    if isinstance(reply, Answer):
        reply, assessment = _worst(expectation, reply, excusing=True)
        if assessment.mismatch is None:
            return None
    return _failure(case, reply, assessment)
