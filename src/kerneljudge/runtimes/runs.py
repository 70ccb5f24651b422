"""What happens in one emulated call, and the ways in which it can be cut short."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NoReturn
from weakref import WeakSet

import torch
from torch import Tensor, UntypedStorage

from kerneljudge.runtimes.gpu import DEFAULT_TARGET, TARGETS, Target
from kerneljudge.runtimes.reach import Reach

# Work is counted, not timed, so that a busy machine skips no more cases than an idle one.
# A unit is about a nanosecond, and the limit is for one input with all its configurations.
WORK_LIMIT = 10**10


class NeedsGpu(Exception):
    """The call cannot be emulated. That says nothing about the kernel: it is `untested`."""


class TooLarge(NeedsGpu):
    """The interpreter gave up on this input, and may still finish a smaller one."""


class Unsupported(Exception):
    """Something in a kernel that only a GPU can run. Its launch turns this into `NeedsGpu`."""


class KernelFault(Exception):
    """An access out of bounds, or a race. The kernel is `wrong`, whatever it returns."""


class Endless(KernelFault):
    """A loop that can never end. The verdict is `timeout`."""


class Refusal(Exception):
    """The kernel turned down its arguments on purpose, as with `tl.static_assert`."""


@dataclass
class Run:
    """One call. The first group of fields are its terms, and the rest are filled in as it goes."""

    configuration: int = 0  # the one that each autotuner takes, counting round
    work_limit: int = WORK_LIMIT
    inputs: list[Tensor] = field(default_factory=list)
    judged: bool = False  # made by an `Emulator`, so that calls inside it are part of it
    cuda_branch: bool = False  # portable code, which also runs as it is, is told of a GPU
    target: Target = TARGETS[DEFAULT_TARGET]
    builds: bool = False  # its kernels are also compiled for the target, to see that they launch
    interpreting: Callable[[], AbstractContextManager[None]] = nullcontext  # around our own work
    reach: Reach = field(default_factory=Reach)  # shared by all the calls of one candidate

    used_cuda: bool = False  # it named CUDA or asked about it, and got the CPU
    launches: int = 0
    ran_triton: bool = False  # among them
    work: int = 0
    configurations: int = 1  # the most that any of its autotuners has
    chosen: dict[str, str] = field(default_factory=dict)  # by kernel
    tuned_in_place: set[str] = field(default_factory=set)
    tf32_lines: set[str] = field(default_factory=set)
    shared_writes: set[str] = field(default_factory=set)  # lines where programs store alike
    updated: set[int] = field(default_factory=set)  # storages that the last launch read and wrote
    resources: dict[str, str] = field(default_factory=dict)  # that each kernel's build takes
    misfits: dict[str, Exception] = field(default_factory=dict)  # of kernels' latest launches
    unbuilt: str | None = None  # an extension in CUDA C++
    stopped: Exception | None = None
    on_host: WeakSet[UntypedStorage] = field(default_factory=WeakSet)  # left on the CPU

    def leave_on_host(self, tensor: Tensor) -> None:
        if (storage := _storage(tensor)) is not None:
            self.on_host.add(storage)

    def is_on_host(self, value: object) -> bool:
        """Whether it is a tensor that would not be on the GPU, had there been one."""
        return bool(self.on_host) and isinstance(value, Tensor) and _storage(value) in self.on_host

    def spend(self, work: int) -> None:
        self.work += work
        self.foresee(0)

    def foresee(self, work: int) -> None:
        """Give up now, if so much more work would pass the limit."""
        if (self.work + work) * self.configurations > self.work_limit:
            raise TooLarge("it needs a GPU: the input is too large for the interpreter")

    def stop(self, reason: Exception) -> NoReturn:
        """Raise it, and keep it, since the candidate may catch it and carry on another way."""
        self.stopped = self.stopped or reason
        raise reason

    def configuration_remarks(self) -> str:
        chosen = self.chosen.items()
        remarks = [f"Autotune configuration of {name}: {config}." for name, config in chosen]
        if self.cuda_branch:
            remarks.append("That was with tensors that claim to be on a GPU, for its CUDA branch.")
        return " ".join(remarks)

    def remarks(self) -> str:
        """What the emulation knows that may explain a wrong result."""
        remarks = [self.configuration_remarks()] if self.chosen or self.cuda_branch else []
        remarks += [
            f"Autotuning launches {kernel} repeatedly, and it updates an argument in place "
            "that neither restore_value nor reset_to_zero names."
            for kernel in sorted(self.tuned_in_place)
        ]
        return " ".join(remarks)

    def tf32_remark(self) -> str:
        """For a wrong result that TF32's rounding would explain."""
        if not self.tf32_lines:
            return ""
        return (
            f"tl.dot at {min(self.tf32_lines)} cuts its float32 operands to TF32, as on a GPU: "
            'give it input_precision="ieee", or allow that with --precision tf32 '
            '(in Python, precision="tf32").'
        )


def _storage(tensor: Tensor) -> UntypedStorage | None:
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage() if torch._C._has_storage(tensor) else None


def with_remarks(message: str, remarks: str) -> str:
    """Like the message, it ends without a full stop."""
    return f"{message.removesuffix('.')}. {remarks.removesuffix('.')}" if remarks else message


# Of this thread alone: another that runs meanwhile sees PyTorch and Triton as they are.
current_run: ContextVar[Run | None] = ContextVar("current_run", default=None)


def current_target() -> Target:
    run = current_run.get()
    return run.target if run else TARGETS[DEFAULT_TARGET]
