"""Confining a process from within, for good and with all that it starts. Needs no privilege."""

import ctypes
import errno
import os
import platform
import socket
import struct
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kerneljudge.process.linux import CREATE_RULESET, call, landlock_version

# From linux/landlock.h.
_ADD_RULE, _RESTRICT_SELF, _PATH_BENEATH = 445, 446, 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
_REMOVE_AND_MAKE, _REFER, _TRUNCATE = 0b1_1111_1111 << 4, 1 << 13, 1 << 14
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_SCOPE_SIGNAL = 1 << 1
# From linux/prctl.h, capability.h, seccomp.h and bpf_common.h.
_SET_SECCOMP, _SET_NO_NEW_PRIVS, _CAPABILITY_VERSION, _MODE_FILTER = 22, 38, 0x20080522, 2
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16  # offsets in seccomp_data
_ALLOW, _DENY = 0x7FFF0000, 0x00050000 | errno.EACCES
_PIDFD_SEND_SIGNAL, _IO_URING_SETUP, _X32_CALLS = 424, 425, 0x40000000


@dataclass(frozen=True)
class _Calls:
    """An architecture's numbers."""

    architecture: int
    socket: int
    connect: int
    truncate: int
    kill: int


_CALLS = {
    "x86_64": _Calls(0xC000003E, 41, 42, 76, 62),
    "aarch64": _Calls(0xC00000B7, 198, 203, 45, 129),
}


@dataclass(frozen=True)
class Access:
    """All that a worker may reach, beside its own folders, where Landlock is its only sandbox."""

    readable: list[str]
    listable: list[str]
    devices: list[str]


def can_confine() -> bool:
    return landlock_version() > 0 and platform.machine() in _CALLS


def keep_apart(folders: Iterable[Path], readable: Iterable[Path]) -> None:
    """It may use `folders` freely, read what is `readable`, and signal only its descendants."""
    if landlock_version():
        every = _READ_FILE | _writing()
        _restrict(every, [*((f, every) for f in folders), *((f, _READ_FILE) for f in readable)])


def confine(access: Access, folders: Iterable[Path]) -> None:
    """Let this process use `folders`, read what `access` lists, and reach no network."""
    every = _READ | _writing()
    # CUDA names its threads through /proc. Landlock itself guards other processes' secrets there.
    rules = [(path, every) for path in (*folders, Path("/proc/self"))]
    rules += [(Path(name), _READ) for name in (*access.readable, "/proc")]
    rules += [(Path(name), _READ_DIR) for name in access.listable]
    rules += [(Path(name), _FOR_FILES | _READ_DIR) for name in access.devices]
    _restrict(every, rules)
    _checked("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))  # root keeps none
    _filter_calls()


def _writing() -> int:
    return _WRITE_FILE | _REMOVE_AND_MAKE | _REFER | (_TRUNCATE if landlock_version() >= 3 else 0)


def _restrict(handled: int, rules: Iterable[tuple[Path, int]]) -> None:
    scope = _SCOPE_SIGNAL if landlock_version() >= 6 else 0
    attributes = struct.pack("QQQ", handled, 0, scope)
    ruleset = _checked("syscall", CREATE_RULESET, attributes, len(attributes), 0)
    for path, rights in rules:
        with suppress(FileNotFoundError, PermissionError):  # it could not be read anyway
            descriptor = os.open(path, os.O_PATH)
            allowed = rights & handled & (~0 if path.is_dir() else _FOR_FILES)
            rule = struct.pack("=Qi", allowed, descriptor)
            _checked("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
            os.close(descriptor)
    _checked("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _checked("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _filter_calls() -> None:
    """Deny by seccomp what some version of Landlock lets through: sockets, `truncate`, `kill`.

    A Unix socket may be made, as CUDA's driver does, but not connected.
    """
    calls = _CALLS[platform.machine()]
    deny, allow = (_RETURN, 0, 0, _DENY), (_RETURN, 0, 0, _ALLOW)
    # Each step is its code, the steps to skip if true and if false, and its operand.
    steps = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, calls.architecture), deny]
    steps += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32_CALLS), deny]
    for number in (calls.connect, calls.truncate, _PIDFD_SEND_SIGNAL, _IO_URING_SETUP):
        steps += [(_IF_EQUAL, 0, 1, number), deny]
    only_with = {calls.socket: int(socket.AF_UNIX)}
    if landlock_version() < 6:
        only_with[calls.kill] = os.getpid()
    for number, argument in only_with.items():
        steps += [(_IF_EQUAL, 0, 4, number), (_LOAD, 0, 0, _FIRST_ARGUMENT)]
        steps += [(_IF_EQUAL, 0, 1, argument), allow, deny]
    steps.append(allow)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    _checked("prctl", _SET_SECCOMP, _MODE_FILTER, program, 0, 0)


def _checked(name: str, *args: int | bytes) -> int:
    if (result := call(name, *args)) < 0:
        raise OSError(ctypes.get_errno(), "the worker could not be confined")
    return result
