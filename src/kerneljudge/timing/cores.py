"""Starting both sides of a pair on the same core.

The cores of a shared machine differ in speed from moment to moment, and Linux keeps each process
on its own. It also often wakes a pool's thread on the core of the thread that waits for it.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def placed_on(core: int | None) -> Iterator[None]:
    """Move this thread to `core`, and meanwhile keep the process's other threads off it."""
    if core is None:
        yield
        return
    own = threading.get_native_id()
    with ExitStack() as restoring:
        for task in Path("/proc/self/task").iterdir():
            thread = int(task.name)
            with suppress(OSError):  # it has ended, or may run nowhere else
                allowed = os.sched_getaffinity(thread)
                if thread == own:
                    os.sched_setaffinity(thread, allowed & {core})
                    _allow(thread, allowed)  # at once, or the threads that it starts are pinned
                else:
                    os.sched_setaffinity(thread, allowed - {core})
                    restoring.callback(_allow, thread, allowed)
        yield


def _allow(thread: int, cores: set[int]) -> None:
    with suppress(ProcessLookupError):
        os.sched_setaffinity(thread, cores)
