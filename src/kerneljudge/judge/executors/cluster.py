"""Grading tasks on the workers of a dask.distributed cluster.

A task holds its kernel's source, and one Dask worker judges all of it, both sides of its timing
included. The kernel itself runs in a worker of ours, which that Dask worker starts.
"""

import atexit
import sys
import threading
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kerneljudge import __version__
from kerneljudge.core.records import Task, TaskRecord
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError, JudgeError, missing_extra
from kerneljudge.judge.executors.choice import recorded
from kerneljudge.judge.executors.pool import Pool, truths_name
from kerneljudge.judge.grading import blank_record, judge_fault
from kerneljudge.process.server import Launch, is_trusted

if TYPE_CHECKING:
    from distributed import Client, Future

_CONNECT_SECONDS = 10
_STARTING = threading.Lock()
_pools: dict[str, Pool] = {}


@contextmanager
def connected(address: str, hidden: Sequence[Path] = ()) -> Iterator["Cluster"]:
    try:
        from distributed import Client
    except ImportError:
        raise missing_extra("--cluster", "cluster") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--cluster {address}: no scheduler answers there ({error}).") from None
    with client:
        yield Cluster(client, tuple(path.absolute() for path in hidden))


@dataclass(frozen=True)
class Cluster:
    """An `Executor`. Dask runs a task again if its worker is lost."""

    client: "Client"
    hidden: tuple[Path, ...]

    def grade_all(
        self, tasks: Sequence[Task], settings: Settings
    ) -> Generator[TaskRecord, None, None]:
        from distributed import as_completed

        if tasks and not self.client.nthreads():
            print(f"Waiting for a worker to join {settings.cluster}.", file=sys.stderr)
        futures = {self._submit(task, settings, fail_fast=False): task for task in tasks}
        for future in as_completed(list(futures), loop=self.client.loop, raise_errors=False):
            yield _record(future, futures.pop(future), settings)

    def grade(self, task: Task, settings: Settings, fail_fast: bool) -> TaskRecord:
        """On the worker that holds its truths, unless Dask finds another idle."""
        workers = sorted(self.client.nthreads())
        place = zlib.crc32(truths_name(task, settings).encode()) % max(1, len(workers))
        wish = {"workers": [workers[place]], "allow_other_workers": True} if workers else {}
        return _record(self._submit(task, settings, fail_fast, **wish), task, settings)

    def _submit(
        self, task: Task, settings: Settings, fail_fast: bool, **wish: Any
    ) -> "Future[Any]":
        arguments = _Whole(task), settings, fail_fast, self.hidden, _release()
        future: Future[Any] = self.client.submit(_grade_here, *arguments, pure=False, **wish)
        return future


def _record(future: "Future[Any]", task: Task, settings: Settings) -> TaskRecord:
    from distributed import CancelledError, KilledWorker

    try:
        record: TaskRecord = future.result()
        return record
    except CancelledError:
        raise JudgeError("the scheduler was lost. --resume completes a run.") from None
    except KilledWorker:
        return judge_fault(blank_record(task, settings), "every Dask worker that took it died")
    except ImportError as error:
        raise InputError(f"A Dask worker lacks a package that it needs: {error}.") from None


class _Whole:
    """Dask looks inside dataclasses for futures, and rebuilds them without their tuples' types."""

    def __init__(self, task: Task) -> None:
        self.task = task


def _grade_here(
    whole: _Whole, settings: Settings, fail_fast: bool, hidden: tuple[Path, ...], release: str
) -> TaskRecord:
    if release != _release():
        raise InputError(f"A Dask worker has {_release()}, and this machine has {release}.")
    launch = Launch.of(settings, filter(Path.exists, hidden), is_trusted(whole.task))
    key = repr((launch, settings.device == "cpu"))  # a CPU's judge hides the GPUs for good
    with _STARTING:  # a Dask worker's threads take turns with its judge
        if key not in _pools:
            _pools[key] = Pool([None], launch)
            atexit.register(_pools[key].close)
    pool = _pools[key]
    pool.call("kerneljudge.core.devices:check_device", settings.device)
    return recorded(pool, whole.task, settings, fail_fast)


def _release() -> str:
    """Cases and rules follow these. A CPU build may drive a cluster of CUDA builds."""
    return f"kerneljudge {__version__} with PyTorch {metadata.version('torch').partition('+')[0]}"
