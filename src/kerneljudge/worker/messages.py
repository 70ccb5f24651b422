"""What a judge and a worker say to each other."""

import math
from typing import Any, Literal

from msgspec import Struct

from kerneljudge.core.records import Task
from kerneljudge.core.settings import Settings
from kerneljudge.process.channel import Message
from kerneljudge.timing.disturbance import Waits
from kerneljudge.timing.scope import Scope


class Load(Message):
    task: Task
    settings: Settings
    threads: int
    memory: int  # bytes


class Batch(Message):
    """That many `Inputs` follow. Each gets a reply, once all have been read."""

    count: int


class Inputs(Message):
    tree: Any
    on_gpu: tuple[int, ...] = ()  # which of its memories
    given: bool = False  # the problem's own, which a pass cannot do without
    last: bool = True  # of its batch


class Witness(Message):
    """Answered by a `Returned` whose result lists the operators' calls within this call."""

    tree: Any


class Buffers(Struct, array_like=True):
    """The arguments of many calls, which get fresh values in all but the `held` tensors."""

    tree: Any
    held: tuple[int, ...]


class Probe(Message):
    """Call the kernel many times on the same buffers, with new values and with repeated ones."""

    buffers: Buffers
    seed: int  # of the fresh values


class Profile(Message):
    buffers: Buffers


class Repeat(Message):
    """Call the kernel many times on the same values, and compare the results' bits."""

    buffers: Buffers
    writes: bool  # it is meant to change its arguments, so each call needs its own


class Locate(Message):
    """Which lines of the kernel call PyTorch's operators?"""

    buffers: Buffers


class Audit(Message):
    """Has the kernel called its own operator, in any call so far?"""


class Attribute(Message):
    """Whose code computed the results so far, and how much does PyTorch compute in this call?"""

    buffers: Buffers


class Stage(Message):
    """Prepare to be timed on these inputs. Answered by a `Sampled` of the first call."""

    buffers: Buffers
    seed: int  # of the fresh values
    baseline: bool  # the problem's, in place of the kernel
    threads: int | None = None  # default: as for timing
    idle: bool = False  # start each call on an idle GPU, since a side has streams of its own


class Turn(Message):
    """That many timed calls on the staged inputs, or fewer once the seconds have passed."""

    calls: int
    seconds: float = math.inf
    core: int | None = None  # on which to begin


class Finish(Message):
    """Let go of the staged inputs. Answered by `Timed`."""

    first: bool  # of the task's processes, which also audits the scope and keeps its last call
    returns: bool  # the calls that it has kept


class Ready(Message):
    """The first reply to `Load`. Whatever goes wrong before it is no fault of the kernel's."""


class Preparing(Message):
    """From a built-in candidate, before any reply: one-off work has begun, or has ended."""

    begun: bool


class Unsupported(Message):
    """A built-in candidate has no version of this call."""

    reason: str


class Loaded(Message):
    seconds: float


class Raised(Message):
    summary: str
    traceback: str
    missing_module: str | None = None
    poisoned: bool = False  # the CUDA context can run nothing more
    out_of_memory: Literal["kernel", "judge"] | None = None  # on a GPU, and in whose code
    deliberate: bool = False  # by the kernel's own `assert`, `raise` or `TORCH_CHECK`
    origin: str | None = None  # the kernel's own line


class Unfit(Message):
    """What the kernel returned is wrong, whatever its values."""

    reason: str


class Endless(Message):
    """The interpreter has met a loop that can never end."""

    reason: str


class Unrunnable(Message):
    """The call cannot be emulated on a CPU."""

    reason: str
    too_large: bool  # a smaller input might be


class Interpreting(Message):
    """May come before any reply: the Triton interpreter has begun a launch, or ended one."""

    begun: bool


class Compiled(Message):
    """May come before any reply: Triton has compiled for the GPU, or tried a configuration."""

    seconds: float


class Foul(Message):
    """May take the place of any reply."""

    reason: str


class Returned(Message):
    tree: Any  # the result, then the arguments as the call left them
    seconds: float
    remarks: str = ""  # of the emulation, for a failure's message
    more: bool = False  # a reply for the next autotune configuration follows
    tf32_remark: str = ""  # said only if TF32 is why the result is wrong


class Probed(Message):
    """Two `Returned` follow: for draw 0 right after the given values, and for those at the end."""

    calls: int


class Repeated(Message):
    """A `Returned` follows for each outcome that is worth judging."""

    calls: int
    differing: int
    outcomes: int


class Located(Message):
    lines: dict[str, str]  # by family


class Step(Struct, array_like=True):
    """One call of a PyTorch operator that does arithmetic."""

    family: str
    shapes: list[list[int]]
    share: float  # of the time of the kernel's call


class Profiled(Message):
    steps: list[Step]
    launched: tuple[str, ...] = ()  # the name of each function that ran on the GPU
    graph: bool = False  # it replayed a CUDA graph, which shows no operators


class Delegation(Struct, array_like=True):
    operator: str
    where: str  # the file and line
    call: str  # the arguments of the kernel's call
    number: int | None  # of that call among all `Inputs`; None for a probed or timed one
    blocks: bool  # that line calls it on parts of the work


class Audited(Message):
    found: list[Delegation]
    emulated: bool = False  # it took the CPU for a GPU, so its time would mean nothing
    notes: tuple[str, ...] = ()
    edges: tuple[str, ...] = ()  # of its domain, as its launches showed them


class Path(Struct, array_like=True):
    """The calls of a solution that ran the same operators of PyTorch."""

    operators: list[str]
    call: str  # the first
    number: int | None  # as in `Delegation`
    language: str | None = None  # of its own code, if that computed the result of any of them


class Authored(Message):
    paths: list[Path]
    operations: int | None


class Timed(Message):
    """A `Returned` follows for each draw."""

    scope: Scope
    draws: list[int]  # which fresh values the calls had that were kept for checking


class Sampled(Message):
    samples: list[float]
    waits: Waits


Request = (
    Load
    | Batch
    | Inputs
    | Witness
    | Probe
    | Profile
    | Repeat
    | Locate
    | Audit
    | Attribute
    | Stage
    | Turn
    | Finish
)
Reply = (
    Ready
    | Preparing
    | Unsupported
    | Loaded
    | Raised
    | Unfit
    | Endless
    | Unrunnable
    | Interpreting
    | Compiled
    | Foul
    | Returned
    | Probed
    | Repeated
    | Located
    | Profiled
    | Audited
    | Authored
    | Timed
    | Sampled
)
