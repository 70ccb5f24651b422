"""Starting the server that ranks are forked from. Needs no PyTorch itself."""

import os
import socket
from dataclasses import replace

from kerneljudge.errors import InputError
from kerneljudge.process.server import Launch, Server

_TRANSPORTS = ("NCCL_", "GLOO_", "FI_", "UCX_")


def under_torchrun() -> bool:
    return all(name in os.environ for name in ("MASTER_ADDR", "LOCAL_RANK", "RANK", "WORLD_SIZE"))


def start_rank_server(launch: Launch) -> Server:
    transports = {name: v for name, v in os.environ.items() if name.startswith(_TRANSPORTS)}
    if not under_torchrun():  # one machine's ranks have no need of its network
        loopback = socket.if_indextoname(1)
        transports |= {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    elif launch.sandbox:
        raise InputError(
            "torchrun's ranks need the network, which a confined kernel does not have. "
            "To run the kernel with all your rights, pass --no-sandbox."
        )
    # Ranks talk over loopback, and only bubblewrap gives them one of their own.
    ranks = replace(launch, serves="kerneljudge.scale.rank", landlock_will_do=False)
    return Server.launched(replace(ranks, environment=transports))
