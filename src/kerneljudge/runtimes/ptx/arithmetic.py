"""The instructions that compute one value from others, each as a C expression of a, b, c and d."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from kerneljudge.runtimes.ptx.operands import FORMATS, Frame, c_type, decode, encode, width
from kerneljudge.runtimes.runs import Unsupported

# In a pattern, these stand for the modifiers and types that may be there. A dot is a dot.
_PARTS = {
    "INT": "(?P<t>[su](?:16|32|64)|[su]16x2)",
    "BITS": "(?P<t>b16|b32|b64|pred)",
    "WORD": "(?P<t>[bsu](?:32|64))",
    "FLOAT": "(?P<t>f32|f64|b?f16|b?f16x2|f32x2)",
    "ANY": "(?P<t>[bsu](?:16|32|64)|f32|f64|b?f16|b?f16x2)",
    "ROUND": "(?:.(?P<rounding>r[nzmp]))?",
    "FLAGS": "(?:.(?:ftz|sat|relu))*",
    "COMPARE": "(?P<compare>[a-z]+)(?:.(?P<join>and|or|xor))?",
}
_COMPARISONS = {
    **{"eq": "a == b", "ne": "(a < b || a > b)", "equ": "!(a < b || a > b)", "neu": "a != b"},
    **{"lt": "a < b", "le": "a <= b", "gt": "a > b", "ge": "a >= b"},
    **{"lo": "a < b", "ls": "a <= b", "hi": "a > b", "hs": "a >= b"},
    **{"ltu": "!(a >= b)", "leu": "!(a > b)", "gtu": "!(a <= b)", "geu": "!(a < b)"},
    **{"num": "(a == a && b == b)", "nan": "(a != a || b != b)"},
}
_JOINS = {"and": "&", "or": "|", "xor": "^"}
_ROUND_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


@dataclass(frozen=True)
class Rule:
    """`types` are of the result and then each operand. `t` is the instruction's, and `w` twice as
    wide, and `b` its bits. `directed` is the same as a call of `directed`, for other roundings."""

    pattern: str
    expression: str
    types: str = ""
    directed: str = ""


_HIGH = "({sign}128)a * b >> {bits}"
_PRODUCT24 = "(s64)extract(a, 0, 24, 32, {signed}) * (s64)extract(b, 0, 24, 32, {signed})"
_RULES = [
    Rule("add.INT", "a + b"),
    Rule("sub.INT", "a - b"),
    Rule("add.sat.(?P<t>s32)", "CLAMP((s64)a + b, INT32_MIN, INT32_MAX)"),
    Rule("sub.sat.(?P<t>s32)", "CLAMP((s64)a - b, INT32_MIN, INT32_MAX)"),
    Rule("mul.lo.INT", "a * b"),
    Rule("mul.hi.INT", _HIGH),
    Rule("mul.wide.INT", "({sign}64)a * b", "w t t"),
    Rule("mad.lo.INT", "a * b + c"),
    Rule("mad.hi.INT", f"({_HIGH}) + c"),
    Rule("mad.wide.INT", "({sign}64)a * b + c", "w t t w"),
    Rule("mul24.lo.INT", _PRODUCT24),
    Rule("mad24.lo.INT", f"{_PRODUCT24} + c"),
    Rule("sad.INT", "(a < b ? b - a : a - b) + c"),
    # Division by zero does not trap on a GPU, and its result is unspecified.
    Rule("div.INT", "!b ? -1 : {signed} && b == -1 ? -a : a / b"),
    Rule("rem.INT", "!b ? -1 : {signed} && b == -1 ? 0 : a % b"),
    Rule("abs.INT", "a < 0 ? -a : a"),
    Rule("neg.INT", "-a"),
    Rule("min.INT", "MIN(a, b)"),
    Rule("max.INT", "MAX(a, b)"),
    Rule("add.cc.WORD", "carried(t, (u128)a + b, {bits})", "b b b"),
    Rule("addc.cc.WORD", "carried(t, (u128)a + b + t->carry, {bits})", "b b b"),
    Rule("addc.WORD", "a + b + t->carry"),
    Rule("sub.cc.WORD", "carried(t, (u128)a - b, {bits})", "b b b"),
    Rule("subc.cc.WORD", "carried(t, (u128)a - b - t->carry, {bits})", "b b b"),
    Rule("subc.WORD", "a - b - t->carry"),
    Rule("mad.lo.cc.WORD", "carried(t, (u128)(a * b) + c, {bits})", "b b b b"),
    Rule("madc.lo.cc.WORD", "carried(t, (u128)(a * b) + c + t->carry, {bits})", "b b b b"),
    Rule("mad.hi.cc.(?P<t>u32|u64)", f"carried(t, ({_HIGH}) + c, {{bits}})"),
    Rule("madc.hi.cc.(?P<t>u32|u64)", f"carried(t, ({_HIGH}) + c + t->carry, {{bits}})"),
    Rule("madc.lo.WORD", "a * b + c + t->carry"),
    Rule("madc.hi.WORD", f"({_HIGH}) + c + t->carry"),
    Rule("dp4a.(?P<t>[su]32).s32", "c + dot(a, b, {signed}, true)"),
    Rule("dp4a.(?P<t>[su]32).u32", "c + dot(a, b, {signed}, false)"),
    Rule("and.BITS", "a & b"),
    Rule("or.BITS", "a | b"),
    Rule("xor.BITS", "a ^ b"),
    Rule("cnot.BITS", "!a"),
    Rule("not.(?P<t>pred)", "!a"),
    Rule("not.BITS", "~a"),
    Rule("shl.BITS", "b < {bits} ? a << b : 0", "t t u32"),
    Rule("shr.(?P<t>s16|s32|s64)", "a >> MIN(b, {bits} - 1)", "t t u32"),
    Rule("shr.(?P<t>[bu](?:16|32|64))", "b < {bits} ? a >> b : 0", "t t u32"),
    Rule("shf.l.wrap.WORD", "((u64)b << 32 | a) << (c & 31) >> 32"),
    Rule("shf.l.clamp.WORD", "((u64)b << 32 | a) << MIN(c, 32) >> 32"),
    Rule("shf.r.wrap.WORD", "((u64)b << 32 | a) >> (c & 31)"),
    Rule("shf.r.clamp.WORD", "((u64)b << 32 | a) >> MIN(c, 32)"),
    Rule("lop3.WORD", "lookup3(a, b, c, d)"),
    Rule("prmt.WORD", "permute(a, b, c)"),
    Rule("popc.WORD", "__builtin_popcountll(a)", "u32 t"),
    Rule("clz.WORD", "leading_zeros(a, {bits})", "u32 t"),
    Rule("bfind.WORD", "{bits} - 1 - leading_zeros(a < 0 ? ~a : a, {bits})", "u32 t"),
    Rule("bfind.shiftamt.(?P<t>u32|u64)", "a ? leading_zeros(a, {bits}) : -1", "u32 t"),
    Rule("brev.WORD", "reverse(a, {bits})"),
    Rule("bfe.WORD", "extract(a, b, c, {bits}, {signed})", "t b u32 u32"),
    Rule("bfi.WORD", "insert(a, b, c, d, {bits})", "t t t u32 u32"),
    Rule("selp.ANY", "c ? a : b", "b b b pred"),
    Rule("setp.COMPAREFLAGS.(?P<t>[bsu]\\d+|b?f\\d+)", "{test}", "pred t t pred"),
    Rule("set.COMPAREFLAGS.[su]32.(?P<t>[bsu]\\d+|b?f\\d+)", "-({test})", "s32 t t pred"),
    Rule("set.COMPAREFLAGS.[su]32.(?P<t>b?f16x2)", "-({test})", "s16 t t pred"),
    Rule("set.COMPAREFLAGS.(?P<r>f32|b?f16)(?:x2)?.ANY", "{test}", "r t t pred"),
    Rule("addROUNDFLAGS.FLOAT", "a + b", directed="'+', a, 1, b"),
    Rule("subROUNDFLAGS.FLOAT", "a - b", directed="'+', a, 1, -b"),
    Rule("mulROUNDFLAGS.FLOAT", "a * b", directed="'*', a, b, 0"),
    Rule("(?:fma|mad)ROUNDFLAGS.FLOAT", "MATH(fma, a, b, c)", directed="'+', a, b, c"),
    Rule("div.approxFLAGS.FLOAT", "a * flush32(1 / b)"),
    Rule("div(?:.full)?ROUNDFLAGS.FLOAT", "a / b", directed="'/', a, b, 0"),
    Rule("rcp(?:.approx)?ROUNDFLAGS.FLOAT", "1 / a", directed="'/', 1, a, 0"),
    Rule("sqrt(?:.approx)?ROUNDFLAGS.FLOAT", "MATH(sqrt, a)", directed="'r', a, 0, 0"),
    Rule("rsqrt.approxFLAGS.FLOAT", "1 / __builtin_sqrt(a)"),
    Rule("(?P<name>sin|cos|tanh).approxFLAGS.FLOAT", "MATH({name}, a)"),
    Rule("ex2.approxFLAGS.FLOAT", "MATH(exp2, a)"),
    Rule("lg2.approxFLAGS.FLOAT", "MATH(log2, a)"),
    Rule("absFLAGS.FLOAT", "MATH(fabs, a)"),
    Rule("negFLAGS.FLOAT", "-a"),
    Rule("copysign.FLOAT", "MATH(copysign, b, a)"),
    Rule("minFLAGS.FLOAT", "FMIN(a, b)"),
    Rule("maxFLAGS.FLOAT", "FMAX(a, b)"),
    Rule("minFLAGS.NaN.FLOAT", "IS_NAN(a) || IS_NAN(b) ? NOT_A_NUMBER : FMIN(a, b)"),
    Rule("maxFLAGS.NaN.FLOAT", "IS_NAN(a) || IS_NAN(b) ? NOT_A_NUMBER : FMAX(a, b)"),
    Rule("testp.finite.FLOAT", "!!__builtin_isfinite(a)", "pred t"),
    Rule("testp.infinite.FLOAT", "!!__builtin_isinf(a)", "pred t"),
    Rule("testp.number.FLOAT", "!IS_NAN(a)", "pred t"),
    Rule("testp.notanumber.FLOAT", "IS_NAN(a)", "pred t"),
    Rule("cvta(?:.to)?.(?:global|local|const|param).(?P<t>u64)", "a"),
    Rule("cvta.shared(?:::cta)?.(?P<t>u64)", "SHARED + a"),
    Rule("cvta.to.shared(?:::cta)?.(?P<t>u64)", "a - SHARED"),
    Rule("isspacep.(?P<space>shared|local)", "TAG(a) == TAG({SPACE})", "pred u64"),
    Rule("isspacep.global", "TAG(a) != TAG(SHARED) && TAG(a) != TAG(LOCAL)", "pred u64"),
]


def compile_pattern(pattern: str, parts: dict[str, str]) -> re.Pattern[str]:
    for name, part in parts.items():
        pattern = pattern.replace(name, part)
    return re.compile(pattern.replace(".", r"\."))


@cache
def _patterns() -> list[tuple[re.Pattern[str], Rule]]:
    return [(compile_pattern(rule.pattern, _PARTS), rule) for rule in _RULES]


@cache
def _find(opcode: str) -> tuple[Rule, dict[str, str]]:
    for pattern, rule in _patterns():
        if match := pattern.fullmatch(opcode):
            return rule, {name: part for name, part in match.groupdict().items() if part}
    raise Unsupported(f"the instruction {opcode}")


def compute(frame: Frame, opcode: str, operands: list[str]) -> str:
    """The C for an instruction of the table."""
    rule, parts = _find(opcode)
    result, *sources = operands
    whole = parts.get("t", "u64")
    kind, rounding = whole.removesuffix("x2"), parts.get("rounding", "rn")
    bits = width(kind)
    named = {"t": kind, "w": f"{kind[0]}{2 * bits}", "b": f"b{bits}", "r": parts.get("r", "")}
    types = [named.get(name, name) for name in rule.types.split()] or [kind] * len(operands)
    expression = _expression(rule, parts, kind, rounding)
    if len(sources) > len(set(re.findall(r"\b[a-d]\b", expression))):
        raise Unsupported(f"{opcode} with {len(sources)} operands")
    flags = opcode.split(".")

    def element(shift: int) -> str:
        inputs = ""
        for name, source, of in zip("abcd", sources, types[1:], strict=False):
            packed = frame.bits(source, whole if of == named["b"] else of)
            value = decode(f"{packed} >> {shift}" if shift and of != "pred" else packed, of)
            inputs += f"{c_type(of)} {name} = {_flushed(value, of, flags)}; "
        return f"({{ {inputs}{_rounded(expression, types[0], rounding, flags)}; }})"

    if whole != kind:
        return frame.assign(result, f"(u{bits}){element(0)} | (u64){element(bits)} << {bits}")
    first, bar, second = result.partition("|")
    if bar and "join" in parts:
        raise Unsupported(f"{opcode} with two results")
    code = frame.assign(first.strip(), element(0))
    return code + (frame.assign(second.strip(), f"!{frame.bits(first.strip())}") if bar else "")


def _expression(rule: Rule, parts: dict[str, str], kind: str, rounding: str) -> str:
    test = ""
    if "compare" in parts:
        test = _COMPARISONS[parts["compare"]]
        if "join" in parts:
            test = f"({test}) {_JOINS[parts['join']]} c"
    if rule.directed and (rounding != "rn" or kind in ("f16", "bf16")):
        function = "directed" if kind == "f64" else "unrounded"
        return f"{function}({rule.directed}, {rounding.upper()})"
    signed, space = int(kind[0] == "s"), parts.get("space", "").upper()
    return rule.expression.format(
        **parts, test=test, bits=width(kind), signed=signed, sign="us"[signed], SPACE=space
    )


def _flushed(value: str, kind: str, flags: list[str]) -> str:
    if "ftz" not in flags or kind not in ("f32", "f16", "bf16"):
        return value
    if kind == "f32":
        return f"flush32({value})"
    return f"flush({value}, {'0x1p-14' if kind == 'f16' else '0x1p-126'})"


def _rounded(value: str, kind: str, rounding: str, flags: list[str]) -> str:
    """The bits of a result, after what the instruction's flags ask for."""
    if kind != "f64" and kind != "tf32" and kind not in FORMATS:
        return encode(value, kind)
    for flag, function in (("sat", "saturate"), ("relu", "relu")):
        if flag in flags:
            value = f"{function}({value})"
    bits = encode(value, kind, rounding, finite="satfinite" in flags)
    if "ftz" in flags and kind in ("f32", "f16", "bf16"):
        return encode(_flushed(decode(bits, kind), kind, flags), kind)
    return bits


