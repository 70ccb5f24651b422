"""Triton's IR, read from MLIR's generic text form, in which every operation has one syntax."""

import linecache
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from kerneljudge.runtimes.runs import Unsupported

# A value has one axis more than its type: the first runs over programs. Any axis along which
# it does not vary may have length 1.
Value: TypeAlias = NDArray[Any]

# Integers have no sign in the IR. They are held as signed, and an operation says how to read them.
_DTYPES: dict[str, Any] = {
    "i1": np.bool_,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "f8E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
}
_OPERATION = re.compile(
    r'(?:(?P<results>%.*?) = )?"(?P<name>[\w.]+)"\((?P<operands>.*?)\)'
    r"(?:\[(?P<successors>.*?)\])?(?: <\{(?P<attributes>.*)\}>)?(?P<rest>.*)"
)
_SIGNATURE = re.compile(r".* : \((?P<operands>.*)\) -> (?P<results>.*?) loc\((?P<location>.*)\)")
_ARGUMENT = re.compile(r"(%[^\s:]+): (.*?) loc\(")
_TOKEN = re.compile(r'"[^"]*"|->|[<(\[{>)\]},]')
_PLACE = re.compile(r'"(?P<file>[^"]*)":(?P<line>\d+):(?P<column>\d+)|(?P<alias>#loc\d*)')


@dataclass(frozen=True)
class Type:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    pointee: np.dtype[Any] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(eq=False)
class Block:
    arguments: list[str]
    types: list[Type]
    operations: list["Operation"] = field(default_factory=list)


Region: TypeAlias = dict[str, Block]  # by label; the first is the entry


@dataclass(eq=False)
class Operation:
    name: str
    results: list[str]
    operands: list[str]
    successors: list[str]
    attributes: dict[str, Any]
    places: dict[str, str]  # the module's table of locations
    regions: list[Region] = field(default_factory=list)
    operand_types: list[Type] = field(default_factory=list)
    result_types: list[Type] = field(default_factory=list)
    location: str = ""

    @property
    def type(self) -> Type:
        return self.result_types[0]

    def place(self) -> tuple[int, int]:
        """Its line and column, in whichever file."""
        return next(_resolve(self.location, self.places), ("", 0, 0))[1:]

    def lines(self) -> list[tuple[str, int]]:
        """Its own line in the user's source, and those of the calls that led to it."""
        places = _resolve(self.location, self.places)
        return [(Path(f).name, line) for f, line, _ in places if "/triton/language/" not in f]

    def line(self, quoted: bool = False) -> str:
        """Where it stands in the user's source, as `file.py:12`."""
        for file, line, _ in _resolve(self.location, self.places):
            if "/triton/language/" not in file:
                text = linecache.getline(file, line).strip() if quoted else ""
                return f"{Path(file).name}:{line}" + (f" `{text}`" if text else "")
        return "an unknown line"


def entry(region: Region) -> Block:
    return next(iter(region.values()))


def walk(region: Region) -> Iterator[Operation]:
    for block in region.values():
        for operation in block.operations:
            yield from with_inner(operation)


def with_inner(operation: Operation) -> Iterator[Operation]:
    yield operation
    for region in operation.regions:
        yield from walk(region)


def expanded(value: Value, shape: tuple[int, ...], programs: int | None = None) -> Value:
    """The value at the full length of each axis."""
    full = (len(value) if programs is None else programs, *shape)
    return value if value.shape == full else np.broadcast_to(value, full)


def parse(text: str, skipping: str) -> dict[str, Region]:
    """The body of each function of a module, by name."""
    places = dict(re.findall(r"^(#loc\d*) = loc\((.*)\)$", text, re.MULTILINE))
    lines = (line.strip() for line in text.splitlines() if not line.startswith("#"))
    module = _operation(next(lines), lines, places)
    functions = entry(module.regions[0]).operations
    bodies = {function.attributes["sym_name"]: function.regions[0] for function in functions}
    return {name: body for name, body in bodies.items() if name != skipping}


