"""A task being judged: its kernel's worker, a clean one beside it, and the tally so far."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec

import torch

from kerneljudge.core.records import Kernel, Task, Verdict
from kerneljudge.core.settings import Settings
from kerneljudge.errors import missing_extra
from kerneljudge.judge.correctness import Tally
from kerneljudge.judge.remote import Ended, Worker
from kerneljudge.judge.subjects import Subject
from kerneljudge.process.server import Server
from kerneljudge.worker.messages import Load, Loaded, Raised, Step


@dataclass
class Trial:
    task: Task
    settings: Settings
    subject: Subject
    worker: Worker
    server: Server
    closing: ExitStack
    tally: Tally = field(default_factory=Tally)
    steps: list[Step] | None = None  # PyTorch's operators in one call of the kernel
    interpreted: bool = False

    @property
    def guarded(self) -> bool:
        """A built-in candidate is PyTorch's own code, which games nothing."""
        return not (self.task.kernel and self.task.kernel.builtin)

    @property
    def passing(self) -> bool:
        return self.tally.verdict == Verdict.PASS

    @cached_property
    def clean(self) -> Worker:
        """A worker that has never held the kernel. Its candidate is plain PyTorch."""
        worker = Worker(self.server, self.settings.device, self.settings.timeout)
        self.closing.enter_context(worker)
        load_kernel(worker, replace(self.task, kernel=Kernel("aten")), self.settings)
        return worker

    def remark(self, label: str | None, note: str) -> None:
        self.subject.labels += [label] if label and label not in self.subject.labels else []
        self.subject.notes += [note] * (note not in self.subject.notes)


def load_kernel(worker: Worker, task: Task, settings: Settings) -> Loaded:
    loaded = worker.load(Load(task, settings, torch.get_num_threads()))
    if not isinstance(loaded, Raised):
        return loaded
    if loaded.missing_module == "triton" and find_spec("triton") is None:
        raise Ended(
            Verdict.UNTESTED, str(missing_extra("Triton is not installed. This kernel", "triton"))
        )
    raise Ended(Verdict.ERROR, f"would not load: {loaded.summary}", loaded.traceback)
