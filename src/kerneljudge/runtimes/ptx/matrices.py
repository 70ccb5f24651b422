"""The instructions of the tensor cores, whose matrices are spread over a warp's registers.

Each register holds a few neighbours along one axis, and four lanes in a row hold the next ones.
So the 32 lanes hold a tile with eight lines, and a lane's further registers are further tiles.
That is the layout specified for `mma`. That of `wmma` is unspecified, and follows it here.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from kerneljudge.runtimes.ptx.operands import decode, elements, encode, width
from kerneljudge.runtimes.ptx.steps import Step, handles
from kerneljudge.runtimes.runs import Unsupported

_SHAPE = r"m(?P<m>\d+)n(?P<n>\d+)k(?P<k>\d+)"
_TYPE = "(?:b?f16|t?f32|f64|[su]8|s32|e4m3|e5m2)"
_TYPES = f"(?P<types>(?:.{_TYPE})+)"


@dataclass
class _Element:
    register: str
    shift: int  # of its bits in the register
    row: str
    column: str


def _fragment(step: Step, matrix: str, operand: str, kind: str) -> Iterator[_Element]:
    """What a lane holds of the matrix a, b or c."""
    m, n, k = (int(step.parts[size]) for size in "mnk")
    packed = max(1, 32 // width(kind))
    run = 2 if matrix == "c" else packed  # the neighbours that a lane holds
    lines, length = {"a": (m, k), "b": (n, k), "c": (m, n)}[matrix]
    down, along = lines // 8, length // (4 * run)
    registers = elements(operand)
    if not along or len(registers) * packed % (down * along * run):
        raise Unsupported(f"the instruction {step.opcode}")
    for index in range(len(registers) * packed):
        tile = index // run % (down * along)  # wmma keeps some twice
        i, j = divmod(tile, along) if matrix == "b" else divmod(tile, down)[::-1]
        line = f"(t->lane / 4 + {8 * i})"
        place = f"(t->lane % 4 * {run} + {4 * run * j + index % run})"
        row, column = (place, line) if matrix == "b" else (line, place)
        yield _Element(registers[index // packed], index % packed * width(kind), row, column)


def _set_fragment(step: Step, fragment: list[_Element], values: list[str], kind: str) -> str:
    """No register is set until all values are known, since they may be the operands too."""
    words: dict[str, list[str]] = {}
    for index, element in enumerate(fragment):
        word = f"(u64)values[{index}] << {element.shift}"
        words.setdefault(element.register, []).append(word)
    code = f"u{width(kind)} values[] = {{{', '.join(values)}}};"
    return code + " ".join(step.frame.assign(r, " | ".join(parts)) for r, parts in words.items())


def _multiply(step: Step, types: list[str]) -> str:
    """The products are summed in float64 and rounded once. A GPU is a little less exact."""
    (result, a, b, c), (result_type, a_type, b_type, c_type) = step.operands, types
    m, n, k = (int(step.parts[size]) for size in "mnk")

    def value(element: _Element, kind: str) -> str:
        return decode(f"{step.frame.bits(element.register, kind)} >> {element.shift}", kind)

    code = "t->phase ^= 1; { double *a = factor(t, 0), *b = factor(t, 1);"
    for element in list(_fragment(step, "a", a, a_type))[: m * k // 32]:
        code += f"a[{element.row} * MATRIX_SIDE + {element.column}] = {value(element, a_type)};"
    for element in list(_fragment(step, "b", b, b_type))[: n * k // 32]:
        code += f"b[{element.column} * MATRIX_SIDE + {element.row}] = {value(element, b_type)};"
    sums = []
    for element in _fragment(step, "c", c, c_type):
        total = f"{value(element, c_type)} + product(t, {element.row}, {element.column}, {k})"
        if result_type == "s32":
            saturates = "satfinite" in step.opcode
            total = f"(s64)CLAMP({total}, INT32_MIN, INT32_MAX)" if saturates else f"(s64)({total})"
        sums.append(encode(total, result_type))
    step.work += (3 * (m + n) * k + m * n * k / 3) / 32
    results = list(_fragment(step, "c", result, result_type))
    return f"{code} }} {step.sync_warp()} {_set_fragment(step, results, sums, result_type)}"


@handles(f"mma.sync.aligned.{_SHAPE}.row.col(?:.satfinite)?{_TYPES}(?:.satfinite)?")
def _mma(step: Step) -> str:
    return _multiply(step, step.parts["types"].split(".")[1:])


@handles(f"wmma.mma.sync.aligned(?:.row|.col|.{_SHAPE}|.rn)+{_TYPES}(?:.satfinite)?")
def _wmma(step: Step) -> str:
    types = step.parts["types"].split(".")[1:]
    return _multiply(step, types if len(types) == 4 else [types[0], "f16", "f16", types[1]])


@handles(
    "wmma.(?:load.(?P<matrix>[abc])|store.d).sync.aligned"
    f"(?:.(?P<order>row|col)|.{_SHAPE}|.SPACE)+.(?P<type>{_TYPE})"
)
def _wmma_access(step: Step) -> str:
    frame, kind, loads = step.frame, step.parts["type"], bool(step.parts["matrix"])
    registers, place = step.operands[:2] if loads else step.operands[1::-1]
    matrix, size = step.parts["matrix"] or "c", width(kind) // 8
    by_rows = step.parts["order"] == "row"
    packed_stride = step.parts[{"a": "mk", "b": "kn", "c": "mn"}[matrix][by_rows]]
    stride = frame.bits(step.operands[2] if len(step.operands) > 2 else packed_stride)
    fragment = list(_fragment(step, matrix, registers, kind))
    # The guide asks for more alignment, but a GPU faults only if a lane's own run lacks it.
    run = size * (2 if by_rows else 1) if matrix == "c" else max(4, size)
    if matrix != "c" and by_rows != (matrix == "a"):
        run = size
    code = f"{step.sync_warp()} u64 start = {frame.address(place, step.parts['space'])};"
    code += f"u64 stride = (u64)(u32){stride} * {size};"
    code += f"if ((start | stride) % {run}) misaligned(t, start % {run} ? start : start + stride, "
    code += f"{'LOAD' if loads else 'STORE'}, {step.site});"
    accesses = []
    for element in fragment:
        outer, inner = (element.row, element.column)[:: 1 if by_rows else -1]
        accesses.append(f"t, start + {outer} * stride + {inner} * {size}, {size}, {step.site}")
    step.work += 5 * len(fragment)
    if loads:
        values = [f"*(const u{8 * size} *)load({access})" for access in accesses]
        return code + _set_fragment(step, fragment, values, kind)
    step.stores = step.parts["space"], size
    for element, access in zip(fragment, accesses, strict=True):
        value = f"{frame.bits(element.register, kind)} >> {element.shift}"
        code += f"store({access}, (u{8 * size}[]){{{value}}}, STORE);"
    return code


@handles("(?P<name>ld|st)matrix(?:.(?:sync|aligned|m8n8|x[124]|trans|SPACE))+.b16")
def _whole_matrices(step: Step) -> str:
    frame, loads = step.frame, step.parts["name"] == "ld"
    registers, place = step.operands if loads else step.operands[::-1]
    transposed = int(bool(re.search(r"\.trans\b", step.opcode)))
    code = step.sync_warp(sent=frame.address(place, step.parts["space"]))
    for index, register in enumerate(elements(registers)):
        step.work += 8
        if loads:
            code += frame.assign(register, f"load_matrix(t, {index}, {transposed}, {step.site})")
        else:
            step.stores = "shared", 2
            code += f"store_matrix(t, {index}, {transposed}, {frame.bits(register)}, {step.site});"
    return code


@handles("movmatrix.sync.aligned.m8n8.trans.b16")
def _transpose(step: Step) -> str:
    low, high = (
        f"(u16)(sent_by(t, t->lane % 4 * 8 + {4 * row} + t->lane / 8) >> t->lane / 4 % 2 * 16)"
        for row in (0, 1)
    )
    code = step.sync_warp(sent=step.frame.bits(step.operands[1]))
    return code + step.frame.assign(step.operands[0], f"{low} | (u32){high} << 16")
