"""Running a kernel on its cases, and counting what came of them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace

from torch import Tensor

from kerneljudge.core.case import Case
from kerneljudge.core.problem import Problem
from kerneljudge.core.records import Failure, Verdict
from kerneljudge.judge.margins import Margins
from kerneljudge.judge.remote import Answer, Reply, Worker
from kerneljudge.numerics.advice import advise
from kerneljudge.numerics.expectation import Assessment, Expectation
from kerneljudge.numerics.tensors import is_inexact, tensors
from kerneljudge.process.child import Ended
from kerneljudge.runtimes.runs import with_remarks
from kerneljudge.worker.messages import Raised, Unfit, Unrunnable

FAILURES_KEPT = 5
_BATCH_CASES, _BATCH_ELEMENTS = 256, 1 << 20
_PROBE_SECONDS, _PROBE_ELEMENTS = 0.05, 1 << 19
# The gravest decides. Wrong values say more about a kernel than a case that it refused.
_GRAVITY = (Verdict.CRASH, Verdict.TIMEOUT, Verdict.FOUL, Verdict.WRONG, Verdict.ERROR)


@dataclass
class Tally:
    passed: int = 0
    total: int = 0
    excused: int = 0
    rules: Counter[str] = field(default_factory=Counter)
    failures: dict[Verdict, list[Failure]] = field(default_factory=dict)
    margins: Margins = field(default_factory=Margins)
    advice: str | None = None  # on the first wrong result
    traceback: str | None = None
    first_call: float | None = None
    probe: Case | None = None  # the passed case that suits the guards' probe best
    too_large: int = 0  # cases that the interpreter left out
    needs_gpu: str | None = None  # why some other case could not be emulated
    _merit: tuple[bool, bool, int] = (False, False, -(1 << 63))

    @property
    def verdict(self) -> Verdict:
        failed = next((verdict for verdict in _GRAVITY if verdict in self.failures), None)
        return failed or (Verdict.PASS if self.total and not self.needs_gpu else Verdict.UNTESTED)

    @property
    def worst_failures(self) -> list[Failure]:
        return [f for verdict in _GRAVITY for f in self.failures.get(verdict, [])][:FAILURES_KEPT]

    def judge(self, case: Case, expectation: Expectation, reply: Reply) -> None:
        self.rules[expectation.rule] += 1
        if isinstance(reply, Answer) and self.first_call is None:
            self.first_call = reply.seconds
        assessment = self.verify(case, expectation, reply)
        if assessment is None:
            return
        if self.margins.count(expectation, assessment):
            self.passed += 1
            self.total += 1
        if assessment.excuses:
            self.excused += 1

    def verify(self, case: Case, expectation: Expectation, reply: Reply) -> Assessment | None:
        """Counts a failure, and else gives the assessment. Alone, it is for a further call."""
        if isinstance(reply, Raised):
            self.fail(Verdict.ERROR, Failure(case.id, str(case), reply.summary), reply.traceback)
            return None
        if isinstance(reply, Unfit):
            self.fail(Verdict.WRONG, Failure(case.id, str(case), reply.reason))
            return None
        if isinstance(reply, Unrunnable):
            if reply.too_large:
                self.too_large += 1
            else:
                self.needs_gpu = reply.reason
            return None
        passed = []
        for answer in (reply, *reply.others):
            assessment = expectation.assess(answer.outcome, excusing=case.generated)
            self.margins.see(assessment)
            if mismatch := assessment.mismatch:
                if Verdict.WRONG not in self.failures:
                    self.advice = advise(expectation, answer.outcome, flags=True) or None
                mismatch = replace(mismatch, message=with_remarks(mismatch.message, answer.remarks))
                self.fail(Verdict.WRONG, Failure(case.id, str(case), **asdict(mismatch)))
                return None
            passed.append(assessment)
        return max(passed, key=lambda assessment: assessment.margin)

    def consider(self, case: Case, expectation: Expectation, answer: Answer) -> None:
        """The probe wants a quick case with telling values, as large as can be."""
        size = sum(tensor.numel() for tensor in tensors(case.arguments))
        quick = answer.seconds < _PROBE_SECONDS and size <= _PROBE_ELEMENTS
        if (quick, True, size if quick else -size) > self._merit:
            telling = all(map(_is_finite, tensors((case.args, expectation.reference.result))))
            telling = telling and any(map(_varies, tensors(expectation.reference.result)))
            if (merit := (quick, telling, size if quick else -size)) > self._merit:
                self.probe, self._merit = case, merit

    def fail(self, verdict: Verdict, failure: Failure, traceback: str | None = None) -> None:
        self.total += 1
        kept = self.failures.setdefault(verdict, [])
        if len(kept) < FAILURES_KEPT:
            kept.append(failure)
        self.traceback = self.traceback or traceback

    def end(self, case: Case, ended: Ended) -> None:
        if ended.verdict == Verdict.UNTESTED:
            self.needs_gpu = ended.reason
            return
        self.traceback = None
        self.fail(ended.verdict, Failure(case.id, str(case), ended.reason), ended.traceback)


def is_right(expectation: Expectation, reply: Reply) -> bool:
    return isinstance(reply, Answer) and expectation.assess(reply.outcome).mismatch is None


def _is_finite(tensor: Tensor) -> bool:
    return not is_inexact(tensor) or tensor.itemsize == 1 or bool(tensor.isfinite().all())


def _varies(tensor: Tensor) -> bool:
    if tensor.numel() < 2 or (tensor.itemsize == 1 and is_inexact(tensor)):
        return tensor.numel() > 0
    return bool((tensor != tensor[(0,) * tensor.ndim]).any())


def check_cases(worker: Worker, problem: Problem, tally: Tally, probed: bool = False) -> None:
    batches = _batches(problem)
    for batch in batches:
        try:
            replies = worker.call([case for case, _ in batch])
            while batch:
                passed, reply = tally.passed, next(replies)
                tally.judge(*batch[0], reply)
                if probed and tally.passed > passed and isinstance(reply, Answer):
                    tally.consider(*batch[0], reply)
                del reply
                batch.pop(0)  # its truth and budgets may be large
        except Ended as ended:
            tally.end(batch[0][0], ended)
            # What it never reached counts against it, or crashing early would raise its share.
            tally.total += len(batch) - 1 + sum(map(len, batches))
            return
        if tally.needs_gpu and not tally.total:  # nor will the rest run
            return


def _batches(problem: Problem) -> Iterator[list[tuple[Case, Expectation]]]:
    batch: list[tuple[Case, Expectation]] = []
    elements = 0
    for case in problem.cases():
        if expectation := problem.expect(case):
            batch.append((case, expectation))
            held = tensors((case.arguments, expectation.reference.result))
            elements += sum(tensor.numel() for tensor in held)
        if len(batch) >= _BATCH_CASES or elements >= _BATCH_ELEMENTS:
            yield batch
            batch, elements = [], 0
    if batch:
        yield batch
