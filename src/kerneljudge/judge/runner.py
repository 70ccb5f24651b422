"""What the judging loop needs of whatever calls the kernel: this process, or a worker."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from kerneljudge.core.case import Case
from kerneljudge.numerics.calls import Outcome
from kerneljudge.worker import messages as m


@dataclass(frozen=True)
class Answer:
    received: Outcome | Callable[[], Outcome]
    seconds: float
    remarks: str = ""
    others: tuple["Answer", ...] = ()  # with the other autotune configurations
    tf32_remark: str = ""  # said only if TF32 is why the result is wrong

    @property
    def outcome(self) -> Outcome:
        return self.received() if callable(self.received) else self.received


Reply = Answer | m.Unsupported | m.Raised | m.Unfit | m.Unrunnable


class Runner(Protocol):
    """Either method raises `Ended` when the kernel can be called no more."""

    most_cases: int  # that it is worth giving it at once
    sound: bool  # it owes no reply, and has never ended a task

    @property
    def interpreted(self) -> bool:
        """Whether an interpreter has run the kernel, and so has seen every address and race."""

    @property
    def is_short_of_time(self) -> bool:
        """Whether so much of the kernel's time is gone that no further case should start."""

    def call(self, cases: Sequence[Case]) -> Iterator[Reply]: ...

    def repeat(self, case: Case, writes: bool) -> tuple[m.Repeated, list[Reply]]:
        """Call it many times. The replies are those that differ most, if any do."""
