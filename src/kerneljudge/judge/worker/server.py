"""The warm server: imports PyTorch once, forks a worker for each task, and clears up after it.

A worker's leash is a socket to its judge. When that closes, for whatever reason, the worker and
all that it started are killed. When the worker ends, its status goes back along the leash.
"""

import ctypes
import gc
import os
import selectors
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import psutil

from kerneljudge.judge.worker.session import serve

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


@dataclass(frozen=True)
class _Child:
    pid: int
    leash: socket.socket
    scratch: Path


class _Server:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._children: dict[int, _Child] = {}
        self._signals, self._alarm = socket.socketpair()
        self._selector = selectors.PollSelector()

    def run(self) -> None:
        self._alarm.setblocking(False)
        signal.set_wakeup_fd(self._alarm.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._selector.register(self._control, selectors.EVENT_READ)
        self._selector.register(self._signals, selectors.EVENT_READ)
        try:
            while self._step():
                pass
        finally:
            for child in list(self._children.values()):
                self._end(child)

    def _step(self) -> bool:
        for key, _ in self._selector.select():
            if key.fileobj is self._control:
                _, descriptors, _, _ = socket.recv_fds(self._control, 1, 3)
                if not descriptors:
                    return False
                self._fork(*descriptors)
            elif key.fileobj is self._signals:
                self._signals.recv(4096)
                for child in list(self._children.values()):
                    if os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                        self._end(child)
            elif key.data.pid in self._children:
                self._end(key.data)
        return True

    def _fork(self, link: int, output: int, leash: int) -> None:
        scratch = Path(tempfile.mkdtemp(prefix="kerneljudge-"))
        pid = os.fork()
        if pid == 0:
            _become_worker(link, output, scratch)
        os.close(link)
        os.close(output)
        self._children[pid] = child = _Child(pid, socket.socket(fileno=leash), scratch)
        self._selector.register(child.leash, selectors.EVENT_READ, child)
        with suppress(OSError):
            child.leash.send(b"+")

    def _end(self, child: _Child) -> None:
        for kill in (os.killpg, os.kill):  # it may not lead a group yet
            with suppress(ProcessLookupError, PermissionError):
                kill(child.pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child.pid, 0)[1])
        del self._children[child.pid]
        self._end_orphans()
        self._selector.unregister(child.leash)
        with child.leash, suppress(OSError):
            child.leash.send(str(status).encode())
        shutil.rmtree(child.scratch, ignore_errors=True)

    def _end_orphans(self) -> None:
        """Whatever left a worker's group has become our child, and its children will in turn."""
        while orphans := [p for p in psutil.Process().children() if p.pid not in self._children]:
            for orphan in orphans:
                orphan.kill()
                os.waitpid(orphan.pid, 0)


def _become_worker(link: int, output: int, scratch: Path) -> NoReturn:
    try:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.setsid()
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.set_inheritable(link, False)
        os.closerange(3, link)
        os.closerange(link + 1, 1024)
        os.chdir(scratch)
        os.environ["TMPDIR"] = tempfile.tempdir = str(scratch)
        serve(socket.socket(fileno=link), scratch)
    except BaseException:  # noqa: BLE001 - a worker must never return into the server's loop
        traceback.print_exc()
    os._exit(1)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


if __name__ == "__main__":
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    gc.freeze()  # a collection in a worker would otherwise copy every page
    _Server(socket.socket(fileno=int(sys.argv[1]))).run()
    os._exit(0)  # tearing PyTorch down takes half a second
