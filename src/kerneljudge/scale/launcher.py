"""Starting the process that ranks are forked from. Needs no PyTorch itself."""

import os
import socket
import subprocess
import sys
import tempfile
from typing import Self

from kerneljudge.errors import JudgeError
from kerneljudge.process.server import worker_environment

_TRANSPORTS = ("NCCL_", "GLOO_", "FI_", "UCX_")


def under_torchrun() -> bool:
    return all(name in os.environ for name in ("MASTER_ADDR", "LOCAL_RANK", "RANK", "WORLD_SIZE"))


class Launcher:
    def __init__(self) -> None:
        self._control, theirs = socket.socketpair()
        module = "kerneljudge.scale.keeper"
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=_environment(),
                cwd=tempfile.gettempdir(),
                start_new_session=True,  # Ctrl-C is the judge's to handle
            )

    def start_rank(self, link: socket.socket, leash: socket.socket) -> None:
        """Hands both sockets over, and closes them here."""
        with link, leash:
            try:
                socket.send_fds(self._control, [b"r"], [link.fileno(), leash.fileno()])
            except ConnectionError:
                raise JudgeError("the process that starts ranks has ended.") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._control.close()
        self._process.wait()


def _environment() -> dict[str, str]:
    transports = {name: v for name, v in os.environ.items() if name.startswith(_TRANSPORTS)}
    if not under_torchrun():  # one machine's ranks have no need of its network
        loopback = socket.if_indextoname(1)
        transports |= {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    return worker_environment() | transports
