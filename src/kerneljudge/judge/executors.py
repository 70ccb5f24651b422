"""Where a run's tasks are graded: on this machine, or on a cluster."""

import sys
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from typing import Protocol

from kerneljudge.core.devices import devices_of
from kerneljudge.core.records import Task, TaskRecord
from kerneljudge.core.registry import find_format
from kerneljudge.core.settings import Settings
from kerneljudge.errors import JudgeError
from kerneljudge.judge.grading import blank_record, grade, judge_fault
from kerneljudge.judge.pool import Pool
from kerneljudge.process.linux import usable_cores
from kerneljudge.process.server import Server

Records = Generator[TaskRecord, None, None]
_MAX_DEFAULT_JOBS = 8


class Executor(Protocol):
    def grade_all(self, tasks: Sequence[Task], settings: Settings) -> Records:
        """Each task's record, as it is finished. Closing the generator stops the rest."""


@dataclass(frozen=True)
class ThisMachine:
    server: Server

    def grade_all(self, tasks: Sequence[Task], settings: Settings) -> Records:
        together, alone = by_size(tasks, settings)
        devices = judges_devices(together, settings)
        if devices in ([], ["cpu"]):
            alone = together + alone
        else:
            yield from self._in_pool(together, settings, devices)
        for task in alone:
            yield grade(task, settings, self.server)

    def _in_pool(self, tasks: list[Task], settings: Settings, devices: list[str]) -> Records:
        def graded(task: Task) -> TaskRecord:
            try:
                return pool.grade(task, settings)
            except JudgeError as error:
                return judge_fault(blank_record(task, settings), str(error))

        launch = self.server.launch
        # A fork saves importing PyTorch again, but neither CUDA nor JAX survives one.
        shared = self.server if settings.device == "cpu" and "jax" not in sys.modules else None
        with (
            ThreadPoolExecutor(len(devices)) as threads,
            Pool(devices, launch.sandbox, launch.hidden, server=shared) as pool,
        ):
            futures = [threads.submit(graded, task) for task in tasks]
            try:
                yield from (future.result() for future in as_completed(futures))
            finally:
                threads.shutdown(wait=False, cancel_futures=True)


def by_size(tasks: Sequence[Task], settings: Settings) -> tuple[list[Task], list[Task]]:
    """Those that fit in memory side by side, and those that must have it to themselves."""
    if settings.jobs or settings.device != "cpu":
        return list(tasks), []
    jobs = len(judges_devices(tasks, settings))
    together: list[Task] = []
    alone: list[Task] = []
    for task in tasks:
        large = find_format(task.format).runs_alone(task, settings, jobs)
        (alone if large else together).append(task)
    return together, alone


def judges_devices(tasks: Sequence[Task], settings: Settings) -> list[str]:
    """The device of each judge. A GPU has one, whatever `--jobs` allows."""
    if settings.device != "cpu":
        return devices_of(settings.device)[: min(settings.jobs or len(tasks), len(tasks))]
    return ["cpu"] * min(settings.jobs or min(usable_cores(), _MAX_DEFAULT_JOBS), len(tasks))
