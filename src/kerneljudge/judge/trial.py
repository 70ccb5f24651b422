"""A task being judged: its kernel's worker, a clean one beside it, and the tally so far."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec

import torch

from kerneljudge.core.case import Case
from kerneljudge.core.problem import Problem
from kerneljudge.core.records import EMULATED, INTERPRETED, Kernel, Source, Verdict
from kerneljudge.core.registry import open_problem
from kerneljudge.core.runtime import Runtime
from kerneljudge.core.settings import Settings
from kerneljudge.errors import missing_extra
from kerneljudge.judge.remote import Worker
from kerneljudge.judge.subjects import Subjects
from kerneljudge.judge.tally import Tally
from kerneljudge.judge.truths import Truths
from kerneljudge.process.child import Ended
from kerneljudge.process.server import Server
from kerneljudge.worker.messages import Load, Loaded, Raised, Step


@dataclass
class Trial:
    truths: Truths
    worker: Worker
    server: Server
    closing: ExitStack
    tally: Tally = field(default_factory=Tally)
    steps: list[Step] | None = None  # PyTorch's operators in one call of the kernel
    arithmetic_share: float | None = None  # as in `TaskRecord`
    emulated: bool = False

    @property
    def problem(self) -> Problem:
        return self.truths.problem

    @property
    def settings(self) -> Settings:
        return self.problem.settings

    @property
    def guarded(self) -> bool:
        """A built-in candidate is PyTorch's own code, which games nothing."""
        return not self.problem.kernel.builtin

    @property
    def passing(self) -> bool:
        return self.tally.passing

    @property
    def emulation(self) -> str | None:
        """Its label, if the kernel or the reference took the CPU for a GPU."""
        if self.worker.interpreted:
            return INTERPRETED
        return EMULATED if self.emulated or self.problem.is_emulated else None

    @contextmanager
    def blaming(self, case: Case) -> Iterator[None]:
        """Whatever ends the kernel's worker within is a failure of this case."""
        try:
            yield
        except Ended as ended:
            self.tally.end(case, ended)

    def restart(self, fresh_worker: Callable[[], AbstractContextManager[Worker]]) -> None:
        """End both workers, let go of the cases, and load the kernel anew."""
        self.closing.close()
        for name in ("clean", "baseline"):
            vars(self).pop(name, None)
        self.tally.subjects = Subjects(wanted=False)
        self.worker = self.closing.enter_context(fresh_worker())
        load_kernel(self.worker, self.problem, self.problem.kernel)

    @cached_property
    def clean(self) -> Worker:
        """A worker that has never held the kernel. Its candidate is plain PyTorch."""
        return self._another_worker(Kernel("aten"))

    @cached_property
    def baseline(self) -> Worker:
        """The worker in which the baseline is timed: the clean one, or the earlier version's."""
        if (earlier := self.problem.task.against) is None:
            return self.clean
        assert earlier.kernel is not None
        return self._another_worker(earlier.kernel, earlier.problem)

    @cached_property
    def baseline_runtime(self) -> Runtime:
        problem = self.problem
        if (earlier := problem.task.against) is None:
            return problem.baseline_runtime
        return open_problem(replace(problem.task, kernel=earlier.kernel), problem.settings).runtime

    def _another_worker(self, kernel: Kernel, source: Source | None = None) -> Worker:
        worker = Worker(self.server, self.settings.device, self.settings.timeout)
        self.closing.enter_context(worker)
        load_kernel(worker, self.problem, kernel, source)
        return worker


def load_kernel(
    worker: Worker, problem: Problem, kernel: Kernel, source: Source | None = None
) -> Loaded:
    """`source` is another version of the problem's file, which may hold that kernel."""
    source = source or problem.task.problem
    task = replace(problem.task, kernel=kernel, problem=source, against=None)
    request = Load(task, problem.settings, torch.get_num_threads(), problem.worker_memory())
    loaded = worker.load(request)
    if not isinstance(loaded, Raised):
        return loaded
    if loaded.missing_module == "triton" and find_spec("triton") is None:
        raise Ended(
            Verdict.UNTESTED, str(missing_extra("Triton is not installed. This kernel", "triton"))
        )
    if loaded.deliberate and problem.is_resized:
        raise Ended(Verdict.UNTESTED, f"it refuses to load when resized: {loaded.summary}")
    raise Ended(Verdict.ERROR, f"would not load: {loaded.summary}", loaded.traceback)
