"""The warm server: imports PyTorch once, forks a worker for each task, and clears up after it.

Each worker has a control socket to its judge. When that closes, for whatever reason, the worker
and all that it started are killed. When the worker ends, its status goes back along it.
"""

import os
import select
import selectors
import signal
import socket
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn

import msgspec

from kerneljudge.process.builds import prune, remove_tree
from kerneljudge.process.imports import import_frozen
from kerneljudge.process.jail import SCRATCH_PREFIX, Jail, end_children
from kerneljudge.process.landlock import Access
from kerneljudge.process.linux import adopt_orphans, die_with_parent
from kerneljudge.process.server import DUMP_STACK, PAUSE, RESUME

Serve = Callable[[socket.socket, Jail], None]
_SIGNALS = {DUMP_STACK: signal.SIGUSR1, PAUSE: signal.SIGSTOP, RESUME: signal.SIGCONT}


@dataclass(frozen=True)
class _Child:
    pid: int
    control: socket.socket
    scratch: Path


class _Server:
    def __init__(self, control: socket.socket, serve: Serve, jail: Callable[[Path], Jail]) -> None:
        self._control, self._serve, self._jail = control, serve, jail
        self._children: dict[int, _Child] = {}
        self._signals, self._alarm = socket.socketpair()
        self._selector = selectors.PollSelector()

    def run(self) -> None:
        self._alarm.setblocking(False)
        signal.set_wakeup_fd(self._alarm.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: self._control.shutdown(socket.SHUT_RD))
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
                    # Not reaped yet, so that its number still names its group.
                    if os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                        self._end(child)
            elif key.data.pid in self._children:
                self._obey(key.data)
        return True

    def _obey(self, child: _Child) -> None:
        with suppress(OSError):
            if wanted := _SIGNALS.get(child.control.recv(1)):
                os.killpg(child.pid, wanted)
                return
        self._end(child)

    def _fork(self, link: int, output: int, control: int) -> None:
        scratch = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX))
        pid = os.fork()
        if pid == 0:
            self._become_worker(link, output, self._jail(scratch))
        os.close(link)
        os.close(output)
        self._children[pid] = child = _Child(pid, socket.socket(fileno=control), scratch)
        self._selector.register(child.control, selectors.EVENT_READ, child)
        with suppress(OSError):
            child.control.send(b"+")

    def _end(self, child: _Child) -> None:
        for kill in (os.killpg, os.kill):  # it may not lead a group yet
            with suppress(ProcessLookupError, PermissionError):
                kill(child.pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child.pid, 0)[1])
        del self._children[child.pid]
        end_children(but=self._children)
        remove_tree(child.scratch)
        self._selector.unregister(child.control)
        with child.control, suppress(OSError):
            child.control.send(str(status).encode())

    def _become_worker(self, link: int, output: int, jail: Jail) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.signal(signal.SIGUSR1, signal.SIG_IGN)
            os.setsid()
            die_with_parent(signal.SIGTERM)
            adopt_orphans()
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.set_inheritable(link, False)
            os.closerange(3, link)
            os.closerange(link + 1, 1024)
            self._serve(socket.socket(fileno=link), jail)
        except EOFError:  # the judge has done with it
            pass
        except BaseException:  # noqa: BLE001 - a worker must never return into the server's loop
            traceback.print_exc()
        os._exit(1)


def _warm_up(control: socket.socket, module: str) -> Serve:
    """Import PyTorch, which takes seconds; if the judge is killed meanwhile, go with it."""
    done, finish = os.pipe()

    def watch() -> None:
        poll = select.poll()
        poll.register(control, select.POLLHUP)
        poll.register(done, select.POLLIN)
        if control.fileno() in dict(poll.poll()):
            os._exit(0)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    serve: Serve = import_frozen(module).serve
    os.close(finish)
    watcher.join()
    return serve


def _main(module: str, descriptor: str, builds: str, sandbox: str, access: str) -> NoReturn:
    control = socket.socket(fileno=int(descriptor))
    adopt_orphans()
    serve = _warm_up(control, module)
    if builds:
        prune(Path(builds))
    jail = partial(
        Jail,
        builds=Path(builds) if builds else None,
        sandbox=bool(sandbox),
        access=msgspec.json.decode(access, type=Access | None),
    )
    _Server(control, serve, jail).run()
    os._exit(0)  # tearing PyTorch down takes half a second


if __name__ == "__main__":
    _main(*sys.argv[1:])
