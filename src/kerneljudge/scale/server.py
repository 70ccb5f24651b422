"""Starting the server that ranks are forked from. Needs no PyTorch itself."""

import os
import socket
from collections.abc import Sequence
from pathlib import Path

from kerneljudge.errors import InputError
from kerneljudge.process.server import Server

_TRANSPORTS = ("NCCL_", "GLOO_", "FI_", "UCX_")


def under_torchrun() -> bool:
    return all(name in os.environ for name in ("MASTER_ADDR", "LOCAL_RANK", "RANK", "WORLD_SIZE"))


def start_rank_server(sandbox: bool = False, hidden: Sequence[Path] = ()) -> Server:
    transports = {name: v for name, v in os.environ.items() if name.startswith(_TRANSPORTS)}
    if not under_torchrun():  # one machine's ranks have no need of its network
        loopback = socket.if_indextoname(1)
        transports |= {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    elif sandbox:
        raise InputError("--sandbox has no network, which torchrun's ranks need.")
    return Server.start(sandbox, hidden, serves="kerneljudge.scale.rank", environment=transports)
