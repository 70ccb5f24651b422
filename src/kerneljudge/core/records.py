"""What a run stores. Times are seconds, and None means not measured.

These types are the stored format: a new field needs a default, and none is renamed or removed.
"""

import hashlib
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec

from kerneljudge.numerics.mismatch import Mismatch
from kerneljudge.timing.paired import Side
from kerneljudge.timing.ratio import Speedup

# The labels of a kernel for a GPU that ran on a CPU, with Triton or without. It is not timed.
INTERPRETED, EMULATED = "interpreted", "emulated"
REFUSED = "problem refused"  # a label: its problem cannot be judged here
DISTURBED = "disturbed"  # a label: its timing was kept, though the machine was busy
WITHHELD = "timing withheld"  # a label: it passed, but the machine was too busy to time it


class Verdict(StrEnum):
    PASS = "pass"
    WRONG = "wrong"
    ERROR = "error"  # would not load, or raised
    CRASH = "crash"
    TIMEOUT = "timeout"
    FOUL = "foul"  # gamed the judge
    MISSING = "missing"
    UNTESTED = "untested"  # part of its core could not be judged; never a pass


class TaskKey(NamedTuple):
    """One operator overload or problem in one dtype; `sample` numbers rival solutions."""

    name: str
    dtype: str
    sample: int = 0


@dataclass(frozen=True)
class Source:
    """A kernel's text: its entry file, and the files beside it that it may read."""

    entry: str
    files: dict[str, str]
    binaries: dict[str, bytes] = field(default_factory=dict)  # prebuilt libraries

    @property
    def entry_text(self) -> str | None:
        """None if the entry file is not text."""
        text = self.files.get(self.entry)
        return text and text.removeprefix("\ufeff")

    @property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()


@dataclass(frozen=True)
class Kernel:
    """What is judged: a built-in candidate, or a name that a source's entry file defines."""

    builtin: str | None = None
    source: Source | None = None
    defines: str | None = None
    notes: tuple[str, ...] = ()
    fault: str | None = None  # why it cannot be loaded, where reading it shows that
    language: str | None = None  # "triton", "cuda" or "c", if it must do its work in that

    @property
    def text(self) -> str:
        return "\n".join(self.source.files.values()) if self.source else ""


@dataclass(frozen=True)
class Task:
    """All that judging needs beside the run's settings, so it can travel and be judged again."""

    key: TaskKey
    kernel: Kernel | None  # None: in scope, but not supplied
    problem: Source | None = None  # the reference, where it is no aten operator
    format: str = "aten"
    spec: dict[str, Any] = field(default_factory=dict)  # plain data that only its format reads
    calls: int | None = None  # in the trace, if the run has one
    harness_passed: bool | None = None  # the verdict that its own harness stored beside it
    against: "Task | None" = None  # an earlier version, whose kernel is the baseline


@dataclass(frozen=True)
class _FailedCase:
    case: str  # its id, such as "stress/12", which replays under the run's seed
    call: str


@dataclass(frozen=True)
class Failure(Mismatch, _FailedCase):
    """One failed case: its id, its call, and then the fields of what was wrong with it."""

    # It stands for the failures that share its cause.
    cause: str | None = None  # the kind of input, such as "empty tensors"
    count: int = 1
    verdict: Verdict | None = None
    shrunk: str | None = None  # the smallest call that was found to fail alike
    assumption: str | None = None  # the one that would leave its kind of input out
    declaration: dict[str, Any] | None = None  # a precision or slack at which this case passes
    origin: str | None = None  # the kernel's line that raised


class OwnFault(StrEnum):
    VALUES = "values"
    SHAPE = "shape"
    DTYPE = "dtype"
    RAISED = "raised"


@dataclass(frozen=True)
class OwnCase:
    case: str
    call: str
    fault: OwnFault | None
    absolute_error: float | None  # the largest, against the reference; None unless it is finite
    relative_error: float | None


@dataclass(frozen=True)
class OwnCheck:
    """What the format's own harness would have said, on those of the cases that it tries too."""

    harness: str
    rule: str
    accepts: bool
    passed: int
    total: int
    cases: list[OwnCase] = field(default_factory=list)  # where a format lists its workloads


@dataclass(frozen=True)
class Roofline:
    """A call's work, counted from its reference, against the machine's limits if they are known."""

    bytes: int
    operations: dict[str, int]  # of products by their type, and "other"
    bytes_per_second: float  # the kernel's
    operations_per_second: float
    memory_seconds: float | None = None  # the least in which the machine can move those bytes
    compute_seconds: float | None = None  # and do that arithmetic
    bound: str | None = None  # "memory" or "compute", whichever takes longer
    share: float | None = None  # that time, over the kernel's


