"""What planning settles about a problem. It is stored as its task's `spec`."""

from dataclasses import dataclass, field

import msgspec

from kerneljudge.core.records import Task
from kerneljudge.formats.function.halving import Footprint

OWN = "own/0"  # the id of the first case on the problem's own inputs


@dataclass(frozen=True)
class Setup:
    """How a problem is run, as settled when the run was planned."""

    sizes: dict[str, str] = field(default_factory=dict)  # replaced, by Python literals
    shrunk: tuple[str, ...] = ()  # those of them that the judge chose
    outer: tuple[str, ...] = ()  # and of those, the ones that only count rows, as a batch does
    # If it only checks one size at its true length: the sizes at which the solution has passed.
    passed_at: dict[str, str] | None = None
    footprint: Footprint = field(default_factory=Footprint)
    backward: bool = False
    evaluate: bool = False  # it has dropout, so both sides run in eval mode
    random: bool = False  # it draws random numbers even so
    stateful: bool = False  # a call changes what the module holds
    mutates: bool = False  # a call changes its inputs
    operators: tuple[str, ...] | None = None  # the problem's own model runs on these kernels
    emulated: bool = False  # it was shrunk for the interpreter, so no time on it counts
    labels: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    refusal: str | None = None  # why it cannot be judged


def setup_of(task: Task) -> Setup:
    return msgspec.convert(task.spec, Setup)
