"""The few Linux and glibc calls that Python does not wrap. Elsewhere they do nothing."""

import ctypes
import os
import signal
import struct
import sys
from collections.abc import Iterable
from pathlib import Path

_LIBC = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 36, 38
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_PERTURB = -1, -3, -6
# From linux/landlock.h.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _PATH_BENEATH = 444, 445, 446, 1
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0b1_1111_1111 << 4, 1 << 13, 1 << 14
_SCOPE_SIGNAL = 1 << 1


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def die_with_parent(by: int = signal.SIGKILL) -> None:
    _call("prctl", _PR_SET_PDEATHSIG, by, 0, 0, 0)


def adopt_orphans() -> None:
    _call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def poison_allocations(on: bool) -> None:
    """Have malloc hand out bytes of 0xFE, which are -1.7e38 as float32 and NaN as float16."""
    _call("mallopt", _M_PERTURB, int(on))


def steady_allocations() -> None:
    """Fix malloc's thresholds, which otherwise follow whatever a process happened to free."""
    _call("mallopt", _M_MMAP_THRESHOLD, 32 << 20)
    _call("mallopt", _M_TRIM_THRESHOLD, 1 << 30)


def landlock_version() -> int:
    return max(0, _call("syscall", _CREATE_RULESET, 0, 0, 1))


def write_only_in(folders: Iterable[Path]) -> None:
    """For this process and all that it starts, for good. It can signal only those, too."""
    if not (version := landlock_version()):
        return
    rights = _WRITE_FILE | _REMOVE_AND_MAKE
    if version >= 2:
        rights |= _REFER
    if version >= 3:
        rights |= _TRUNCATE
    handled = struct.pack("QQQ", rights, 0, _SCOPE_SIGNAL if version >= 6 else 0)
    rules = _checked(_CREATE_RULESET, handled, len(handled), 0)
    for folder in folders:
        descriptor = os.open(folder, os.O_RDONLY)
        _checked(_ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _checked(_RESTRICT_SELF, rules, 0)
    os.close(rules)


def _checked(*args: int | bytes) -> int:
    if (result := _call("syscall", *args)) < 0:
        raise OSError(ctypes.get_errno(), "Landlock refused a rule")
    return result


def _call(name: str, *args: int | bytes) -> int:
    function = getattr(_LIBC, name, None)
    words = (ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args)
    return -1 if function is None else int(function(*words))