_NUMBER = r"[su](?:8|16|32|64)|t?f32|f64|(?:b?f16|e4m3|e5m2)(?:x2)?"
_CONVERT = re.compile(
    r"cvt(?:\.(?:(?P<whole>r[nzmp]i)|(?P<rounding>r[nzmp]|rna)|ftz|sat|relu|satfinite))*"
    rf"\.(?P<to>{_NUMBER})\.(?P<of>{_NUMBER})"
)


def convert(frame: Frame, opcode: str, operands: list[str]) -> str:
    match = _CONVERT.fullmatch(opcode)
    if match is None:
        raise Unsupported(f"the instruction {opcode}")
    result, *sources = operands
    to, of = match["to"].removesuffix("x2"), match["of"].removesuffix("x2")
    element = _conversion(opcode, to, of, match["whole"], match["rounding"] or "rn")
    if to == match["to"]:
        return frame.assign(result, element(frame.bits(sources[0], of)))
    low = frame.bits(sources[-1], of)
    high = f"{low} >> {width(of)}" if of != match["of"] else frame.bits(sources[0], of)
    return frame.assign(result, f"{element(low)} | {element(high)} << {width(to)}")


def _conversion(
    opcode: str, to: str, of: str, whole: str | None, rounding: str
) -> Callable[[str], str]:
    flags, value = opcode.split("."), "a"
    from_integer, to_integer = of[0] in "su", to[0] in "su"
    if whole:
        value = f"MATH({_ROUND_TO_WHOLE[whole]}, a)"
    if to_integer and (not from_integer or "sat" in flags):
        most = 2 ** (width(to) - (to[0] == "s")) - 1
        least = -most - 1 if to[0] == "s" else 0
        nan = 2 ** (width(to) - 1) if of == "f64" or width(to) == 64 else 0
        value = (
            f"IS_NAN(a) ? {nan}ull : {value} >= {most}.0L ? {most}ull : "
            f"{value} <= {least}.0L ? {least % 2**64}ull : (u64)({to}){value}"
        )
    elif from_integer and not to_integer and width(of) == 64 and rounding != "rn":
        mode = rounding.upper()  # each half is exact in a double
        value = f"directed('+', a >> 32, 0x1p32, (u32)a, {mode})"

    def element(bits: str) -> str:
        given = _flushed(decode(bits, of), of, flags if of == "f32" else [])
        result = _rounded(value, to, rounding, flags if to == "f32" else _without_ftz(flags))
        return f"({{ {c_type(of)} a = {given}; {result}; }})"

    return element


def _without_ftz(flags: list[str]) -> list[str]:
    return [flag for flag in flags if flag != "ftz"]
