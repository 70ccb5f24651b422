"""Judges that stay warm, each in a process of its own. Needs no PyTorch itself.

Judging sets PyTorch's precision, seeds and dispatch modes. In a process apart, it neither
disturbs a caller's training loop nor is disturbed by it, and any thread may ask.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from queue import LifoQueue
from typing import Any, Self

from kerneljudge.config import JUDGE_ENVIRONMENT
from kerneljudge.core.records import Provenance, Task, TaskRecord
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError, JudgeError
from kerneljudge.service.assignment import Assignment


class _Process:
    """Both ends are our own code, and neither runs a kernel, so they may exchange pickles."""

    def __init__(self, start: tuple[bool, list[Path]], environment: dict[str, str]) -> None:
        self.link, theirs = Pipe()
        with theirs:
            module, descriptor = "kerneljudge.service.process", theirs.fileno()
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(descriptor)],
                pass_fds=[descriptor],
                stdin=subprocess.PIPE,  # never written: it ends when this closes
                stdout=subprocess.DEVNULL,
                env=environment,
                start_new_session=True,  # Ctrl-C is the caller's to handle
            )
        self.link.send(start)

    def end(self) -> None:
        self.process.kill()
        self.process.communicate()


class Pool:
    """`hidden` paths stay out of the sandbox, and `secrets` (variables) out of every process."""

    def __init__(
        self, jobs: int, sandbox: bool, hidden: Sequence[Path] = (), secrets: Sequence[str] = ()
    ) -> None:
        if jobs < 1:
            raise InputError("jobs must be 1 or more.")
        self.sandbox = sandbox
        self._start = sandbox, [path.absolute() for path in hidden]
        kept = {k: v for k, v in os.environ.items() if k not in secrets}
        self._environment = JUDGE_ENVIRONMENT | kept
        self._lock, self._closed = threading.Lock(), False
        self._processes = [_Process(self._start, self._environment) for _ in range(jobs)]
        self._idle: LifoQueue[int] = LifoQueue()
        for number in range(jobs):
            self._idle.put(number)

    def assign(self, settings: Settings) -> list[Assignment]:
        """What the settings' scope asks for. Refuses a kernel that could not be judged."""
        return self._ask("assign", settings)  # type: ignore[no-any-return]

    def grade(self, task: Task, settings: Settings) -> TaskRecord:
        return self._ask("grade", task, settings)  # type: ignore[no-any-return]

    def provenance(self, settings: Settings) -> Provenance:
        return self._ask("provenance", settings)  # type: ignore[no-any-return]

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                for process in self._processes:
                    process.end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _ask(self, *request: object) -> Any:
        number = self._idle.get()
        link = self._processes[number].link
        try:
            link.send(request)
            reply = link.recv()
        except (EOFError, OSError):
            raise JudgeError(self._replace(number)) from None
        except BaseException:  # interrupted: its reply must not answer the next request
            self._replace(number)
            raise
        finally:
            self._idle.put(number)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _replace(self, number: int) -> str:
        with self._lock:
            if self._closed:
                return "this judge is closed."
            old = self._processes[number]
            old.end()
            with suppress(OSError):
                old.link.close()
            self._processes[number] = _Process(self._start, self._environment)
            return f"the judge's process ended with status {old.process.returncode}."
