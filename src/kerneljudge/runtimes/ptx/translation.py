"""A kernel as a C function, which runs one thread until it exits or must wait for others."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from math import ceil

from kerneljudge.runtimes.ptx import matrices, memory, warps  # noqa: F401 (they fill the table)
from kerneljudge.runtimes.ptx.arithmetic import compute, convert
from kerneljudge.runtimes.ptx.operands import Frame, Layout, elements
from kerneljudge.runtimes.ptx.parser import Function, Instruction, Label, Line, Module
from kerneljudge.runtimes.ptx.steps import Step, find_handler
from kerneljudge.runtimes.runs import Unsupported

_MOST_SITES = 1 << 18  # what a stamp holds
_NAME = re.compile(r"[\w$%]+")
_REGISTER = re.compile(r"\br\d+_\d+_\d*")


@dataclass
class Site:
    opcode: str
    lines: tuple[Line, ...]
    unsupported: str = ""


@dataclass
class Translation:
    layout: Layout = field(default_factory=Layout)
    sites: list[Site] = field(default_factory=lambda: [Site("", ())])
    source: str = ""
    parameter_bytes: int = 0
    register_bytes: int = 0
    # The smallest store to each space, in bytes. The history of races need be no finer.
    least_store: dict[str, int] = field(default_factory=lambda: {"shared": 4, "global": 4})


@dataclass
class _Piece:
    """The C of one instruction or label."""

    code: str
    work: float = 0
    guarded: bool = False
    starts_block: bool = False


def translate(module: Module, kernel: Function) -> Translation:
    return _Translator(module).translate(kernel)


def _give_lines(instructions: list[Instruction]) -> None:
    """The compiler drops the line of one that it moves. It gets that of its result's next use."""
    next_use: dict[str, tuple[Line, ...]] = {}
    following: tuple[Line, ...] = ()
    for instruction in reversed(instructions):
        names = _NAME.findall(" ".join(instruction.operands))
        if names and not any(number for _, number in instruction.lines):
            instruction.lines = next_use.get(names[0], following)
        following = instruction.lines
        next_use.update(dict.fromkeys(names, following))


