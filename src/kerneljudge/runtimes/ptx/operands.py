"""Operands as C: registers, constants and addresses, and values of each type in them."""

import re
import struct
from collections import Counter
from dataclasses import dataclass, field

from kerneljudge.runtimes.ptx.parser import Label, Scope, Variable
from kerneljudge.runtimes.runs import Unsupported

WINDOW_BITS = 24  # each shared variable has a window of addresses, as in engine/memory.c

# The bits of exponent and of mantissa.
FORMATS = {"f16": (5, 10), "bf16": (8, 7), "e4m3": (4, 3), "e5m2": (5, 2), "f32": (8, 23)}

_SPECIAL = {
    **{
        f"%{name}.{axis}": f"{array}[{index}]"
        for name, array in (
            ("tid", "t->tid"),
            ("ntid", "launch.block"),
            ("ctaid", "launch.ctaid"),
            ("nctaid", "launch.grid"),
        )
        for index, axis in enumerate("xyz")
    },
    "%laneid": "t->lane",
    "%warpid": "(t->index / 32)",
    "%lanemask_eq": "(1u << t->lane)",
    "%lanemask_lt": "((1u << t->lane) - 1)",
    "%lanemask_le": "((2u << t->lane) - 1)",
    "%lanemask_ge": "(~0u << t->lane)",
    "%lanemask_gt": "(~1u << t->lane)",
    "%dynamic_smem_size": "launch.dynamic_shared",
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer"), "(launch.changes++, launch.work)"),
    "WARP_SZ": "32",
}


def width(kind: str) -> int:
    """In bits."""
    element = kind.removesuffix("x2")
    bits = 8 if element in ("pred", "e4m3", "e5m2") else int(element.lstrip("bsutf"))
    return bits * (2 if element != kind else 1)


def c_type(kind: str) -> str:
    """Floats narrower than float32 are computed in double, and rounded once."""
    if kind[0] in "su":
        return kind
    if kind == "pred" or (kind[1:].isdigit() and kind[0] == "b"):
        return f"u{width(kind)}"
    return "float" if kind in ("f32", "tf32") else "double"


def decode(bits: str, kind: str) -> str:
    if kind == "tf32":  # tensor cores ignore the low bits
        return f"F32({bits} & 0xffffe000)"
    if kind in ("f32", "f64"):
        return f"{kind.upper()}({bits})"
    if kind in FORMATS:
        return f"widen({bits}, {FORMATS[kind][0]}, {FORMATS[kind][1]})"
    return f"({c_type(kind)})({bits})"


def encode(value: str, kind: str, rounding: str = "rn", finite: bool = False) -> str:
    if kind == "f64" or (kind == "f32" and rounding == "rn"):
        return f"B{width(kind)}({value})"
    if kind == "tf32":
        return f"(narrow({value}, 8, 10, {rounding.upper()}, {finite:d}) << 13)"
    if kind in FORMATS:
        exponent, mantissa = FORMATS[kind]
        return f"narrow({value}, {exponent}, {mantissa}, {rounding.upper()}, {finite:d})"
    return f"({c_type(kind)})({value})"


def constant(text: str, kind: str) -> int | None:
    """Its bits, as an operand of that type. None if it is no constant."""
    if match := re.fullmatch(r"(-?)(0[xX][\da-fA-F]+|0[bB][01]+|[1-9]\d*|0)U?", text):
        value: float = int(match[1] + match[2], 0)
        if kind not in ("f32", "f64"):
            return int(value) % 2**64
    elif re.fullmatch(r"0[fF][\da-fA-F]{8}|0[dD][\da-fA-F]{16}", text):
        if kind != ("f64" if len(text) == 10 else "f32"):
            return int(text[2:], 16)
        (value,) = struct.unpack(">f" if len(text) == 10 else ">d", bytes.fromhex(text[2:]))
    elif re.fullmatch(r"-?(\d+\.\d*|\.\d+)([eE][-+]?\d+)?", text) and kind in ("f32", "f64"):
        value = float(text)
    else:
        return None
    return int.from_bytes(struct.pack(">f" if kind == "f32" else ">d", value))


def elements(operand: str) -> list[str]:
    """Of a vector in braces. Anything else is its own one element."""
    return [part.strip() for part in operand.strip("{}()").split(",") if part.strip()]