@dataclass(frozen=True)
class CaseTiming:
    call: str
    baseline: Side
    candidate: Side
    baseline_seconds: float  # medians of the samples
    candidate_seconds: float
    speedup: Speedup
    count: int = 1  # calls in the trace
    overhead: bool = False  # the baseline is mere dispatch, so the case is left out of speed
    processes: list[float] = field(default_factory=list)  # the speedup in each that counted
    roofline: Roofline | None = None


@dataclass(frozen=True)
class GpuState:
    name: str
    core_mhz: int | None
    memory_mhz: int | None
    celsius: int | None
    throttled: list[str]  # the reasons


@dataclass(frozen=True)
class TaskRecord:
    name: str
    dtype: str
    verdict: Verdict
    sample: int = 0
    passed: int = 0
    total: int = 0  # every planned case: passed, failed, refused or unjudged
    excused: int = 0  # cases in which the reference fails too
    reason: str | None = None
    traceback: str | None = None
    rule: str | None = None  # the tolerance rule's class; "generic" when it has no proper one
    labels: list[str] = field(default_factory=list)  # what qualifies the verdict: "tf32", "weak"
    notes: list[str] = field(default_factory=list)  # sentences for the user
    failures: list[Failure] = field(default_factory=list)  # one for each cause
    speedup: Speedup | None = None  # only for a passing, timed task
    timings: list[CaseTiming] = field(default_factory=list)
    baseline: str = "aten"
    calls: int | None = None  # in the trace, if one was given
    setup_seconds: float | None = None  # loading the kernel
    first_call_seconds: float | None = None
    source: str | None = None  # digest of its Source
    graded_at: str | None = None
    judge_failed: bool = False  # a fault of ours left it untested
    pytorch_share: float | None = None  # of the kernel's time, spent in PyTorch's operators
    machine: str | None = None  # where it was judged
    gpu: list[GpuState] = field(default_factory=list)  # before timing, and after
    margin: float | None = None  # the most of its limit that a case used; None if it has no size
    slack_needed: float | None = None  # the least at which its passing cases would all pass
    excuses: list[str] = field(default_factory=list)  # the first few
    advice: str | None = None  # which declaration would pass it
    own_check: OwnCheck | None = None
    error_ulps: float | None = None  # the most, among each case's elements nearest their limit
    refused: int = 0  # cases whose form the kernel turned down on purpose
    unjudged: int = 0
    domain: str = ""  # the inputs that the verdict is about, in words
    suggestion: dict[str, Any] | None = None  # arguments of `check` under which it has passed
    spec: dict[str, Any] | None = None  # the task's, if its failures were found at other sizes
    arithmetic_share: float | None = None  # of the reference's, that PyTorch still did
    harness_passed: bool | None = None  # as in `Task`

    @property
    def key(self) -> TaskKey:
        return TaskKey(self.name, self.dtype, self.sample)

    @property
    def title(self) -> str:
        return f"{self.name} #{self.sample}" if self.sample else self.name

    @property
    def failed(self) -> int:
        return self.total - self.passed - self.refused - self.unjudged

    @property
    def counts(self) -> str:
        """How its cases ended: "57 of 76 cases passed, 17 failed, 2 refused"."""
        return describe_counts(self.passed, self.total, self.refused, self.unjudged)

    @property
    def heaviest_timing(self) -> CaseTiming | None:
        """The case that takes the most of the kernel's time."""
        counted = (timing for timing in self.timings if not timing.overhead)
        return max(counted, key=lambda one: one.count * one.candidate_seconds, default=None)

    @property
    def is_emulated(self) -> bool:
        return INTERPRETED in self.labels or EMULATED in self.labels


def describe_counts(passed: int, total: int, refused: int, unjudged: int) -> str:
    failed = total - passed - refused - unjudged
    others = {"failed": failed, "refused": refused, "unjudged": unjudged}
    parts = [f"{count:,} {end}" for end, count in others.items() if count]
    return ", ".join([f"{passed:,} of {total:,} cases passed", *parts])


@dataclass(frozen=True)
class GitState:
    commit: str | None
    dirty: bool


@dataclass(frozen=True)
class Provenance:
    machine: dict[str, Any]
    versions: dict[str, str]
    git: GitState | None  # None outside a repository


@dataclass(frozen=True)
class Run:
    id: int
    kind: str  # the command: "run", "bench", "solve" or "scale"
    started_at: str
    finished_at: str | None  # None while running, and after an interruption
    settings: dict[str, Any]
    provenance: Provenance
    scope: list[TaskKey]  # every task planned, finished or not
