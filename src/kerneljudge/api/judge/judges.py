"""The pool of judges behind `Judge` and `solve`."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import TypeVar

from kerneljudge.api.judge.assignment import Assigned, Assignment
from kerneljudge.core.records import REFUSED, Provenance, Task, TaskRecord
from kerneljudge.core.settings import Settings
from kerneljudge.errors import JudgeError
from kerneljudge.judge.executors.pool import Pool
from kerneljudge.process.reads import Stamps, has_changed
from kerneljudge.process.server import Launch

_Result = TypeVar("_Result")
_SCOPES_KEPT, _MOST_AWAITED = 4096, 256


class Judges(Pool):
    def __init__(
        self, devices: Sequence[str | None], launch: Launch | None, secrets: Sequence[str] = ()
    ) -> None:
        super().__init__(devices, launch, secrets)
        self._assigned: dict[Settings, Assigned] = {}
        self._held: Stamps = {}  # of the user's modules and data that some judge has loaded
        self._books = threading.Lock()
        # Not asyncio's own threads, which Ctrl-C would wait for. Closing the pool ends these.
        self._waiters = ThreadPoolExecutor(_MOST_AWAITED)

    def width(self) -> int:
        """How many tasks can be graded at once."""
        return len(self._devices)

    async def awaited(self, call: Callable[[], _Result]) -> _Result:
        return await asyncio.wrap_future(self._waiters.submit(call))

    def verdict_on(self, task: Task, settings: Settings, fail_fast: bool = False) -> TaskRecord:
        """Grade a task. Raises JudgeError where the record would say nothing of its kernel."""
        record = self.grade(task, settings, fail_fast)
        if record.judge_failed or REFUSED in record.labels:
            raise JudgeError(f"{record.reason}\n{record.traceback or ''}".strip())
        return record

    def assign(self, settings: Settings) -> list[Assignment]:
        """What the settings' scope asks for. Refuses a kernel that could not be judged.

        The answer is kept for as long as all that was read to give it stays the same.
        """
        with self._books:
            if has_changed(self._held):
                self.renew()
                self._assigned, self._held = {}, {}
            found = self._assigned.get(settings)
        if found is None or found.refusal or has_changed(found.read):
            found = self.call("kerneljudge.api.judge.requests:assign", settings)
        with self._books:
            self._held = found.held | self._held
            self._assigned[settings] = found
            if len(self._assigned) > _SCOPES_KEPT:
                del self._assigned[next(iter(self._assigned))]
        if found.refusal:
            raise found.refusal
        return found.assignments

    def provenance(self, settings: Settings) -> Provenance:
        found: Provenance = self.call("kerneljudge.api.judge.requests:provenance", settings)
        return found


class _OnCluster(Judges):
    """Plans here, and grades on the workers of a Dask cluster."""

    def __init__(self, address: str) -> None:
        from kerneljudge.judge.executors.cluster import connected  # which imports PyTorch

        self._closing = ExitStack()
        self._cluster = self._closing.enter_context(connected(address))
        super().__init__([None], None)

    def width(self) -> int:
        return max(1, len(self._cluster.client.nthreads()))

    def grade(self, task: Task, settings: Settings, fail_fast: bool = False) -> TaskRecord:
        return self._cluster.grade(task, settings, fail_fast)

    def close(self) -> None:
        super().close()
        self._closing.close()


def judges_for(settings: Settings) -> Judges:
    if settings.cluster:
        return _OnCluster(settings.cluster)
    return Judges([None] * (settings.jobs or 1), Launch.of(settings))
