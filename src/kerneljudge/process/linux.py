"""The few Linux and glibc calls that Python does not wrap. Elsewhere they do nothing."""

import ctypes
import os
import signal
import sys

_LIBC = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_PERTURB = -1, -3, -6
CREATE_RULESET = 444  # the system call of Landlock


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def die_with_parent(by: int = signal.SIGKILL) -> None:
    call("prctl", _PR_SET_PDEATHSIG, by, 0, 0, 0)


def adopt_orphans() -> None:
    call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def poison_allocations(on: bool) -> None:
    """Have malloc hand out bytes of 0xFE, which are -1.7e38 as float32 and NaN as float16."""
    call("mallopt", _M_PERTURB, int(on))


def steady_allocations() -> None:
    """Fix malloc's thresholds, which otherwise follow whatever a process happened to free."""
    call("mallopt", _M_MMAP_THRESHOLD, 32 << 20)
    call("mallopt", _M_TRIM_THRESHOLD, 1 << 30)


def landlock_version() -> int:
    """Landlock's version, or 0. The first counts as 0: it refuses compilers' renames."""
    version = call("syscall", CREATE_RULESET, 0, 0, 1)
    return version if version >= 2 else 0


def call(name: str, *args: int | bytes) -> int:
    """Call a function of the C library. -1 if it fails, or is not there."""
    function = getattr(_LIBC, name, None)
    words = (ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args)
    return -1 if function is None else int(function(*words))
