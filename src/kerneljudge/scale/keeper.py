"""The launcher: imports PyTorch once, and forks a keeper for each rank, which forks the rank.

A keeper holds a leash, a socket to the judge. When the leash closes or the rank ends, it kills
all that the rank started, and sends back the rank's status and the end of its output.
"""

import gc
import os
import select
import signal
import socket
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from kerneljudge.formats.distributed.rank import serve
from kerneljudge.process.linux import adopt_orphans, die_with_parent

_OUTPUT_KEPT = 4000
_POLL_SECONDS = 0.2


def _forked(work: Callable[[], object]) -> int:
    if pid := os.fork():
        return pid
    try:
        work()
    except EOFError:  # the judge has gone
        pass
    except BaseException:  # noqa: BLE001 - a child must never return into its parent's loop
        traceback.print_exc()
    os._exit(1)


def _end_descendants() -> None:
    """Whatever loses its parent becomes our child, so this reaches them all in turn."""
    while children := psutil.Process().children():
        for child in children:
            with suppress(psutil.NoSuchProcess, ChildProcessError):
                child.kill()
                os.waitpid(child.pid, 0)


def _keep(link: socket.socket, leash: socket.socket, scratch: Path) -> None:
    adopt_orphans()
    prints, far_prints = os.pipe()

    def become_rank() -> None:
        os.setsid()
        die_with_parent()
        leash.close()
        os.close(prints)
        os.dup2(far_prints, 1)
        os.dup2(far_prints, 2)
        os.chdir(scratch)
        os.environ["TMPDIR"] = os.environ["HOME"] = tempfile.tempdir = str(scratch)
        serve(link, scratch)

    rank = _forked(become_rank)
    link.close()
    output = _watch(rank, leash, prints)
    os.kill(rank, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(rank, 0)[1])
    _end_descendants()
    os.close(far_prints)
    output += os.read(prints, 1 << 16)
    words = output.decode(errors="replace").partition("\nExtension modules:")[0]
    with suppress(OSError):
        leash.sendall(msgspec.json.encode([status, words[-_OUTPUT_KEPT:].strip()]))


def _watch(rank: int, leash: socket.socket, prints: int) -> bytes:
    """What the rank printed, until it ended or the leash closed. A byte asks for its stack."""
    output = b""
    while not os.waitid(os.P_PID, rank, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        ready, _, _ = select.select([leash.fileno(), prints], [], [], _POLL_SECONDS)
        if prints in ready:
            output = (output + os.read(prints, 1 << 16))[-4 * _OUTPUT_KEPT :]
        if leash.fileno() in ready:
            with suppress(ConnectionError):
                if leash.recv(1):
                    os.kill(rank, signal.SIGUSR1)
                    time.sleep(_POLL_SECONDS)
            break
    return output


def _launch(control: socket.socket, root: Path) -> None:
    while descriptors := socket.recv_fds(control, 1, 2)[1]:

        def keep(descriptors: list[int] = descriptors) -> None:
            control.close()
            link, leash = (socket.socket(fileno=descriptor) for descriptor in descriptors)
            link.set_inheritable(False)
            _keep(link, leash, Path(tempfile.mkdtemp(dir=root)))

        _forked(keep)
        for descriptor in descriptors:
            os.close(descriptor)


if __name__ == "__main__":
    adopt_orphans()
    gc.freeze()  # a collection in a rank would otherwise copy every page
    with tempfile.TemporaryDirectory(prefix="kerneljudge-", ignore_cleanup_errors=True) as folder:
        try:
            _launch(socket.socket(fileno=int(sys.argv[1])), Path(folder))
        finally:
            _end_descendants()
    os._exit(0)  # tearing PyTorch down takes half a second
