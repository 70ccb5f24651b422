"""Where a run's tasks are graded: on this machine, or on a cluster."""

from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from typing import Protocol

from kerneljudge.core.devices import devices_of
from kerneljudge.core.records import REFUSED, Task, TaskRecord
from kerneljudge.core.registry import find_format
from kerneljudge.core.settings import Settings
from kerneljudge.errors import JudgeError
from kerneljudge.judge.executors.pool import Pool
from kerneljudge.judge.grading import blank_record, judge_fault
from kerneljudge.process.linux import usable_cores
from kerneljudge.process.server import Server
from kerneljudge.process.watch import ProblemEnded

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
        yield from self._in_pool(together, settings, judges_devices(together, settings))
        yield from self._in_pool(alone, settings, ["cpu"])

    def _in_pool(self, tasks: list[Task], settings: Settings, devices: list[str]) -> Records:
        """Never in this process, which a reference that crashes would take with it."""
        if not tasks:
            return
        with (
            ThreadPoolExecutor(len(devices)) as threads,
            Pool(devices, self.server.launch, server=self.server, fork=True) as pool,
        ):
            futures = [threads.submit(recorded, pool, task, settings) for task in tasks]
            try:
                yield from (future.result() for future in as_completed(futures))
            finally:
                threads.shutdown(wait=False, cancel_futures=True)


def recorded(pool: Pool, task: Task, settings: Settings, fail_fast: bool = False) -> TaskRecord:
    """A record, though the judge's process ends."""
    try:
        return pool.grade(task, settings, fail_fast)
    except ProblemEnded as ended:
        return replace(blank_record(task, settings), reason=str(ended), labels=[REFUSED])
    except JudgeError as error:
        return judge_fault(blank_record(task, settings), str(error))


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