def _operation(line: str, lines: Iterator[str], places: dict[str, str]) -> Operation:
    head = _OPERATION.fullmatch(line)
    assert head is not None, line
    attributes = (item.partition(" = ") for item in _split(head["attributes"]))
    operation = Operation(
        name=head["name"],
        results=[name for group in _split(head["results"]) for name in _result_names(group)],
        operands=_split(head["operands"]),
        successors=_split(head["successors"]),
        attributes={key: text if key == "value" else _literal(text) for key, _, text in attributes},
        places=places,
    )
    rest = head["rest"]
    while rest.endswith("{"):
        region, rest = _region(lines, places)
        operation.regions.append(region)
    signature = _SIGNATURE.fullmatch(rest)
    assert signature is not None, line
    results = signature["results"].removeprefix("(").removesuffix(")")
    operation.operand_types = [_type(text) for text in _split(signature["operands"])]
    operation.result_types = [_type(text) for text in _split(results)]
    operation.location = signature["location"]
    return operation


def _region(lines: Iterator[str], places: dict[str, str]) -> tuple[Region, str]:
    """A region, and the line that closes it."""
    region: Region = {}
    block = Block([], [])
    while not (line := next(lines)).startswith("}"):
        if line.startswith("^"):
            arguments = _ARGUMENT.findall(line)
            block = Block([name for name, _ in arguments], [_type(text) for _, text in arguments])
            region[re.split(r"[(:]", line)[0]] = block
        else:
            region.setdefault("^bb0", block)
            block.operations.append(_operation(line, lines, places))
    return region, line


def _result_names(group: str) -> list[str]:
    name, _, count = group.partition(":")
    return [f"{name}#{index}" for index in range(int(count))] if count else [name]


def _split(text: str | None) -> list[str]:
    """At the commas that are outside all brackets and quotes."""
    if not text:
        return []
    items, start, depth = [], 0, 0
    for token in _TOKEN.finditer(text):
        if token[0] in ("<", "(", "[", "{"):
            depth += 1
        elif token[0] in (">", ")", "]", "}"):
            depth -= 1
        elif token[0] == "," and depth == 0:
            items.append(text[start : token.start()].strip())
            start = token.end()
    return [*items, text[start:].strip()]


def _literal(text: str) -> Any:
    if text in ("true", "false"):
        return text == "true"
    if text.startswith(('"', "@")):
        return _unescaped(text.removeprefix("@").strip('"'))
    if text.startswith("array<"):
        return [int(item) for item in re.findall(r" (-?\d+)", text)]
    number = re.fullmatch(r"(-?\d+) : i\d+", text)
    return int(number[1]) if number else text


def _unescaped(text: str) -> str:
    """MLIR writes a quote, or a byte outside ASCII, as a backslash and two hexadecimal digits."""
    escaped = re.sub(r"\\(\\|[0-9A-F]{2})", lambda m: m[0] if m[1] == "\\" else rf"\x{m[1]}", text)
    return escaped.encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")


@cache
def _type(text: str) -> Type:
    if tensor := re.fullmatch(r"tensor<((?:\d+x)*)(.*)>", text):
        element = _type(tensor[2])
        return Type(tuple(map(int, tensor[1].split("x")[:-1])), element.dtype, element.pointee)
    if pointer := re.fullmatch(r"!tt\.ptr<(.*?)(, [^>]*)?>", text):
        return Type((), np.dtype(np.int64), _type(pointer[1]).dtype)
    if text not in _DTYPES:
        raise Unsupported(f"the type {text}")
    return Type((), np.dtype(_DTYPES[text]))


def _resolve(location: str, places: dict[str, str]) -> Iterator[tuple[str, int, int]]:
    """Files, lines and columns, from the innermost call outwards."""
    for place in _PLACE.finditer(location):
        if place["alias"]:
            yield from _resolve(places[place["alias"]], places)
        else:
            yield _unescaped(place["file"]), int(place["line"]), int(place["column"])
