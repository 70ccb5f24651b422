"""Where tasks are graded: in this process, or in several on this machine."""

import multiprocessing
import os
import signal
import socket
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

import torch

from kerneljudge.judge.grading import blank_record, grade, judge_fault
from kerneljudge.judge.server import Server
from kerneljudge.judge.settings import Settings
from kerneljudge.store.records import Task, TaskRecord

# Starting more judges costs an import of PyTorch, which a few tasks would not repay.
_TASKS_A_JOB = 8
_MAX_DEFAULT_JOBS = 8


def execute(tasks: Sequence[Task], settings: Settings, server: Server) -> Iterator[TaskRecord]:
    """Each task's record, as it is finished."""
    default = min(_cores(), _MAX_DEFAULT_JOBS, len(tasks) // _TASKS_A_JOB)
    jobs = min(settings.jobs or default, len(tasks))
    if jobs > 1:
        return _in_parallel(deque(tasks), settings, server, jobs)
    return (grade(task, settings, server) for task in tasks)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass
class _Judge:
    process: BaseProcess
    task: Task


def _in_parallel(
    waiting: deque[Task], settings: Settings, server: Server, jobs: int
) -> Iterator[TaskRecord]:
    # Not a process pool: one that loses a process loses every task in flight.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    threads = max(1, min(torch.get_num_threads(), _cores() // jobs))
    busy: dict[Connection, _Judge] = {}
    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                pipe, theirs = context.Pipe()
                process = context.Process(
                    target=_serve, args=(theirs, settings, server.control, threads), daemon=True
                )
                process.start()
                theirs.close()
                busy[pipe] = _Judge(process, waiting.popleft())
                pipe.send(busy[pipe].task)
            for ready in wait(list(busy)):
                assert isinstance(ready, Connection)
                yield _collect(ready, busy, waiting, settings)
    finally:
        for judge in busy.values():
            judge.process.kill()


def _collect(
    pipe: Connection, busy: dict[Connection, _Judge], waiting: deque[Task], settings: Settings
) -> TaskRecord:
    judge = busy.pop(pipe)
    try:
        record: TaskRecord = pipe.recv()
    except (EOFError, ConnectionError):
        judge.process.join()
        why = f"its process ended with status {judge.process.exitcode}"
        return judge_fault(blank_record(judge.task, settings), why)
    if waiting:
        busy[pipe] = _Judge(judge.process, waiting.popleft())
        pipe.send(busy[pipe].task)
    else:
        judge.process.kill()
    return record


def _serve(pipe: Connection, settings: Settings, control: socket.socket, threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.dup2(2, 1)  # standard output may be a JSON document
    torch.set_num_threads(threads)
    server = Server(control)
    while True:
        pipe.send(grade(pipe.recv(), settings, server))


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