class _Translator:
    def __init__(self, module: Module) -> None:
        self._module, self._result = module, Translation()
        self._pieces = [_Piece("", starts_block=True)]
        self._frames = count()
        self._calls: list[tuple[Function, tuple[Line, ...]]] = []

    def translate(self, kernel: Function) -> Translation:
        result, end = self._result, 0
        for parameter in kernel.parameters:
            start = ceil(end / parameter.alignment) * parameter.alignment
            result.layout.parameters[parameter], end = start, start + parameter.size
        result.parameter_bytes = end
        self._add_function(kernel, Frame(result.layout, next(self._frames)), ())
        if len(result.sites) > _MOST_SITES:
            raise Unsupported(f"more than {_MOST_SITES} instructions")
        result.source = self._assemble()
        return result

    def _add_function(self, function: Function, frame: Frame, callers: tuple[Line, ...]) -> None:
        self._calls.append((function, callers))
        instructions = [item for item in function.body if isinstance(item, Instruction)]
        mentioned = " ".join(" ".join(item.operands) for item in instructions)
        frame.mentions = Counter(_NAME.findall(mentioned))
        _give_lines(instructions)
        targets = {item.scope.get(item.operands[-1]) for item in instructions if item.operands}
        indexed = any(item.opcode.startswith("brx") for item in instructions)
        passed: set[Label] = set()
        for item in function.body:
            if isinstance(item, Instruction):
                self._add_instruction(item, frame, passed)
            elif indexed or item in targets:
                passed.add(item)
                self._pieces.append(_Piece(f"L{frame.number}_{item.number}:;", starts_block=True))
        self._pieces.append(_Piece(f"end_{frame.number}:;", starts_block=True))
        self._calls.pop()

    def _add_instruction(self, instruction: Instruction, frame: Frame, passed: set[Label]) -> None:
        opcode, frame.scope = instruction.opcode, instruction.scope
        site = Site(opcode, instruction.lines + self._calls[-1][1])
        step = Step(frame, opcode, instruction.operands, {}, len(self._result.sites))
        self._result.sites.append(site)
        guard = instruction.guard and frame.bits(instruction.guard)
        try:
            code = self._control(step, guard, passed) or self._operation(step)
        except Unsupported as what:  # it counts only if a thread gets there
            site.unsupported, code = str(what), f"stop(t, UNSUPPORTED, {step.site});"
        code = f"if ({guard}) {{ {code} }}" if guard else f"{{ {code} }}"
        self._pieces.append(_Piece(code, step.work, guarded=bool(guard)))
        if "goto" in code:
            self._pieces.append(_Piece("", starts_block=True))

    def _operation(self, step: Step) -> str:
        found = find_handler(step.opcode)
        if found is None:
            rule = convert if step.opcode.startswith("cvt.") else compute
            code = rule(step.frame, step.opcode, step.operands)
            step.work += 4 * len(re.findall(r"narrow|widen|unrounded|exp2|log2|sin|cos|tanh", code))
            return code
        handler, step.parts = found
        code = handler(step)
        if step.stores:
            least, (space, size) = self._result.least_store, step.stores
            for name in least:
                if not space or space.startswith(name):
                    least[name] = min(least[name], size)
        return code

    def _control(self, step: Step, guard: str | None, passed: set[Label]) -> str | None:
        frame, name = step.frame, step.opcode.removesuffix(".uni")

        def jump(target: str) -> str:
            label = frame.label(target)
            check = f"if (launch.work > launch.work_limit) overdue(t, {step.site});"
            return f"{check if label in passed else ''} goto L{frame.number}_{label.number};"

        if name == "bra":
            return jump(step.operands[0])
        if name == "brx.idx":
            targets = enumerate(frame.label(step.operands[1]).targets)
            cases = " ".join(f"case {index}: {jump(target)}" for index, target in targets)
            return f"switch ({frame.bits(step.operands[0])}) {{ {cases} }}"
        if name in ("ret", "exit"):
            return f"goto end_{frame.number if name == 'ret' else 0};"
        if name == "trap":
            return f"stop(t, ASSERTION, {step.site});"
        return self._call(step, guard) if name == "call" else None

    def _call(self, step: Step, guard: str | None) -> str:
        """Adds the body of the function that it calls."""
        operands = step.operands if step.operands[0].startswith("(") else ["()", *step.operands]
        results, name, arguments = [*operands, "()"][:3]
        if name == "vprintf":
            return ";"
        if name == "__assertfail":
            return f"stop(t, ASSERTION, {step.site});"
        function = self._module.functions.get(name)
        if function is None or guard or any(function is caller for caller, _ in self._calls):
            raise Unsupported(f"a{' recursive' if function and not guard else ''} call of {name}")
        formal = function.results + function.parameters
        if any(variable.space != "param" for variable in formal):
            raise Unsupported(f"a call of {name} with arguments in registers")
        addresses = map(step.frame.bits, elements(results) + elements(arguments))
        frame = Frame(
            step.frame.layout, next(self._frames), dict(zip(formal, addresses, strict=True))
        )
        self._add_function(function, frame, self._result.sites[step.site].lines)
        return ";"

    def _assemble(self) -> str:
        kept = self._kept_registers()
        bits = self._result.layout.registers
        fields = sorted(kept, key=lambda name: (-bits[name], name))
        self._result.register_bytes = ceil(sum(bits[name] for name in kept) / 128) * 16
        blocks: list[list[_Piece]] = []
        for piece in self._pieces:
            if piece.starts_block:
                blocks.append([])
            blocks[-1].append(piece)
        lines = []
        for label, *block in blocks:
            work = ceil(sum(piece.work for piece in block))
            lines += [f"{label.code} launch.work += {work};", *(piece.code for piece in block)]
        body = _REGISTER.sub(lambda r: f"kept->{r[0]}" if r[0] in kept else r[0], "\n".join(lines))
        members = " ".join(f"u{bits[name]} {name};" for name in fields)
        waits = re.findall(r"WAIT\(\w+, (\d+)\)", body)
        return "\n".join(
            [
                '#include "arithmetic.h"',
                f"typedef struct {{ {members} }} Kept;",
                "void kernel(Thread *t) { Kept *kept = t->registers;",
                *(f"u{size} {name};" for name, size in bits.items() if name not in kept),
                f"switch (t->site) {{ {' '.join(f'case {n}: goto resume_{n};' for n in waits)} }}",
                body,
                "t->state = EXITED; }",
            ]
        )

    def _kept_registers(self) -> set[str]:
        """Those that may outlive a wait. The rest are set and read in one straight run of code,
        and are local variables."""
        kept: set[str] = set()
        run_of: dict[str, int] = {}
        run = 0
        for piece in self._pieces:
            run += piece.starts_block
            for index, part in enumerate(piece.code.split("WAIT")):
                run += index > 0
                names = Counter(_REGISTER.findall(part))
                for name, mentions in names.items():
                    only_set = not piece.guarded and part.count(f"SET({name},") == mentions
                    if run_of.setdefault(name, run if only_set else -1) != run:
                        kept.add(name)
        return kept
