"""The audit: what a run folder's own harness said of each solution, beside our verdict."""

from collections.abc import Iterable
from dataclasses import dataclass

from kerneljudge.core.records import TaskRecord, Verdict
from kerneljudge.store.causes import Cause, cause_of
from kerneljudge.store.observations import marks


@dataclass(frozen=True)
class Audited:
    task: str
    dtype: str
    harness_passed: bool
    verdict: Verdict
    cause: Cause | None
    marks: list[str]  # how it was not judged as its harness did: interpreted, or resized
    reason: str | None

    @property
    def disagrees(self) -> bool:
        """An untested solution contradicts nothing."""
        if self.verdict is Verdict.UNTESTED:
            return False
        return self.harness_passed != (self.verdict is Verdict.PASS)


def audit(tasks: Iterable[TaskRecord]) -> list[Audited]:
    """Those of the tasks that have a verdict from both."""
    return [
        Audited(
            task.title,
            task.dtype,
            task.harness_passed,
            task.verdict,
            cause_of(task),
            marks(task.labels),
            task.reason,
        )
        for task in tasks
        if task.harness_passed is not None and task.verdict is not Verdict.MISSING
    ]
