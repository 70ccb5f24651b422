"""Judges that stay warm, each in a process of its own. Needs no PyTorch itself.

Judging sets PyTorch's precision, seeds and dispatch modes. In a process apart, it neither
disturbs a caller's training loop nor is disturbed by it, and any thread may ask. This is not a
`ProcessPoolExecutor`, because one that loses a process loses every task in flight.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, Self

from kerneljudge.config import JUDGE_ENVIRONMENT
from kerneljudge.core.records import Task, TaskRecord
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError, JudgeError
from kerneljudge.judge.executors import pool_process
from kerneljudge.process import watch
from kerneljudge.process.builds import remove_tree
from kerneljudge.process.linux import usable_cores
from kerneljudge.process.server import Launch, Server

_LOOK_SECONDS = 0.05  # between looks at a judge's memory


class _Judge(ABC):
    """Both ends of a link are our own code, and neither runs a kernel, so they exchange pickles."""

    process: "subprocess.Popen[bytes] | BaseProcess"

    def __init__(self) -> None:
        self.link, self._theirs = multiprocessing.Pipe()
        self.folder = Path(tempfile.mkdtemp(prefix="kerneljudge-judge-"))
        self.spent = False  # it is to be replaced before its next request

    def end(self) -> int | None:
        """Kill it, and remove its temporary files. Gives its status."""
        self.process.kill()
        status = self._wait()
        remove_tree(self.folder)
        return status

    @abstractmethod
    def _wait(self) -> int | None: ...


class _Started(_Judge):
    """A judge in a new interpreter, with a fork server of its own."""

    process: "subprocess.Popen[bytes]"

    def __init__(self, launch: Launch | None, environment: dict[str, str]) -> None:
        super().__init__()
        with self._theirs as theirs:
            command = [sys.executable, "-P", "-m", pool_process.__name__]
            self.process = subprocess.Popen(
                [*command, str(theirs.fileno()), self.folder],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,  # never written: it ends when this closes
                stdout=subprocess.DEVNULL,
                env=environment,
                start_new_session=True,  # Ctrl-C is the caller's to handle
            )
        self.link.send(launch)

    def _wait(self) -> int | None:
        assert self.process.stdin is not None
        self.process.stdin.close()
        return self.process.wait()


class _Forked(_Judge):
    """A judge forked from this process, whose fork server it shares."""

    process: BaseProcess

    def __init__(self, server: Server | None, most_threads: int) -> None:
        super().__init__()
        with self._theirs as theirs:
            arguments = theirs, self.folder, server and server.shared(), most_threads
            self.process = multiprocessing.get_context("fork").Process(
                target=pool_process.serve_forked, args=arguments, daemon=True
            )
            self.process.start()

    def _wait(self) -> int | None:
        self.process.join()
        return self.process.exitcode


def truths_name(task: Task, settings: Settings) -> str:
    """The same for tasks that can share their truths."""
    problem = task.problem.digest if task.problem else ""
    return f"{task.key.name} {task.key.dtype} {problem} {settings.seed}"


class Pool:
    """One judge for each of `devices`; where that is None, the settings' device is used.

    Without a `launch`, they grade nothing. `secrets` are variables that stay out of every process.
    With `fork`, the judges are forked from this process where they can be, and share its `server`.
    """

    def __init__(
        self,
        devices: Sequence[str | None],
        launch: Launch | None,
        secrets: Sequence[str] = (),
        server: Server | None = None,
        fork: bool = False,
    ) -> None:
        if not devices:
            raise InputError("jobs must be 1 or more.")
        self.launch, self._devices, self._server, self._fork = launch, devices, server, fork
        kept = {name: value for name, value in os.environ.items() if name not in secrets}
        self._environment = JUDGE_ENVIRONMENT | kept
        self._lock, self._closed = threading.Lock(), False
        self._judges = [self._start() for _ in devices]
        self._idle = list(range(len(devices)))  # the longest idle first
        self._returned = threading.Condition()
        self._holds: dict[int, str] = {}  # the truths that each judge made last

    def grade(self, task: Task, settings: Settings, fail_fast: bool = False) -> TaskRecord:
        """Raises ProblemEnded if the problem's own code crashes, hangs or takes too much memory."""
        with self._idle_judge(truths_name(task, settings)) as number:
            placed = replace(
                settings, device=self._devices[number] or self._place(number, settings)
            )
            record: TaskRecord = self._ask(number, pool_process.GRADE, task, placed, fail_fast)
            may_be_poisoned = record.judge_failed and placed.device != "cpu"
            # Whatever a kernel's file patched or registered must not reach the next problem.
            ran_kernel = task.problem and task.kernel and task.kernel.source == task.problem
            if may_be_poisoned or ran_kernel:
                self._judges[number].spent = True
            return record

    def renew(self) -> None:
        """Have every later request answered by a process that has imported and kept nothing."""
        for judge in self._judges:
            judge.spent = True

    def call(self, function: str, *args: object) -> Any:
        """Have a judge call `module:name`, for whatever needs PyTorch."""
        with self._idle_judge() as number:
            return self._ask(number, function, *args)

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                for judge in self._judges:
                    judge.end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _place(self, number: int, settings: Settings) -> str:
        """Plain `cuda` is every GPU in sight, dealt out among the judges."""
        if settings.device != "cuda":
            return settings.device
        gpus: list[str] = self._ask(number, "kerneljudge.core.devices:devices_of", "cuda")
        return gpus[number % len(gpus)] if gpus else settings.device

    def _start(self) -> _Judge:
        """A fork saves importing PyTorch again, but neither CUDA nor JAX survives one."""
        cuda = sys.modules.get("torch.cuda")
        if self._fork and "jax" not in sys.modules and not (cuda and cuda.is_initialized()):
            return _Forked(self._server, max(1, usable_cores() // len(self._devices)))
        return _Started(self.launch, self._environment)

    @contextmanager
    def _idle_judge(self, truths: str | None = None) -> Iterator[int]:
        """The one that holds these truths, if it is idle."""
        with self._returned:
            self._returned.wait_for(lambda: self._idle)
            holders = (n for n in self._idle if self._holds.get(n) == truths)
            number = next(holders, self._idle[0])
            self._idle.remove(number)
            if truths:
                self._holds[number] = truths
        try:
            yield number
        finally:
            with self._returned:
                self._idle.append(number)
                self._returned.notify()

    def _ask(self, number: int, *request: object) -> Any:
        if self._judges[number].spent:
            self._replace(number)
        judge = self._judges[number]
        given = next((part for part in request if isinstance(part, Settings)), None)
        settings = given or Settings()
        try:
            memory = watch.MemoryWatch(judge.process.pid, settings)
            judge.link.send((given, *request))
            while not judge.link.poll(_LOOK_SECONDS):
                memory.look()
            reply = judge.link.recv()
        except (EOFError, OSError):
            notes = watch.read_notes(judge.folder)
            status = self._replace(number)
            raise watch.blame(notes, status, settings, memory.excess) from None
        except BaseException:  # interrupted: its reply must not answer the next request
            judge.end()
            judge.spent = True
            raise
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _replace(self, number: int) -> int | None:
        """Gives the old one's status."""
        with self._lock:
            if self._closed:
                raise JudgeError("this judge is closed.")
            old = self._judges[number]
            status = old.end()
            old.link.close()
            self._judges[number] = self._start()
            return status
