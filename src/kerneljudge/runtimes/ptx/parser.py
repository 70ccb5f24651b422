"""PTX text as functions, variables and instructions. What it does not know, it refuses."""

import re
from collections import ChainMap
from dataclasses import dataclass, field
from itertools import count
from math import prod

from kerneljudge.runtimes.runs import Unsupported

Line = tuple[int, int]  # the number of a file, and a line in it


@dataclass(eq=False)
class Variable:
    """A register, or memory in some space."""

    name: str
    number: int
    space: str
    bits: int  # of an element
    size: int  # in bytes; 0 for an array of no stated length
    alignment: int
    kind: str
    initial: list[str]


@dataclass(eq=False)
class Label:
    number: int
    targets: list[str] = field(default_factory=list)  # of an indexed branch


Scope = ChainMap[str, Variable | Label]


@dataclass
class Instruction:
    opcode: str
    operands: list[str]
    guard: str | None
    scope: Scope
    lines: tuple[Line, ...]  # its own, then those of the calls that it was inlined at


@dataclass
class Function:
    name: str
    parameters: list[Variable]
    results: list[Variable]
    limits: dict[str, list[int]]  # such as maxntid
    body: list[Instruction | Label] = field(default_factory=list)


@dataclass
class Module:
    target: str = ""
    functions: dict[str, Function] = field(default_factory=dict)  # those with a body
    variables: dict[str, Variable] = field(default_factory=dict)
    files: dict[int, str] = field(default_factory=dict)


_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_LINKAGE = r"(?:\.(?:visible|extern|weak|common)\s+)*"
_STATEMENT = re.compile(
    r"\s*(?:(?P<line>\.(?:loc|file|version|target|address_size)\s[^\n]*)"
    r"|(?P<section>\.section\s[^{]*\{[^}]*\})"
    rf"|(?P<function>{_LINKAGE}\.(?:entry|func)\b[^{{;]*[{{;])"
    r"|(?P<brace>[{}])|(?P<label>[\w$%]+)\s*:(?!:)|(?P<plain>[^;]*);)"
)
_FUNCTION = re.compile(
    rf"{_LINKAGE}\.\w+\s*(?:\((?P<results>[^)]*)\))?\s*(?P<name>[\w$]+)\s*"
    r"(?:\((?P<parameters>[^)]*)\))?(?P<limits>[^{;]*)[{;]"
)
_DECLARATION = re.compile(
    rf"{_LINKAGE}\.(?P<space>reg|param|local|shared|global|const)"
    r"(?P<traits>(?:\s*\.(?:align\s+\d+|attribute\(\.managed\)|\w+))+)"
    r"\s*(?P<names>[^=]+)(?:=(?P<initial>.*))?",
    re.DOTALL,
)
_TYPE = re.compile(r"\.(pred|(?:[bsuf]|bf)(\d+)(x2)?)\b")
_NAME = re.compile(r"([\w$%]+)\s*(<\d+>)?((?:\s*\[\d*\])*)")
_INSTRUCTION = re.compile(r"(?:@\s*(!?\s*[\w$%]+)\s+)?([a-z][\w.:]*)\s*(.*)", re.DOTALL)
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,\s][^,]*")
_PLACE = re.compile(r"(?:\.loc|inlined_at)\s+(\d+)\s+(\d+)\s+(\d+)")


def parse(text: str) -> Module:
    return _Parser().parse(_COMMENT.sub(lambda match: match[1] or "", text).rstrip())


def split(operands: str) -> list[str]:
    return [operand.strip() for operand in _OPERAND.findall(operands)]


class _Parser:
    def __init__(self) -> None:
        self._module = Module()
        self._scope: Scope = ChainMap()
        self._function = Function("", [], [], {})
        self._numbers = count()
        self._lines: tuple[Line, ...] = ()
        self._inlined: dict[tuple[str, ...], tuple[Line, ...]] = {}

    def parse(self, text: str) -> Module:
        position = 0
        while position < len(text):
            match = _STATEMENT.match(text, position)
            if match is None or match.lastgroup is None:
                raise Unsupported(f"the PTX `{text[position:].strip()[:60]}`")
            position = match.end()
            if match.lastgroup != "section":  # for debuggers
                getattr(self, f"_read_{match.lastgroup}")(match[match.lastgroup].strip())
        return self._module

    def _read_line(self, text: str) -> None:
        directive, value, *rest = text.split(maxsplit=2)
        if directive == ".loc":
            here, *caller = _PLACE.findall(text)
            self._lines = ((int(here[0]), int(here[1])),)
            for place in caller:
                self._lines += self._inlined.get(place, ((int(place[0]), int(place[1])),))
            self._inlined[here] = self._lines
        elif directive == ".file":
            self._module.files[int(value)] = rest[0].split('"')[1]
        elif directive == ".target":
            self._module.target = value.rstrip(",")
        elif directive == ".address_size" and value != "64":
            raise Unsupported(f"addresses of {value} bits")

    def _read_function(self, text: str) -> None:
        match = _FUNCTION.fullmatch(text)
        if match is None:
            raise Unsupported(f"the function `{text[:60]}`")
        if text.endswith(";"):
            return
        self._scope, self._lines = self._scope.new_child(), ()
        parameters, results = (
            [variable for part in split(match[name] or "") for variable in self._declare(part)]
            for name in ("parameters", "results")
        )
        limits = {
            name: [int(number) for number in re.findall(r"\d+", numbers)]
            for name, numbers in re.findall(r"\.(\w+)([\d\s,]*)", match["limits"])
        }
        self._function = Function(match["name"], parameters, results, limits)
        self._module.functions[match["name"]] = self._function

    def _read_brace(self, brace: str) -> None:
        self._scope = self._scope.new_child() if brace == "{" else self._scope.parents

    def _read_label(self, name: str) -> None:
        self._scope[name] = label = Label(next(self._numbers))
        self._function.body.append(label)

    def _read_plain(self, text: str) -> None:
        body = self._function.body
        if match := _INSTRUCTION.fullmatch(text):
            guard, opcode, operands = match.groups()
            body.append(Instruction(opcode, split(operands), guard, self._scope, self._lines))
        elif text.startswith(".branchtargets") and isinstance(body[-1], Label):
            body[-1].targets = split(text.removeprefix(".branchtargets"))
        elif text and not text.startswith((".pragma", ".callprototype")):
            declared = self._declare(text)
            if len(self._scope.maps) == 1:
                self._module.variables.update({variable.name: variable for variable in declared})

    def _declare(self, text: str) -> list[Variable]:
        match = _DECLARATION.fullmatch(text)
        kind = match and _TYPE.search(match["traits"])
        if not match or not kind or re.search(r"\.v\d", match["traits"]):
            raise Unsupported(f"the declaration `{text[:60]}`")
        bits = int(kind[2] or 8) * (2 if kind[3] else 1)
        stated = re.search(r"\.align\s+(\d+)", match["traits"].partition(".ptr")[0])
        alignment = int(stated[1]) if stated else bits // 8
        initial = split(re.sub("[{}]", "", match["initial"] or ""))
        declared = []
        for name, numbered, extents in _NAME.findall(match["names"]):
            length = prod(int(n or len(initial)) for n in re.findall(r"\[(\d*)\]", extents))
            size, number = length * bits // 8, next(self._numbers)
            variable = Variable(
                name, number, match["space"], bits, size, alignment, kind[1], initial
            )
            self._scope[f"{name}<>" if numbered else name] = variable
            declared.append(variable)
        return declared
