"""What a judge and a worker say to each other. Tensors' memory follows each message."""

from typing import Any

from msgspec import Struct

from kerneljudge.judge.settings import Settings
from kerneljudge.store.records import Task
from kerneljudge.timing.scope import Scope


class Message(Struct, tag=True, array_like=True):
    pass


class Load(Message):
    task: Task
    settings: Settings
    threads: int


class Batch(Message):
    """That many `Inputs` follow. Each gets a reply, once all have been read."""

    count: int


class Inputs(Message):
    tree: Any


class Time(Message):
    tree: Any
    seed: int  # of the fresh values


class Loaded(Message):
    seconds: float
    interpreted: bool  # Triton's interpreter runs it, so its time would mean nothing


class Raised(Message):
    summary: str
    traceback: str
    missing_module: str | None = None


class Unfit(Message):
    """The kernel returned something that is not plain data."""

    reason: str


class Returned(Message):
    tree: Any  # the result, then the arguments as the call left them
    seconds: float


class Timed(Message):
    """Both sides are the baseline, then the candidate. `Returned` follows, for one timed call."""

    first_calls: tuple[float, float]
    samples: tuple[list[float], list[float]]
    scopes: tuple[Scope, Scope]
    draw: int  # which fresh values that call had


Request = Load | Batch | Inputs | Time
Reply = Loaded | Raised | Unfit | Returned | Timed
