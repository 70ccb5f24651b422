"""A case: one set of arguments, and where it came from."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from kerneljudge.numerics.calls import describe

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
Function = Callable[..., Any]
# The keyword under which a case's options travel. It is no Python name, so it is no function's.
OPTIONS = "case options"


@dataclass(frozen=True)
class Case:
    id: str  # "opinfo/3"; with the run's seed, enough to make the case again
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    about: str = ""  # what it varies: "long, offset values"
    generated: bool = True  # if so, it is excused when PyTorch fails it too
    count: int = 1  # how often a trace saw the call
    # For the code around the function, such as incoming gradients. See `with_options`.
    options: dict[str, Any] = field(default_factory=dict)
    held: tuple[int, ...] = ()  # which of its tensors keep their values in timed and probed calls
    extreme: bool = False  # invented to look for breakage, not for the last bits
    may_refuse: bool = False  # a clean refusal of it is a limit of the kernel, not a failure

    @property
    def arguments(self) -> Arguments:
        """What both sides are called with."""
        return self.args, (self.kwargs | {OPTIONS: self.options} if self.options else self.kwargs)

    def with_arguments(self, arguments: Arguments) -> "Case":
        args, kwargs = arguments[0], dict(arguments[1])
        options = kwargs.pop(OPTIONS, {})
        return replace(self, args=args, kwargs=kwargs, options=options)

    @property
    def call(self) -> str:
        return describe(self.args, self.kwargs)

    def __str__(self) -> str:
        return f"{self.call}, {self.about}" if self.about else self.call


def with_options(run: Callable[[tuple[Any, ...], dict[str, Any], dict[str, Any]], Any]) -> Function:
    """`run(args, kwargs, options)` as a function of a case's `arguments`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        options = kwargs.pop(OPTIONS, {})
        return run(args, kwargs, options)

    return call


class CaseRng:
    """The random numbers of one case, which depend on nothing but its name.

    `values` changes the tensors that it draws, and leaves the choices made with `python` alone.
    """

    def __init__(self, *name: object, values: int = 0) -> None:
        self.python = random.Random("/".join(map(str, name)))
        self.torch = torch.Generator().manual_seed((self.python.getrandbits(63) + values) % 2**63)

    def normal(self, shape: Any) -> torch.Tensor:
        return torch.randn(shape, generator=self.torch, dtype=torch.float32)

    def uniform(self, shape: Any) -> torch.Tensor:
        return torch.rand(shape, generator=self.torch, dtype=torch.float32)

    def integers(self, low: int, high: int, shape: Any) -> torch.Tensor:
        """From `low` up to, and not including, `high`."""
        return torch.randint(low, max(high, low + 1), shape, generator=self.torch)
