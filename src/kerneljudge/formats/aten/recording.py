"""Recording the operators that a model calls, in the format that `traces` reads."""

from collections import Counter, defaultdict
from typing import Any

import torch
from torch import Tensor

from kerneljudge.formats.aten.routing import Routing
from kerneljudge.numerics.calls import describe_value
from kerneljudge.torchapi import Operator, is_chain, is_view


class _Unwritable(ValueError):
    pass


class Recording(Routing):
    """The calls that kernels would get under `enable`: shapes and scalars, never values.

    Views are left out, since they compute nothing.
    """

    def __init__(self) -> None:
        super().__init__({})
        self.lines: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.skipped: Counter[str] = Counter()  # operators that the format cannot hold

    def dispatch(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not (is_chain(op) or is_view(op)) and op.namespace != "profiler":
            try:
                line = _line(op, args, kwargs)
                self.lines[str(op)][line] += 1
            except _Unwritable:
                self.skipped[str(op)] += 1
        return super().dispatch(op, args, kwargs)

    def text(self) -> str:
        return "".join(
            f"Operator: {name}\n" + "".join(f"cnt: {n}, {line}\n" for line, n in lines.items())
            for name, lines in sorted(self.lines.items())
        )


def _line(op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    if op.namespace != "aten":
        raise _Unwritable
    given = ", ".join(map(_spelled, args)) + "," * (len(args) == 1)
    named = ", ".join(f"{name!r}: {_spelled(value)}" for name, value in kwargs.items())
    return f"(({given}), {{{named}}})"


def _spelled(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_spelled, value))}]"
    if isinstance(value, torch.Generator):
        return "None"
    if isinstance(value, Tensor) and (value.layout != torch.strided or value.is_nested):
        raise _Unwritable
    plain = (Tensor, bool, int, float, str, torch.dtype, torch.device, torch.layout)
    if value is not None and not isinstance(value, (*plain, torch.memory_format)):
        raise _Unwritable
    return describe_value(value)
