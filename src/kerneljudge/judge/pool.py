"""Judges that stay warm, each in a process of its own. Needs no PyTorch itself.

Judging sets PyTorch's precision, seeds and dispatch modes. In a process apart, it neither
disturbs a caller's training loop nor is disturbed by it, and any thread may ask. This is not a
`ProcessPoolExecutor`, because one that loses a process loses every task in flight.
"""

import multiprocessing
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from queue import LifoQueue
from typing import Any, Self

from kerneljudge.config import JUDGE_ENVIRONMENT
from kerneljudge.core.records import Task, TaskRecord
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError, JudgeError
from kerneljudge.judge import pool_process
from kerneljudge.process.linux import usable_cores
from kerneljudge.process.server import Launch, Server


class _Started:
    """A judge in a new interpreter, with a fork server of its own.

    Both ends of a link are our own code, and neither runs a kernel, so they exchange pickles.
    """

    def __init__(self, launch: Launch, environment: dict[str, str]) -> None:
        self.link, theirs = multiprocessing.Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", pool_process.__name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,  # never written: it ends when this closes
                stdout=subprocess.DEVNULL,
                env=environment,
                start_new_session=True,  # Ctrl-C is the caller's to handle
            )
        self.link.send(launch)

    def end(self) -> int | None:
        self.process.kill()
        self.process.communicate()
        return self.process.returncode


class _Forked:
    """A judge forked from this process, whose fork server it shares."""

    def __init__(self, server: Server, most_threads: int) -> None:
        self.link, theirs = multiprocessing.Pipe()
        with theirs:
            arguments = theirs, server.shared(), most_threads
            self.process = multiprocessing.get_context("fork").Process(
                target=pool_process.serve_forked, args=arguments, daemon=True
            )
            self.process.start()

    def end(self) -> int | None:
        self.process.kill()
        self.process.join()
        return self.process.exitcode


class Pool:
    """One judge for each of `devices`; where that is None, the settings' device is used.

    `hidden` paths stay out of the sandbox, and `secrets` (variables) out of every process.
    Given a `server`, the judges are forked from this process and share it.
    """

    def __init__(
        self,
        devices: Sequence[str | None],
        sandbox: bool,
        hidden: Sequence[Path] = (),
        secrets: Sequence[str] = (),
        server: Server | None = None,
    ) -> None:
        if not devices:
            raise InputError("jobs must be 1 or more.")
        self.sandbox, self._devices = sandbox, devices
        self._launch = Launch(sandbox, tuple(path.absolute() for path in hidden))
        kept = {name: value for name, value in os.environ.items() if name not in secrets}
        self._environment = JUDGE_ENVIRONMENT | kept
        self._lock, self._closed = threading.Lock(), False
        threads = max(1, usable_cores() // len(devices))
        self._judges: list[_Forked | _Started] = [
            _Forked(server, threads) if server else self._start() for _ in devices
        ]
        self._idle: LifoQueue[int] = LifoQueue()
        for number in range(len(devices)):
            self._idle.put(number)

    def grade(self, task: Task, settings: Settings, fail_fast: bool = False) -> TaskRecord:
        with self._idle_judge() as number:
            placed = replace(
                settings, device=self._devices[number] or self._place(number, settings)
            )
            record: TaskRecord = self._ask(number, pool_process.GRADE, task, placed, fail_fast)
            if record.judge_failed and placed.device != "cpu":  # its context may be poisoned
                self._replace(number)
            return record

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

    def _start(self) -> _Started:
        return _Started(self._launch, self._environment)

    @contextmanager
    def _idle_judge(self) -> Iterator[int]:
        number = self._idle.get()
        try:
            yield number
        finally:
            self._idle.put(number)

    def _ask(self, number: int, *request: object) -> Any:
        link = self._judges[number].link
        try:
            link.send(request)
            reply = link.recv()
        except (EOFError, OSError):
            raise JudgeError(self._replace(number)) from None
        except BaseException:  # interrupted: its reply must not answer the next request
            self._replace(number)
            raise
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _replace(self, number: int) -> str:
        """Never by a fork, which is not safe once threads are asking."""
        with self._lock:
            if self._closed:
                return "this judge is closed."
            old = self._judges[number]
            status = old.end()
            old.link.close()
            self._judges[number] = self._start()
            return f"the judge's process ended with status {status}."
