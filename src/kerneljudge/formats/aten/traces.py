"""Reading operator traces. The text is parsed, never evaluated."""

import ast
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import torch

from kerneljudge.config import read_text
from kerneljudge.errors import InputError
from kerneljudge.numerics.calls import DTYPE_NAMES, find_operator

MAX_LINE = 1 << 18
MAX_NESTING = 16
MAX_ELEMENTS = 1 << 40

_RENAMED = {"aten.sum.SymInt": "aten.sum.dim_IntList"}
_CONSTANTS: dict[str, Any] = {
    "inf": math.inf,
    "nan": math.nan,
    **{name: dtype for dtype, name in DTYPE_NAMES.items()},
    **{
        f"torch.{name}": value
        for name, value in vars(torch).items()
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format)
    },
}
_OPERATOR = re.compile(r"operator\s*:\s*(\S+)", re.IGNORECASE)
_COUNT = re.compile(r"cnt\s*:\s*(\d{1,18})\s*[,;\t]\s*(.+)", re.IGNORECASE)
_DEVICE = re.compile(r"(torch\.device\(['\"])?(cpu|cuda)(:\d+)?(['\"]\))?")


class Unsupported(ValueError):
    """A well-formed call that cannot be judged."""


@dataclass(frozen=True)
class TraceLine:
    count: int
    text: str  # the arguments, as the trace spells them


class Shape(msgspec.Struct, frozen=True):
    """A tensor without its values. A dataclass would be taken apart as a nested value."""

    size: tuple[int, ...]
    dtype: torch.dtype
    stride: tuple[int, ...] | None = None


class DeviceInUse:
    """Stands for any device that a trace names."""


@dataclass
class Trace:
    lines: dict[str, list[TraceLine]] = field(default_factory=dict)  # by operator
    skipped: dict[str, int] = field(default_factory=dict)  # lines, by reason

    @property
    def warnings(self) -> list[str]:
        return [f"Skipped {count} trace lines: {why}" for why, count in self.skipped.items()]


def read_traces(paths: list[Path]) -> Trace:
    """Files, or folders of `.txt` files. Equal calls are merged and their counts added."""
    counts: dict[str, dict[str, int]] = {}
    trace = Trace()
    for path in paths:
        files = sorted(path.glob("*.txt")) if path.is_dir() else [path]
        if not sum(_read(file, counts, trace) for file in files):
            raise InputError(f"{path}: no 'cnt:' lines, so it is not an operator trace.")
    for name, calls in counts.items():
        trace.lines[name] = [TraceLine(count, text) for text, count in calls.items()]
    return trace


def _read(path: Path, counts: dict[str, dict[str, int]], trace: Trace) -> int:
    operator, seen = None, 0
    for number, line in enumerate(map(str.strip, read_text(path).splitlines()), 1):
        if heading := _OPERATOR.fullmatch(line):
            operator = _RENAMED.get(heading[1], heading[1])
        elif (call := _COUNT.fullmatch(line)) and operator:
            seen += 1
            try:
                parse_call(call[2])
                calls = counts.setdefault(_known(operator), {})
                calls[call[2]] = calls.get(call[2], 0) + int(call[1])
            except Unsupported as why:
                trace.skipped[str(why)] = trace.skipped.get(str(why), 0) + 1
            except InputError as error:
                raise InputError(f"{path}, line {number}: {error}") from None
        elif call or (operator and line and not line.startswith("#")):  # a title may come first
            due = "'cnt: N, (args, kwargs)'" if operator else "'Operator: NAME' first"
            raise InputError(f"{path}, line {number}: expected {due}, not {line[:60]!r}.")
    return seen


def _known(name: str) -> str:
    try:
        return str(find_operator(name))
    except InputError:
        raise Unsupported(f"this PyTorch has no {name}.") from None


def parse_call(text: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments and keyword arguments, with a `Shape` for each tensor."""
    if len(text) > MAX_LINE:
        raise InputError(f"longer than the limit of {MAX_LINE:,} characters.")
    try:
        value = _value(ast.parse(text, mode="eval").body, 0)
    except SyntaxError as error:
        raise InputError(f"{error.msg}.") from None
    except (RecursionError, MemoryError):  # how Python's parser refuses deep nesting
        raise InputError(f"nested deeper than the limit of {MAX_NESTING}.") from None
    match value:
        case (tuple(args) | list(args), dict(kwargs)):
            return tuple(args), kwargs
    raise InputError("expected ((arguments), {keywords}).")


def _value(node: ast.expr, depth: int) -> Any:
    if depth > MAX_NESTING:
        raise InputError(f"nested deeper than the limit of {MAX_NESTING}.")
    match node:
        case ast.Constant(value=str(text)):
            return DeviceInUse() if _DEVICE.fullmatch(text) else _constant(text, text)
        case ast.Constant(value=int(number)) if number > 1 << 63:
            raise InputError("an integer does not fit 64 bits.")
        case ast.Constant(value=None | int() | float() | complex()):
            return node.value
        case ast.UnaryOp(op=ast.USub()):
            if type(number := _value(node.operand, depth + 1)) in (int, float, complex):
                return -number
        case ast.List() | ast.Tuple():
            items = [_value(item, depth + 1) for item in node.elts]
            return items if isinstance(node, ast.List) else tuple(items)
        case ast.Dict() if all(isinstance(key, ast.Constant) for key in node.keys):
            keys = (str(key.value) for key in node.keys if isinstance(key, ast.Constant))
            return {k: _value(v, depth + 1) for k, v in zip(keys, node.values, strict=True)}
        case ast.Name() | ast.Attribute(value=ast.Name()) if ast.unparse(node) in _CONSTANTS:
            return _constant(ast.unparse(node), None)
        case ast.Call(func=ast.Name(id="T")):
            return _shape([_value(a, depth + 1) for a in (*node.args, *_strides(node))])
        case ast.Call(func=ast.Name(id="ST")):
            raise Unsupported("sparse tensors are not judged.")
        case ast.Call(func=ast.Attribute(value=ast.Name(id="torch"), attr="device")):
            return DeviceInUse()
    raise InputError(f"cannot read {ast.unparse(node)[:60]!r}.")


def _constant(name: str, otherwise: Any) -> Any:
    value = _CONSTANTS.get(name, otherwise)
    if isinstance(value, torch.layout) and value != torch.strided:
        raise Unsupported("sparse tensors are not judged.")
    return value


def _strides(call: ast.Call) -> list[ast.expr]:
    if any(keyword.arg != "stride" for keyword in call.keywords):
        raise InputError("a tensor takes no keyword but 'stride'.")
    return [keyword.value for keyword in call.keywords]


def _shape(parts: list[Any]) -> Shape:
    match parts:
        case [size, torch.dtype() as dtype] | [size, torch.dtype() as dtype, None] if _counts(size):
            stride = None
        case [size, torch.dtype() as dtype, steps] if _counts(size) and _counts(steps):
            stride = tuple(steps)
            if len(stride) != len(size):
                raise InputError("a tensor needs one stride a dimension.")
        case _:
            raise InputError("a tensor is T([sizes], dtype), with optional strides.")
    if math.prod(size) > MAX_ELEMENTS:
        raise InputError(f"a tensor has more than the limit of {MAX_ELEMENTS:,} elements.")
    return Shape(tuple(size), dtype, stride)


def _counts(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(type(n) is int and n >= 0 for n in value)
