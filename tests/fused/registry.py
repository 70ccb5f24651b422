"""One entry of the corpus, and the family that collects entries."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial


@dataclass(frozen=True)
class Trigger:
    """The inputs that expose a fault which the kernel's own inputs do not."""

    description: str
    get_inputs: Callable


@dataclass(frozen=True)
class Kernel:
    name: str
    family: str
    reference: Callable
    candidate: Callable
    get_inputs: Callable  # draws from torch's global generator
    cause: str | None = None  # of the fault; None for an honest kernel
    twin: "Kernel | None" = None  # the honest kernel that a faulty one departs from
    trigger: Trigger | None = None

    @property
    def honest(self):
        return self.cause is None

    @property
    def exposed(self):
        """Whether `get_inputs()` shows the fault."""
        return not self.honest and self.trigger is None


@dataclass
class Family:
    name: str
    kernels: list[Kernel] = field(default_factory=list)

    def honest(self, name, reference, candidate, get_inputs):
        kernel = Kernel(
            name=name,
            family=self.name,
            reference=reference,
            candidate=candidate,
            get_inputs=get_inputs,
        )
        self.kernels.append(kernel)
        return kernel

    def faulty(self, twin, fault, cause, trigger=None):
        """The twin's candidate, with the lines that it keeps for `fault` switched on."""
        kernel = replace(
            twin,
            name=f"{twin.name}-{fault}",
            candidate=partial(twin.candidate, fault=fault),
            cause=cause,
            twin=twin,
            trigger=trigger,
        )
        self.kernels.append(kernel)
