"""Where ranks run: all on this machine, or one beside each process that torchrun started.

Under torchrun, process 0 is the judge. Each other process only starts a rank when told to, and
connects it to the judge.
"""

import hmac
import os
import platform
import secrets
import socket
import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass

import msgspec
import torch
import torch.distributed as dist

from kerneljudge.errors import JudgeError
from kerneljudge.process.linux import usable_cores
from kerneljudge.process.server import Ends, Server
from kerneljudge.scale.messages import Meeting
from kerneljudge.scale.server import under_torchrun
from kerneljudge.timing.locks import alone_on_machine

_HELLO = struct.Struct("!32sIB")  # the token, who connects, and what for
_ORDERS, _LINK, _CONTROL, _PRINTS = range(4)  # the first asks a relay for ranks; the rest are Ends
_CONNECT_SECONDS, _HELLO_SECONDS = 600, 5


@dataclass(frozen=True)
class Node:
    name: str
    cores: int
    gpus: int

    @classmethod
    def here(cls) -> "Node":
        return cls(platform.node(), usable_cores(), torch.cuda.device_count())


class Site:
    """This machine alone."""

    most: int | None = None  # ranks, where there is a fixed number of places

    def __init__(self, server: Server) -> None:
        self._server = server

    def nodes(self, ranks: int) -> list[Node]:
        """Each rank's machine."""
        return [Node.here()] * ranks

    def meeting(self) -> Meeting | None:
        """Where the ranks of one group find each other. None: rank 0 hosts that."""
        return None

    def start_rank(self, rank: int) -> Ends:
        return self._server.fork()


class _Torchrun(Site):
    def __init__(self, server: Server, stack: ExitStack) -> None:
        super().__init__(server)
        self._token = secrets.token_bytes(32)
        self._store, _, count = _torchrun_store()
        self.most = count
        self._host = os.environ["MASTER_ADDR"]
        family, *_, address = socket.getaddrinfo(self._host, 0, type=socket.SOCK_STREAM)[0]
        self._listener = stack.enter_context(socket.create_server(address, family=family))
        self._listener.settimeout(_CONNECT_SECONDS)
        judge = (self._listener.getsockname()[1], self._token, Node.here())
        self._store.set("judge", msgspec.json.encode(judge).decode())
        self._orders = {}
        for _ in range(count - 1):
            rank, _, orders = self._accept()
            self._orders[rank] = stack.enter_context(orders)
        self._store.delete_key("judge")  # ranks meet in this store, and must not find the token
        others = (self._store.get(f"node/{rank}") for rank in range(1, count))
        self._nodes = [Node.here(), *(msgspec.json.decode(node, type=Node) for node in others)]

    def nodes(self, ranks: int) -> list[Node]:
        return self._nodes[:ranks]

    def meeting(self) -> Meeting:
        return self._host, int(os.environ["MASTER_PORT"]), secrets.token_hex(8)

    def start_rank(self, rank: int) -> Ends:
        if rank == 0:
            return super().start_rank(rank)
        try:
            self._orders[rank].sendall(b"r")
        except OSError:
            raise JudgeError(f"torchrun's process {rank} has ended.") from None
        ends = {purpose: end for _, purpose, end in (self._accept() for _ in Ends._fields)}
        return Ends(ends[_LINK], ends[_CONTROL], ends[_PRINTS].detach())

    def _accept(self) -> tuple[int, int, socket.socket]:
        while True:
            try:
                connection, _ = self._listener.accept()
            except TimeoutError:
                raise JudgeError("a process of torchrun did not connect.") from None
            if hello := self._hello(connection):
                return *hello, connection
            connection.close()

    def _hello(self, connection: socket.socket) -> tuple[int, int] | None:
        connection.settimeout(_HELLO_SECONDS)
        try:
            token, rank, purpose = _HELLO.unpack(connection.recv(_HELLO.size, socket.MSG_WAITALL))
        except (OSError, struct.error):
            return None
        connection.settimeout(None)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return (rank, purpose) if hmac.compare_digest(token, self._token) else None


@contextmanager
def open_site(server: Server) -> Iterator[Site]:
    with ExitStack() as stack:
        yield _Torchrun(server, stack) if under_torchrun() else Site(server)


def is_relay() -> bool:
    return under_torchrun() and int(os.environ["RANK"]) > 0


def relay(server: Server) -> None:
    """Start a rank whenever the judge asks, until it has finished."""
    store, rank, _ = _torchrun_store()
    port, token, judge = msgspec.json.decode(store.get("judge"), type=tuple[int, bytes, Node])
    store.set(f"node/{rank}", msgspec.json.encode(Node.here()).decode())

    def connect(purpose: int) -> socket.socket:
        connection = socket.create_connection((os.environ["MASTER_ADDR"], port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(_HELLO.pack(token, rank, purpose))
        return connection

    with _node_lock(judge), connect(_ORDERS) as orders:
        while orders.recv(1):
            server.fork_onto(Ends(connect(_LINK), connect(_CONTROL), connect(_PRINTS).detach()))


def local_indices(nodes: list[Node]) -> list[int]:
    """Each rank's number on its own machine."""
    counts: Counter[str] = Counter()
    indices = []
    for node in nodes:
        indices.append(counts[node.name])
        counts[node.name] += 1
    return indices


def _node_lock(judge: Node) -> AbstractContextManager[None]:
    """Take this machine's timing lock, in one process of each machine but the judge's."""
    first = os.environ["LOCAL_RANK"] == "0" and Node.here().name != judge.name
    return alone_on_machine() if first else nullcontext()


def _torchrun_store() -> tuple[dist.Store, int, int]:
    store, rank, count = next(dist.rendezvous("env://"))
    restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    return dist.PrefixStore(f"kerneljudge/{restarts}", store), rank, count