@dataclass
class Layout:
    """Where a kernel's variables lie. Each gets its place when it is first named."""

    parameters: dict[Variable, int] = field(default_factory=dict)  # offsets
    shared: list[Variable] = field(default_factory=list)  # by window; size 0 is dynamic
    symbols: list[Variable] = field(default_factory=list)  # global and constant
    local: dict[tuple[int, Variable], int] = field(default_factory=dict)
    local_bytes: int = 0
    registers: dict[str, int] = field(default_factory=dict)  # the bits of each

    def window(self, variable: Variable) -> int:
        for index, other in enumerate(self.shared):
            if other is variable or other.size == variable.size == 0:
                return index
        if len(self.shared) == 254:
            raise Unsupported("more than 254 shared variables")
        self.shared.append(variable)
        return len(self.shared) - 1

    def local_offset(self, frame: int, variable: Variable) -> int:
        if (frame, variable) not in self.local:
            self.local[frame, variable] = self.local_bytes
            self.local_bytes += -(-variable.size // 16) * 16
        return self.local[frame, variable]


@dataclass
class Frame:
    """The names of the kernel, or of one call in it. Calls are inlined."""

    layout: Layout
    number: int = 0
    bound: dict[Variable, str] = field(default_factory=dict)  # parameters, by address
    scope: Scope = field(default_factory=Scope)
    mentions: Counter[str] = field(default_factory=Counter)  # of each name, in operands

    def is_read(self, result: str) -> bool:
        return result != "_" and self.mentions[result] > 1

    def is_predicate(self, operand: str) -> bool:
        register = self.register(operand)
        return register is not None and self.layout.registers[register] == 8

    def label(self, name: str) -> Label:
        label = self.scope.get(name)
        if not isinstance(label, Label):
            raise Unsupported(f"a branch to {name}")
        return label

    def register(self, name: str) -> str | None:
        stem = name.rstrip("0123456789")
        for names in self.scope.maps:
            variable = names.get(name) or (names.get(f"{stem}<>") if stem != name else None)
            if isinstance(variable, Variable) and variable.space == "reg":
                if variable.bits > 64:
                    raise Unsupported(f"a register of {variable.bits} bits")
                register = f"r{self.number}_{variable.number}_{name[len(variable.name) :]}"
                self.layout.registers[register] = variable.bits
                return register
        return None

    def bits(self, operand: str, kind: str = "b64") -> str:
        if operand.startswith("!"):
            return f"!{self.bits(operand[1:].strip())}"
        if register := self.register(operand):
            return register
        if (number := constant(operand, kind)) is not None:
            return f"{number != 0:d}" if kind == "pred" else f"{number:#x}ull"
        if operand in _SPECIAL:
            return _SPECIAL[operand]
        base, plus, offset = operand.partition("+")
        if plus:
            return f"({self.bits(base.strip())} + {self.bits(offset.strip())})"
        variable = self.scope.get(operand)
        if not isinstance(variable, Variable):
            raise Unsupported(f"the operand {operand}")
        return self._address_of(variable)

    def value(self, operand: str, kind: str) -> str:
        return decode(self.bits(operand, kind), kind)

    def assign(self, operand: str, bits: str) -> str:
        if operand == "_":
            return f"(void)({bits});"
        register = self.register(operand)
        if register is None:
            raise Unsupported(f"the destination {operand}")
        return f"SET({register}, {bits});"

    def address(self, operand: str, space: str | None) -> str:
        """As a generic address, which those of every space but the shared one are already."""
        inner = operand.strip("[] ")
        named = self.scope.get(inner.partition("+")[0].strip())
        if isinstance(named, Variable) and named.space == "shared":
            space = "shared"
        if space and space.startswith("shared"):
            return f"(SHARED + (u32)({self.bits(inner)}))"
        return self.bits(inner)

    def _address_of(self, variable: Variable) -> str:
        layout = self.layout
        if variable in self.bound:
            return self.bound[variable]
        if variable in layout.parameters:
            return f"(launch.parameters + {layout.parameters[variable]})"
        if variable.space == "shared":
            return f"{layout.window(variable) + 1 << WINDOW_BITS:#x}ull"
        if variable.space in ("local", "param"):
            return f"(LOCAL + {layout.local_offset(self.number, variable)})"
        if variable not in layout.symbols:
            layout.symbols.append(variable)
        return f"launch.symbols[{layout.symbols.index(variable)}]"
