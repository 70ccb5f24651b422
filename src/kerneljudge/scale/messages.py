"""What the judge and a rank say to each other. Every request gets one reply."""

from typing import Any, Literal

from kerneljudge.core.records import Kernel
from kerneljudge.process.channel import Message

Side = Literal["reference", "kernel"]
Meeting = tuple[str, int, str]  # a store's host, port and key prefix
LOOPBACK = "127.0.0.1"


class Confine(Message):
    """The first request, with the function that the rank is to run."""

    kernel: Kernel
    memory: int


class Host(Message):
    """Open the store in which a group's ranks find each other, and give its port."""


class Join(Message):
    """Join the group, and then load the function."""

    rank: int
    ranks: int
    device: str
    threads: int
    meeting: Meeting
    timeout: float


class Give(Message):
    """This rank's share of the inputs."""

    tree: Any
    seed: int  # of the fresh values


class Prepare(Message):
    draw: int | None  # which fresh values the next call gets; None for those given


class Call(Message):
    """Time one call, from a barrier."""


class Fetch(Message):
    """Asks for the outcome of the last call."""


class Done(Message):
    seconds: float = 0.0  # of a call
    port: int = 0  # of a hosted store
    tree: Any = None  # of a fetch: the result, then the arguments as the call left them


class Failed(Message):
    summary: str
    traceback: str
    unfit: bool = False  # it returned something that is not plain data


Request = Confine | Host | Join | Give | Prepare | Call | Fetch
Reply = Done | Failed
