"""A case: one set of arguments, and where it came from."""

import random
from dataclasses import dataclass
from typing import Any

import torch

from kerneljudge.numerics.calls import describe


@dataclass(frozen=True)
class Case:
    id: str  # "opinfo/3"; with the run's seed, enough to make the case again
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    about: str = ""  # what it varies: "long, offset values"
    generated: bool = True  # if so, it is excused when PyTorch fails it too
    count: int = 1  # how often a trace saw the call

    @property
    def call(self) -> str:
        return describe(self.args, self.kwargs)

    def __str__(self) -> str:
        return f"{self.call}, {self.about}" if self.about else self.call


class Dice:
    """The random numbers of one case, which depend on nothing but its name."""

    def __init__(self, *name: object) -> None:
        self.python = random.Random("/".join(map(str, name)))
        self.torch = torch.Generator().manual_seed(self.python.getrandbits(63))

    def normal(self, shape: Any) -> torch.Tensor:
        return torch.randn(shape, generator=self.torch, dtype=torch.float32)

    def uniform(self, shape: Any) -> torch.Tensor:
        return torch.rand(shape, generator=self.torch, dtype=torch.float32)

    def integers(self, low: int, high: int, shape: Any) -> torch.Tensor:
        """From `low` up to, and not including, `high`."""
        return torch.randint(low, max(high, low + 1), shape, generator=self.torch)
