"""What a format gives the judge. `docs/architecture.md` shows how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import psutil

from kerneljudge.core.assumptions import parse_assumptions
from kerneljudge.core.case import Case, End, Function
from kerneljudge.core.memory import parse_size
from kerneljudge.core.own_checks import OwnRule
from kerneljudge.core.records import Failure, Kernel, Task, TaskRecord, Verdict
from kerneljudge.core.runtime import Runtime, find_runtime
from kerneljudge.core.settings import Settings
from kerneljudge.core.sources import load_defined
from kerneljudge.errors import InputError
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.expectation import Expectation


@dataclass(frozen=True)
class Contract:
    """What a kernel is held to, beside the values of its results."""

    defines: str = "candidate"  # the name that a solution's file gives it
    # The aten operator that it implements. It may not call that, nor reuse a result's memory.
    operator: str | None = None
    replaces_work: bool = True  # running all of the reference's operators again is a foul
    probed: bool = True  # it meets the guards that call it many times
    profiled: bool = True  # the share of its time in PyTorch's operators means something
    repeated: bool = True  # one case is called a thousand times, to look for races
    scratch: tuple[str | int, ...] = ()  # the arguments that it may leave in any state


@dataclass(frozen=True)
class Replay:
    """One case run again, and how the kernel fared on it."""

    case: Case
    expectation: Expectation
    verdict: Verdict
    failure: Failure | None
    traceback: str | None


class Problem(ABC):
    """What one task asks for.

    The judge opens it for its cases and truths, and a worker opens it to call the kernel. So
    whatever only one of them needs is made on first use. In its task's `spec`, planning may leave
    `labels`, `notes` and a `refusal`, which says why it cannot be judged.
    """

    contract = Contract()
    assume: tuple[str, ...] = ()  # what the format itself promises a kernel
    shares_truths = False  # its cases and expectations are the same for every solution
    light = False  # its cases are many and small, and none of it is a user's code
    is_resized = False  # its sizes are not those that its kernels were written for

    def __init__(self, task: Task, settings: Settings) -> None:
        if refusal := task.spec.get("refusal"):
            raise InputError(refusal)
        self.task, self.settings = task, settings
        self.labels: list[str] = list(task.spec.get("labels", ()))
        self.notes: list[str] = list(task.spec.get("notes", ()))
        self.terms: list[str] = []  # what else narrows its domain, such as a guess of the search
        self.left_out: dict[str, int] = {}  # given inputs that cannot be judged, by the reason

    @property
    @abstractmethod
    def reference(self) -> Function:
        """Takes a case's `arguments`."""

    @abstractmethod
    def cases(self) -> Iterator[Case]:
        """The core first. Each follows from its id and the seed, so that it can be made again."""

    @abstractmethod
    def timing_cases(self) -> Iterator[Case]: ...

    @abstractmethod
    def expect(self, case: Case) -> Expectation | None:
        """None if the reference itself refuses the case."""

    @property
    def may_refuse(self) -> bool:
        """Whether a kernel may narrow the domain. Where a reward or a leaderboard is at stake,
        only the problem may."""
        return False

    @property
    def assumptions(self) -> tuple[str, ...]:
        return parse_assumptions((*self.assume, *self.settings.assume))

    def pass_to(self, task: Task) -> None:
        """With `shares_truths`: go on to another sample, and forget all about the last kernel."""
        self.task = task

    def cases_after(self, case: Case, end: End) -> Iterator[Case] | None:
        """More cases, if how this one ended calls for them. For a given case that is too large,
        they take its place."""
        return None

    def at_true_lengths(self) -> Iterator[Task | str]:
        """If it is resized: for each size, the task with that one true, or why there is none."""
        return iter(())

    @property
    def true_lengths(self) -> str:
        """For one of those tasks, which size it has true: "with dim = 4096"."""
        return ""

    def at_truer_sizes(self, failed: TaskRecord) -> Task | None:
        """If resizing may be why it failed: the task as near its true sizes as can be judged."""
        return None

    def sizes_may_explain(self, failed: TaskRecord) -> bool:
        """Whether a kernel that is right at the true sizes might fail so at these."""
        return False

    def remark(self, label: str | None, note: str) -> None:
        """Qualify the verdict: a label of a word or two, and the sentence that explains it."""
        if label and label not in self.labels:
            self.labels.append(label)
        if note not in self.notes:
            self.notes.append(note)

    @property
    def is_emulated(self) -> bool:
        """Whether its own code has taken the CPU for a GPU, so that it is no baseline."""
        return False

    def check_feasible(self) -> None:  # noqa: B027
        """Raise InputError if this machine cannot judge it."""

    def worker_memory(self) -> int:
        """Bytes of the host's memory that the kernel may use."""
        if self.settings.max_memory and self.settings.device == "cpu":
            return parse_size(self.settings.max_memory)
        return int(psutil.virtual_memory().total)

    def two_workers_fit(self) -> bool:
        """Whether there is memory for two workers to hold a timed case at once."""
        return True

    def own_rule(self, case: Case) -> OwnRule | None:
        """How the format's own harness checks this case. None if it would never try it."""
        return None

    def is_overhead(self, case: Case) -> bool:
        """Whether the baseline does nothing but dispatch."""
        return False

    def least_operations(self, reference: Outcome) -> int:
        """Arithmetic that no kernel can avoid in this call. A time too short for it is a foul."""
        return 0

    def shrink(self, case: Case, still_fails: Callable[[Case], bool]) -> Case:
        """The smallest case found for which `still_fails` holds."""
        return case

    def reproducer(self, replay: Replay) -> str | None:
        """A script for a failure that needs no kerneljudge. None: the usual one, which does."""
        return None

    def statement(self) -> str:
        """What a kernel's author is told: the task, and the rules that the judge applies."""
        raise InputError(f"Problems of the format {self.task.format} cannot be set as a task.")

    @property
    def folder_name(self) -> str:
        """Where `solve` keeps its kernels."""
        return self.task.key.name.replace("/", "__")

    @property
    def kernel(self) -> Kernel:
        assert self.task.kernel is not None, "a missing kernel is never run"
        return self.task.kernel

    @cached_property
    def runtime(self) -> Runtime:
        return find_runtime(self.kernel.builtin or "aten")

    @cached_property
    def baseline_runtime(self) -> Runtime:
        return find_runtime(self.settings.baseline)

    def candidate(self, folder: Path) -> Function:
        """In a worker: the kernel, called like `reference`. Its files go under `folder`."""
        if self.kernel.builtin:
            return self.built_by(self.runtime)
        return load_defined(self.kernel, folder)

    def baseline(self) -> Function:
        """In a worker: what the kernel is timed against."""
        return self.built_by(self.baseline_runtime)

    def built_by(self, runtime: Runtime) -> Function:
        return runtime.build(self.reference)


@dataclass(frozen=True)
class Plan:
    candidate: str
    settings: Settings
    tasks: list[Task]
    warnings: list[str] = field(default_factory=list)


class Format(ABC):
    """A way in which problems and their solutions lie on disk."""

    name: ClassVar[str]  # as it is registered, and stored with each task
    ignores: ClassVar[tuple[str, ...]] = ("suite",)  # settings that mean nothing to its tasks

    @abstractmethod
    def recognises(self, candidate: str, settings: Settings) -> bool:
        """Whether `run CANDIDATE` with these settings is its to plan. Runs no user's code."""

    @abstractmethod
    def plan(self, candidate: str, settings: Settings) -> Plan:
        """Each task holds all that judging needs, so that it can travel and be judged again."""

    @abstractmethod
    def open(self, task: Task, settings: Settings) -> Problem: ...

    def runs_alone(self, task: Task, settings: Settings, jobs: int) -> bool:
        """Whether so many such tasks would not fit in memory together."""
        return False
