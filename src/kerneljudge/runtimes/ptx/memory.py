"""The instructions that move data: between registers, and to and from memory."""

from kerneljudge.runtimes.ptx.operands import c_type, decode, elements, encode, width
from kerneljudge.runtimes.ptx.steps import Step, handles
from kerneljudge.runtimes.runs import Unsupported

_ORDERS = "(?P<order>volatile|relaxed|acquire|release|acq_rel)"
_TRAITS = f"(?:.(?:SPACE|{_ORDERS}|SCOPE|HINT|weak|nc|noftz|c[agsv]|lu|w[bt]|v(?P<count>[248])"
_TYPE = "(?P<type>[bsu](?:8|16|32|64)|f32|f64|b?f16|b?f16x2)"
# Of the old value a, and the operands b and c.
_ATOMICS = {
    "add": "a + b",
    "min": "MIN(a, b)",
    "max": "MAX(a, b)",
    "and": "a & b",
    "or": "a | b",
    "xor": "a ^ b",
    "inc": "a >= b ? 0 : a + 1",
    "dec": "a == 0 || a > b ? b : a - 1",
    "exch": "b",
    "cas": "a == b ? c : a",
}


@handles(f"mov.(?:{_TYPE}|pred)")
def _move(step: Step) -> str:
    frame, kind = step.frame, step.parts["type"] or "pred"
    results, sources = map(elements, step.operands)
    size = width(kind) // len(sources)
    parts = [f"(u64)(u{size})({frame.bits(source, kind)})" for source in sources]
    whole = " | ".join(f"{part} << {index * size}" for index, part in enumerate(parts))
    size = width(kind) // len(results)
    moves = [frame.assign(r, f"(u{size})(all >> {i * size})") for i, r in enumerate(results)]
    return f"u64 all = {whole}; {' '.join(moves)}"


def _in_step(step: Step) -> str:
    """Lanes keep in step over such accesses, and a thread that polls lets others run."""
    if not step.parts["order"]:
        return ""
    step.work += 4
    return step.wait("IN_STEP")


@handles(f"ldu?{_TRAITS}))*.{_TYPE}")
def _load(step: Step) -> str:
    frame, kind, results = step.frame, step.parts["type"], elements(step.operands[0])
    address = frame.address(step.operands[1], step.parts["space"])
    element = kind if kind[0] == "s" else f"u{width(kind)}"
    size = len(results) * width(kind) // 8
    if address.lstrip("(").startswith("launch.parameters"):  # by name, so it needs no check
        pointer = f"(void *)({address} << 16 >> 16)"
    else:
        pointer = f"load(t, {address}, {size}, {step.site})"
        step.work += 2 + size / 4
    code = f"{_in_step(step)} const {element} *data = {pointer};"
    order = step.parts["order"]
    if order == "volatile":  # in shared memory it stands for lanes in step, not for a flag
        code += f"if (TAG({address}) != TAG(SHARED)) order(t, {address});"
    elif order:
        code += f"order(t, {address});"
    return code + " ".join(frame.assign(r, f"data[{i}]") for i, r in enumerate(results))


@handles(f"st{_TRAITS}))*.{_TYPE}")
def _store(step: Step) -> str:
    frame, kind = step.frame, step.parts["type"]
    address = frame.address(step.operands[0], step.parts["space"])
    values = [frame.bits(source, kind) for source in elements(step.operands[1])]
    if kind in ("b64", "u64", "s64") and step.parts["space"] == "global":
        values = [f"untagged({value})" for value in values]
    size = len(values) * width(kind) // 8
    step.stores, step.work = (step.parts["space"], size), 4 + size
    access = {"": "STORE", "volatile": f"TAG({address}) == TAG(SHARED) ? STORE : ATOMIC"}
    data = f"(u{width(kind)}[]){{{', '.join(values)}}}"
    how = access.get(step.parts["order"], "ATOMIC")
    return f"{_in_step(step)} store(t, {address}, {size}, {step.site}, {data}, {how});"


@handles(f"(?P<name>atom|red){_TRAITS}|(?P<operation>{'|'.join(_ATOMICS)})))*.{_TYPE}")
def _atomic(step: Step) -> str:
    frame, whole, operation = step.frame, step.parts["type"], step.parts["operation"]
    result, place, *operands = (["_"] if step.parts["name"] == "red" else []) + step.operands
    kind = whole.removesuffix("x2")
    if c_type(kind) in ("float", "double") and operation != "add":
        raise Unsupported(f"the instruction {step.opcode}")
    bits, packed = width(kind), width(whole) // width(kind)
    vectors = [elements(operand) for operand in operands[: 2 if operation == "cas" else 1]]
    size = len(vectors[0]) * width(whole) // 8
    step.stores, step.work = (step.parts["space"], size), 6 + size
    address = frame.address(place, step.parts["space"])
    code = f"u{width(whole)} *data = atomic(t, {address}, {size}, {step.site}), old, new;"
    if any(frame.is_read(name) for name in elements(result)):
        # Others get their turn first, since the thread may be waiting for a lock.
        code = f"{step.wait('IN_STEP')} {code} order(t, {address});"
    for index, sources in enumerate(zip(*vectors, strict=True)):
        code += f"old = data[{index}], new = 0;"
        for shift in range(0, packed * bits, bits):
            given = ["old", *(frame.bits(source, kind) for source in sources)]
            values = (decode(f"{value} >> {shift}", kind) for value in given)
            inputs = ", ".join(f"{n} = {value}" for n, value in zip("abc", values, strict=False))
            updated = encode(_ATOMICS[operation], kind)
            code += f"{{ {c_type(kind)} {inputs}; new |= (u64)(u{bits}){updated} << {shift}; }}"
        code += f"data[{index}] = new;"
        if result != "_":
            code += frame.assign(elements(result)[index], "old")
    return code


@handles("cp.async.c[ag].shared(?:::cta)?.global(?:.HINT)*")
def _copy_async(step: Step) -> str:
    frame, (to, source, size, *rest) = step.frame, step.operands
    if "cache_hint" in step.opcode:
        rest.pop()
    filled = frame.bits(rest[0] if rest else size)
    if rest and frame.is_predicate(rest[0]):  # to ignore the source
        filled = f"{filled} ? 0 : {frame.bits(size)}"
    step.stores, step.work = ("shared", 4), 60
    addresses = f"{frame.address(to, 'shared')}, {frame.address(source, 'global')}"
    return f"copy_async(t, {addresses}, {frame.bits(size)}, {filled}, {step.site});"


@handles("cp.async.(?P<what>commit_group|wait_group|wait_all)")
def _copy_groups(step: Step) -> str:
    if step.parts["what"] == "wait_group":
        return f"await_copies(t, {step.frame.bits(step.operands[0])});"
    return "t->copy_group++;" + ("await_copies(t, 0);" if step.parts["what"] == "wait_all" else "")


@handles("createpolicy.fractional(?:.HINT)+.b64")
def _cache_policy(step: Step) -> str:
    return step.frame.assign(step.operands[0], "0")


@handles("membar.(?:cta|gl|sys)|fence(?:.(?:sc|acq_rel|acquire|release|SCOPE))+|nanosleep.u32")
@handles("prefetchu?(?:.(?:global|local|L1|L2|HINT))+|griddepcontrol.(?:wait|launch_dependents)")
def _nothing(step: Step) -> str:
    """Accesses are made in order here, caches do not exist, and launches do not overlap."""
    return ""
