"""Where tasks are graded: in this process, in several on this machine, or on a cluster."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

import torch

from kerneljudge.core.records import Task, TaskRecord
from kerneljudge.core.settings import Settings
from kerneljudge.judge import gpus
from kerneljudge.judge.grading import blank_record, grade, judge_fault
from kerneljudge.process.server import Server

_MAX_DEFAULT_JOBS = 8


def execute(
    tasks: Sequence[Task], settings: Settings, server: Server
) -> Generator[TaskRecord, None, None]:
    """Each task's record, as it is finished."""
    places = judges_places(tasks, settings)
    if places == ["cpu"] or not places:
        return (grade(task, settings, server) for task in tasks)
    return _Judges(tasks, settings, server, places).records()


def judges_places(tasks: Sequence[Task], settings: Settings) -> list[str]:
    """The device of each judge. A GPU has one, whatever `--jobs` allows."""
    if settings.device != "cpu":
        return gpus.devices_of(settings.device)[: min(settings.jobs or len(tasks), len(tasks))]
    # A problem is sized to fit the memory that is free, so two might not.
    large = any(task.problem for task in tasks) and not settings.shrink
    default = 1 if large else min(_cores(), _MAX_DEFAULT_JOBS)
    return ["cpu"] * min(settings.jobs or default, len(tasks))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass
class _Judge:
    process: BaseProcess
    settings: Settings
    tasks: deque[Task]  # sent, and not yet answered


class _Judges:
    """Not a process pool: one that loses a process loses every task in flight."""

    def __init__(
        self, tasks: Sequence[Task], settings: Settings, server: Server, places: list[str]
    ) -> None:
        self._waiting, self._server = deque(tasks), server.shared()
        self._free = [replace(settings, device=place) for place in places]
        self._threads = max(1, min(torch.get_num_threads(), _cores() // len(places)))
        # A fork saves importing PyTorch again, but CUDA does not survive one.
        self._method = "fork" if settings.device == "cpu" else "spawn"
        self._busy: dict[Connection, _Judge] = {}

    def records(self) -> Generator[TaskRecord, None, None]:
        try:
            while self._waiting or self._busy:
                while self._waiting and self._free:
                    self._start(self._free.pop(0))
                for ready in wait(list(self._busy)):
                    assert isinstance(ready, Connection)
                    yield self._collect(ready)
        finally:
            for judge in self._busy.values():
                _stop(judge.process)

    def _start(self, settings: Settings) -> None:
        context = multiprocessing.get_context(self._method)
        pipe, theirs = context.Pipe()
        process = context.Process(  # type: ignore[attr-defined]
            target=_serve, args=(theirs, settings, self._server, self._threads), daemon=True
        )
        process.start()
        theirs.close()
        self._busy[pipe] = _Judge(process, settings, deque())
        self._feed(pipe)

    def _feed(self, pipe: Connection) -> None:
        """A task in reserve keeps a judge busy while a record is stored, if it fits the pipe."""
        held = self._busy[pipe].tasks
        while self._waiting and (not held or (len(held) == 1 and self._can_reserve())):
            held.append(self._waiting.popleft())
            with suppress(ConnectionError):  # it has died, which the next read shows
                pipe.send(held[-1])

    def _can_reserve(self) -> bool:
        task = self._waiting[0]
        small = not (task.problem or task.trace or (task.kernel and task.kernel.source))
        return small and len(self._waiting) > len(self._busy) + len(self._free)

    def _collect(self, pipe: Connection) -> TaskRecord:
        judge = self._busy[pipe]
        task = judge.tasks.popleft()
        try:
            record: TaskRecord = pipe.recv()
        except (EOFError, ConnectionError):
            judge.process.join()
            why = f"its process ended with status {judge.process.exitcode}"
            record = judge_fault(blank_record(task, judge.settings), why)
        # After a fault of its own, a judge's CUDA context may be poisoned.
        if (self._waiting or judge.tasks) and not record.judge_failed:
            self._feed(pipe)
        else:
            _stop(self._busy.pop(pipe).process)
            self._waiting.extendleft(judge.tasks)
            self._free.append(judge.settings)
        return record


def _stop(process: BaseProcess) -> None:
    process.kill()
    process.join()


def _serve(pipe: Connection, settings: Settings, server: Server, threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)  # standard output may be a JSON document

    def work() -> None:
        try:
            torch.set_num_threads(threads)
            while True:
                pipe.send(grade(pipe.recv(), settings, server))
        finally:
            os._exit(1)

    # On a new thread, since the OpenMP pool of the one that forked did not come along.
    threading.Thread(target=work, daemon=True).start()
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
