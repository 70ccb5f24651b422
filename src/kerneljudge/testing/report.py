"""What `assert_conforms` and `check` found."""

from dataclasses import dataclass, field
from typing import Any

from kerneljudge.core.records import Verdict
from kerneljudge.numerics.compare import Mismatch


@dataclass(frozen=True)
class FailureGroup:
    """The failures that share a cause, and one of them as an example."""

    call: str  # the example's arguments, by shape: see `numerics.calls.describe`
    mismatch: Mismatch  # what was wrong with it, or only a message if the candidate raised
    cause: str = ""  # what these inputs have in common; empty for the input that was given
    count: int = 1
    advice: tuple[str, ...] = ()  # further sentences, such as what would have passed
    args: tuple[Any, ...] = field(default=(), repr=False, compare=False)
    kwargs: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def __str__(self) -> str:
        inputs = f"{self.cause}, such as {self.call}" if self.cause else self.call
        if self.count > 1:
            inputs += f" ({self.count:,} cases)"
        lines = [f"Does not conform on {inputs}: {self.mismatch}.", *filter(None, self.advice)]
        if self.mismatch.allclose_accepts:
            lines.append("allclose at 1e-2 would have missed this.")
        return "\n".join(lines)


@dataclass(frozen=True)
class Report:
    """What `check` and `assert_conforms` return. `str(report)` is the whole of it in words."""

    verdict: Verdict  # a string: "pass", "wrong", "error" or "untested"
    margin: float  # the largest share of a limit that was used; over 1 is a failure
    failures: tuple[FailureGroup, ...] = ()
    labels: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # excuses, slack, and what went unchecked
    slack_needed: float = 1.0
    passed: int = 1  # cases
    total: int = 1
    seed: int | None = None  # of the search, if there was one

    def __bool__(self) -> bool:
        return self.verdict == Verdict.PASS

    def __str__(self) -> str:
        facts = []
        if self.total > 1:
            facts.append(f"{self.passed:,} of {self.total:,} cases passed")
        if self.verdict in (Verdict.PASS, Verdict.WRONG):
            facts.append(f"margin {self.margin:.3g}")
        if self.seed is not None:
            facts.append(f"seed {self.seed}")
        head = ", ".join([self.verdict, *facts])
        if self.labels:
            head += f" [{', '.join(self.labels)}]"
        return "\n".join([head, *map(str, self.failures), *self.notes])

    def require(self) -> "Report":
        """Raise AssertionError unless it passed. The error holds this report as `report`."""
        __tracebackhide__ = True
        if self.verdict != Verdict.PASS:
            raise NotConforming(self)
        return self


class NotConforming(AssertionError):
    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report
