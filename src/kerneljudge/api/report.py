"""What `assert_conforms` and `check` found."""

import math
from dataclasses import dataclass, field
from typing import Any

from kerneljudge.api import session
from kerneljudge.core.case import GIVEN, Case
from kerneljudge.core.records import Failure, TaskRecord, Verdict, describe_counts
from kerneljudge.core.suggestion import describe_suggestion


@dataclass(frozen=True)
class FailureGroup:
    """The failures that share a cause, and one of them as an example."""

    failure: Failure
    cause: str = ""  # what these inputs have in common; empty for the input that was given
    count: int = 1
    advice: tuple[str, ...] = ()  # further sentences, such as what would have passed
    # The smallest inputs that were found to fail so.
    args: tuple[Any, ...] = field(default=(), repr=False, compare=False)
    kwargs: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def __str__(self) -> str:
        failure = self.failure
        inputs = f"{self.cause}, such as {failure.call}" if self.cause else failure.call
        if self.count > 1:
            inputs += f" ({self.count:,} cases)"
        raised = "it raised " if failure.origin else ""
        lines = [f"Does not conform on {inputs}: {raised}{failure.finding.rstrip('.')}."]
        if failure.shrunk:
            lines.append(f"It shrinks to {failure.shrunk}.")
        if failure.origin:
            lines.append(f"At {failure.origin}")
        lines += filter(None, self.advice)
        if failure.allclose_accepts:
            lines.append("allclose at 1e-2 would have missed this.")
        return "\n".join(lines)


@dataclass(frozen=True)
class Report:
    """What `check` and `assert_conforms` return. `str(report)` is the whole of it in words."""

    verdict: Verdict  # a string: "pass", "wrong", "error", "timeout", "crash" or "untested"
    margin: float  # the largest share of a limit that was used; over 1 is a failure
    failures: tuple[FailureGroup, ...] = ()
    labels: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # why it is untested, excuses, slack, and what went unchecked
    slack_needed: float = 1.0
    passed: int = 1  # cases
    total: int = 1  # every case that was planned
    seed: int | None = None  # of the search, if there was one
    refused: int = 0
    unjudged: int = 0
    domain: str = ""  # the inputs that the verdict is about, in words
    suggestion: dict[str, Any] | None = None  # arguments of `check` under which it has passed

    def __getattribute__(self, name: str) -> Any:
        session.unread.pop(id(self), None)
        return super().__getattribute__(name)

    def __bool__(self) -> bool:
        return self.verdict == Verdict.PASS

    def __str__(self) -> str:
        facts = []
        if self.total > 1:
            facts.append(describe_counts(self.passed, self.total, self.refused, self.unjudged))
        if self.verdict in (Verdict.PASS, Verdict.WRONG):
            facts.append(f"margin {self.margin:.3g}")
        if self.seed is not None:
            facts.append(f"seed {self.seed}")
        head = ", ".join([self.verdict, *facts])
        if self.labels:
            head += f" [{', '.join(self.labels)}]"
        domain = [f"Judged on {self.domain}."] if self.seed is not None and self.passed else []
        if self.suggestion:
            failures = [group.failure for group in self.failures]
            head += f"\n{describe_suggestion(self.suggestion, failures, flags=False)}"
        return "\n".join([head, *map(str, self.failures), *self.notes, *domain])

    def require(self) -> "Report":
        """Raise AssertionError unless it passed. The error holds this report as `report`.

        If it is `untested`, the error is a `NotJudged`, which pytest can be told to skip.
        """
        __tracebackhide__ = True
        if self.verdict == Verdict.UNTESTED:
            raise session.NotJudged(self)
        if self.verdict != Verdict.PASS:
            raise NotConforming(self)
        return self


class NotConforming(AssertionError):
    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def report_of(record: TaskRecord, cases: list[Case | None], seed: int | None) -> Report:
    advice, groups = record.advice, []
    for failure, case in zip(record.failures, cases, strict=True):
        groups.append(_group(failure, case, advice if failure.allclose_accepts is not None else ""))
        if failure.allclose_accepts is not None:  # the advice is on the first wrong result
            advice = None
    reason = [f"Not judged: {record.reason}."] if record.verdict == Verdict.UNTESTED else []
    sizeless = math.inf if record.failures else 0.0
    has_size = record.margin is not None and (record.margin > 1 or not record.failures)
    return Report(
        verdict=record.verdict,
        margin=(record.margin or 0.0) if has_size else sizeless,
        failures=tuple(groups),
        labels=(*record.labels, *["excused"] * bool(record.excused)),
        notes=(*reason, *record.excuses, *record.notes),
        slack_needed=record.slack_needed or 1.0,
        passed=record.passed,
        total=record.total,
        seed=seed,
        refused=record.refused,
        unjudged=record.unjudged,
        domain=record.domain,
        suggestion=record.suggestion,
    )


def _group(failure: Failure, case: Case | None, advice: str | None) -> FailureGroup:
    return FailureGroup(
        failure,
        cause="" if failure.case == GIVEN else failure.cause or "",
        count=failure.count,
        advice=(advice or "",),
        args=case.args if case else (),
        kwargs=case.kwargs if case else {},
    )
