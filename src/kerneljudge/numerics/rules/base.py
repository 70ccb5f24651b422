"""What a rule is, and the table that holds them."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call
from kerneljudge.numerics.compare import Finding
from kerneljudge.numerics.formats import Arithmetic

# These take the call and its true result in float64. An error is one tensor an output.
ErrorOf = Callable[[Call, Any, Arithmetic], Any]
# Takes the call as given, the kernel's outputs and PyTorch's.
Property = Callable[[Call, list[Any], list[Any]], Finding]


class Kind(StrEnum):
    EXACT = "exact"
    ROUNDING = "one rounding"
    ELEMENTARY = "elementary"
    SPECIAL = "special function"
    SUM = "sum"
    PRODUCT = "product"
    COMPOSITE = "composite"
    CHAIN = "chain"
    LINALG = "linear algebra"
    FACTORISATION = "factorisation"
    CHOICE = "several answers"
    RANDOM = "random"
    UNINITIALISED = "uninitialised"
    GENERIC = "generic"


@dataclass(frozen=True)
class Rule:
    """How an operator's error is bounded. With none of the optional parts, it is exact."""

    kind: Kind
    reason: str
    limit: ErrorOf | None = None  # a hard bound
    noise: ErrorOf | None = None  # a standard deviation
    backward: Callable[[Call, Arithmetic], dict[str, Tensor]] | None = None  # noise on arguments
    parts: Callable[[Call], Any] | None = None  # the same result from simpler operators
    check: Property | None = None  # judges in place of a comparison of values
    truth: Callable[[Call, Arithmetic], Any] | None = None  # where float64 PyTorch is not it
    unless: Callable[[Call], "Rule | None"] | None = None  # another rule, for some arguments
    scratch: Callable[[Call], tuple[int, ...]] | None = None  # outputs private to a backend
    bias: Callable[[Call, Arithmetic], float] | None = None  # a relative error that all share
    operands: tuple[str, ...] = ()  # the arguments that tensor cores would multiply
    unchecked: str | None = None  # a note on what it leaves unjudged
    statistics: tuple[int, ...] = ()  # outputs that may stay in float32 for a half input


TABLE: dict[str, Rule] = {}


def register(families: str, rule: Rule) -> Rule:
    """Give a rule to operators, with their in-place and `out=` forms."""
    for name in families.split():
        assert name not in TABLE, f"two rules for {name}"
        TABLE[name] = rule
    return rule


def stored(tensor: Tensor) -> Any:
    """In a rule's parts, mark a value that a half-precision kernel may round to its own type."""
    return torch.ops.aten.lift_fresh_copy(tensor)


def outputs(*positions: int) -> Callable[[Call], tuple[int, ...]]:
    return lambda call: positions
