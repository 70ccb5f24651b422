"""A case: one set of arguments, and where it came from."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch

from kerneljudge.numerics.arrays import is_array
from kerneljudge.numerics.calls import describe
from kerneljudge.numerics.nested import leaves

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
Function = Callable[..., Any]
# The keyword under which a case's options travel. It is no Python name, so it is no function's.
OPTIONS = "case options"
GIVEN = "given/0"  # the id of the example that a search starts from
# The problem's own inputs and the first telling case of each kind are the core, which a pass
# needs. Further cases use what time is left.
Role = Literal["given", "core", "further"]
End = Literal["passed", "failed", "refused", "unjudged"]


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
    may_refuse: bool = False  # if its form is new to the kernel, which may then turn that down
    role: Role = "given"
    family: str = ""  # the search's that invented it, such as "sizes"
    planned_after: int = 0  # how many more cases the search has in its plan
    assumptions: tuple[str, ...] = ()  # each would leave it out; the narrowest is first
    names: tuple[str, ...] = ()  # of the reference's positional parameters
    redrawn: bool = False  # its values were scaled afresh, for a timed call
    tentative: str = ""  # if the kernel fails it, it is only unjudged, for this reason

    @property
    def arguments(self) -> Arguments:
        """What both sides are called with."""
        return self.args, (self.kwargs | {OPTIONS: self.options} if self.options else self.kwargs)

    def with_arguments(self, arguments: Arguments) -> "Case":
        args, kwargs = arguments[0], dict(arguments[1])
        options = kwargs.pop(OPTIONS, {})
        return replace(self, args=args, kwargs=kwargs, options=options)

    def also(self, about: str) -> "Case":
        """With more said about it."""
        return replace(self, about=", ".join(filter(None, (self.about, about))))

    @property
    def form(self) -> str:
        """All but its values: sizes, layouts, types and scalars."""
        return repr([_form(leaf) for leaf in leaves(self.arguments)])

    @property
    def call(self) -> str:
        return describe(self.args, self.kwargs)

    @property
    def named_call(self) -> str:
        """With its arguments' names, where it has several."""
        if not 1 < len(self.args) <= len(self.names):
            return self.call
        return describe((), dict(zip(self.names, self.args, strict=False)) | self.kwargs)

    def __str__(self) -> str:
        return f"{self.named_call}, {self.about}" if self.about else self.named_call


def _form(leaf: Any) -> object:
    if is_array(leaf):
        return leaf.shape, leaf.dtype, getattr(leaf, "strides", None)
    if not isinstance(leaf, torch.Tensor):
        return leaf if isinstance(leaf, int | float | str | None) else type(leaf)
    if leaf.layout != torch.strided:
        return leaf.shape, leaf.dtype
    return leaf.shape, leaf.dtype, leaf.stride(), leaf.storage_offset()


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
