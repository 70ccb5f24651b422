"""One call of an operator, and what came of it."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor

from kerneljudge.errors import InputError, suggestion
from kerneljudge.numerics.arrays import is_array, tensor_type, to_tensor
from kerneljudge.numerics.formats import full_precision
from kerneljudge.numerics.nested import flatten, leaves, map_leaves
from kerneljudge.numerics.tensors import deep_copy, tensors
from kerneljudge.torchapi import Operator, operator_names, overloads, schema

DTYPE_NAMES = {
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.complex32: "c32",
    torch.complex64: "c64",
    torch.complex128: "c128",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.uint8: "u8",
    torch.bool: "b8",
}


@dataclass(frozen=True)
class Outcome:
    """What a call returned, and its arguments as it left them."""

    result: Any
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def results(self) -> list[Any]:
        return leaves(self.result)

    @cached_property
    def arrays(self) -> list[Tensor]:
        """The tensors among its arguments, and copies of other libraries' arrays."""
        found = (to_tensor(v) if is_array(v) else v for v in leaves((self.args, self.kwargs)))
        return [leaf for leaf in found if isinstance(leaf, Tensor)]


@dataclass(frozen=True)
class Call:
    op: Operator
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def named(self) -> dict[str, Any]:
        """Every argument by its schema name, with defaults filled in."""
        arguments = schema(self.op).arguments
        given = {a.name: value for a, value in zip(arguments, self.args, strict=False)}
        return {a.name: a.default for a in arguments} | given | self.kwargs

    def __getitem__(self, name: str) -> Any:
        return self.named[name]

    def get(self, name: str, default: Any = None) -> Any:
        value = self.named.get(name)
        return default if value is None else value

    def replace(self, /, **changes: Any) -> "Call":
        """The same call with other values; names that the operator lacks are ignored."""
        arguments = schema(self.op).arguments
        values = self.named | changes
        positional = [a.name for a in arguments if not a.keyword_only]
        count = max(
            [len(self.args), *(positional.index(n) + 1 for n in changes if n in positional)]
        )
        keywords = [a.name for a in arguments[count:] if a.name in self.kwargs | changes]
        args = tuple(values[name] for name in positional[:count])
        return Call(self.op, args, {name: values[name] for name in keywords})

    def map(self, change: Callable[[Any], Any]) -> "Call":
        return Call(self.op, *map_leaves(change, (self.args, self.kwargs)))

    def map_tensors(self, change: Callable[[Tensor], Any]) -> "Call":
        return self.map(lambda leaf: change(leaf) if isinstance(leaf, Tensor) else leaf)

    def copy(self, device: str | None = None) -> "Call":
        return Call(self.op, *deep_copy((self.args, self.kwargs), device))

    def tensors(self) -> list[Tensor]:
        return tensors((self.args, self.kwargs))

    def written(self) -> dict[str, Any]:
        """The arguments that this call may change."""
        names, only_in_training = _written_names(self.op)
        if not names or (only_in_training and not self.get("training")):
            return {}
        return {name: self[name] for name in names if self[name] is not None}

    def functional(self) -> "Call":
        """The same computation returning fresh results, for in-place and `out=` overloads."""
        sibling = functional_sibling(self.op)
        if sibling is None:
            return self
        names = {a.name for a in schema(sibling).arguments}
        return Call(sibling, self.args, {k: v for k, v in self.kwargs.items() if k in names})

    def run(self) -> Any:
        return self.op(*self.args, **self.kwargs)

    def outcome(self, kernel: Callable[..., Any] | None = None) -> Outcome:
        """Run the operator, or a kernel in its place, on a copy of the inputs."""
        own = self.copy()
        with nullcontext() if kernel else full_precision():
            return Outcome((kernel or self.op)(*own.args, **own.kwargs), own.args, own.kwargs)

    def __str__(self) -> str:
        return describe(self.args, self.kwargs)


@cache
def _written_names(op: Operator) -> tuple[list[str], bool]:
    """The arguments that an operator writes, and whether it does so only in training."""
    arguments = schema(op).arguments
    declared = [a.name for a in arguments if a.written]
    # Batch norm's schemas leave its updates undeclared.
    if not declared and any(a.name == "running_mean" for a in arguments):
        return ["running_mean", "running_var"], True
    return declared, False


def describe(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """Arguments without their values, in the notation of operator traces."""
    parts = [*map(describe_value, args), *(f"{k}={describe_value(v)}" for k, v in kwargs.items())]
    return f"({', '.join(parts)})"


def describe_value(value: Any) -> str:
    if isinstance(value, Tensor):
        stride = "" if value.is_contiguous() else f", stride={value.stride()}"
        return f"T({list(value.shape)}, {describe_value(value.dtype)}{stride})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(describe_value, value))}]"
    if is_array(value):
        return f"array({list(value.shape)}, {describe_value(tensor_type(value.dtype))})"
    parts = list(flatten(value))
    if any(isinstance(leaf, Tensor) or is_array(leaf) for _, leaf in parts):
        fields = (f"{'.'.join(map(str, path))}={describe_value(leaf)}" for path, leaf in parts)
        return f"{type(value).__name__}({', '.join(fields)})"
    if isinstance(value, torch.nn.Module):
        return type(value).__name__
    if isinstance(value, torch.dtype):
        return DTYPE_NAMES.get(value, str(value))
    return repr(value.type if isinstance(value, torch.device) else value)


def find_operator(name: str) -> Operator:
    """The overload spelled `aten.mm.default`, `mm.default` or `mm`."""
    bare = name.strip().removeprefix("torch.ops.").removeprefix("aten.").removeprefix("aten::")
    family, _, overload = bare.partition(".")
    full = f"aten.{family}.{overload or 'default'}"
    choices = {str(op): op for op in overloads(family)}
    if full in choices:
        return choices[full]
    hint = f" Its overloads are {', '.join(choices)}." if choices else ""
    raise InputError(f"Unknown operator '{name}'.{hint or suggestion(full, operator_names())}")


def family(op: Operator) -> str:
    """The name that functional, in-place and `out=` forms share: `add` for `aten.add_.Tensor`."""
    name = schema(op).name
    return name if name.endswith("__") else name.removesuffix("_")


@cache
def functional_sibling(op: Operator) -> Operator | None:
    """The overload that computes what this in-place or `out=` one writes."""
    arguments = schema(op).arguments
    if not any(a.out for a in arguments) and family(op) == schema(op).name:
        return None
    wanted = [(a.name, a.type) for a in arguments if not a.out]
    for sibling in overloads(family(op)):
        theirs = schema(sibling).arguments
        if [(a.name, a.type) for a in theirs] == wanted and not any(a.out for a in theirs):
            return sibling
    return None
