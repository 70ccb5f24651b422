"""What a kernel promises the compiler: hints about its values, and aligned tensor descriptors.

The IR drops these or hides them, so each is marked with a `tt.print` as it is generated.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from triton.language.semantic import TritonSemantic

from kerneljudge.runtimes.patching import patched
from kerneljudge.runtimes.runs import KernelFault
from kerneljudge.runtimes.triton.ir import Operation, Value, expanded

MARK = "kerneljudge: "
DESCRIPTOR = "make_tensor_descriptor"
_HINTS = ("multiple_of", "max_contiguous", "max_constancy")
_DESCRIPTOR_ALIGNMENT = 16
_PTX = re.compile(
    r"// (?P<inline>begin|end) inline asm"
    r"|\.loc\s+\d+ (?P<line>\d+) (?P<column>\d+)"
    r"|\b(?:ld|st)\.global[\w.:]*?(?:\.v(?P<count>\d))?\.[bfsu](?P<bits>\d+)\b"
    r"|\bcp\.async\.c[ag]\.shared.*?\], *\[.*?\], *(?P<bytes>\w+)"
)


def marking(descriptors: bool) -> AbstractContextManager[None]:
    """While IR is generated. Descriptors need alignment only where hardware copies their tiles."""

    def mark(semantic: Any, words: list[Any], *values: Any) -> None:
        handles = [value.handle for value in values]
        prefix = MARK + " ".join(map(str, words))
        semantic.builder.create_print(prefix, False, handles, [True] * len(handles))

    def hint(name: str) -> Callable[..., Any]:
        def marked(semantic: Any, value: Any, sizes: list[int]) -> Any:
            hinted = originals[name](semantic, value, sizes)
            if value.dtype.is_int() or value.dtype.is_ptr():
                mark(semantic, [name, *sizes], value)
            return hinted

        return marked

    def descriptor(semantic: Any, base: Any, *args: Any, **kwargs: Any) -> Any:
        made = originals[DESCRIPTOR](semantic, base, *args, **kwargs)
        if descriptors:
            mark(semantic, [DESCRIPTOR], base, *list(made.strides)[:-1])
        return made

    originals = {name: getattr(TritonSemantic, name) for name in (*_HINTS, DESCRIPTOR)}
    hints = {name: hint(name) for name in _HINTS}
    return patched(TritonSemantic, make_tensor_descriptor=descriptor, **hints)


class Promises:
    """Those of one launch. `assembly` builds the kernel, and returns its PTX.

    Many kernels give false hints that the compiler makes no use of. So after one, each access is
    held to the width of the instruction that the compiler chose for it.
    """

    def __init__(self, assembly: Callable[[], str]) -> None:
        self._assembly = assembly
        self._false_hint: Operation | None = None
        self._widths: dict[tuple[int, int], int] = {}

    def check(self, op: Operation, value: Value, *strides: Value) -> None:
        name, *sizes = op.attributes["prefix"].removeprefix(MARK).split()
        kind = op.operand_types[0]
        step = kind.pointee.itemsize if kind.pointee else 1
        if name == DESCRIPTOR:
            offsets = value, *(stride * step for stride in strides)
            if any((offset % _DESCRIPTOR_ALIGNMENT).any() for offset in offsets):
                raise KernelFault(
                    f"misaligned tensor descriptor at {op.line(quoted=True)}: its base and "
                    f"strides must be multiples of {_DESCRIPTOR_ALIGNMENT} bytes"
                )
        elif not self._false_hint:
            block = expanded(value, kind.shape) if kind.shape else value[:, None]
            axes = (np.moveaxis(block, axis, -1) for axis in range(1, block.ndim))
            if not all(
                map(_holds, [name] * len(sizes), axes, map(int, sizes), [step] * len(sizes))
            ):
                self._false_hint, self._widths = op, _widths(self._assembly())

    def check_access(self, op: Operation, pointers: Value, mask: Value | None) -> None:
        if self._false_hint is None:
            return
        kind, width = op.operand_types[0], self._widths.get(op.place(), 0)
        assert kind.pointee is not None
        if (count := width // kind.pointee.itemsize) < 2 or not kind.shape:
            return
        pointers, active = np.broadcast_arrays(
            expanded(pointers, kind.shape), True if mask is None else mask
        )
        for axis, size in enumerate(kind.shape, 1):
            if size >= count:
                vectors = np.moveaxis(pointers, axis, -1).reshape(-1, count)
                vectors = vectors[np.moveaxis(active, axis, -1).reshape(-1, count)[:, 0]]
                adjacent = (np.diff(vectors) == kind.pointee.itemsize).all()
                if adjacent and not (vectors[:, 0] % width).any():
                    return
        raise KernelFault(
            f"false hint at {self._false_hint.line(quoted=True)}: the compiler moves {width} bytes "
            f"at once at {op.line(quoted=True)}, and they are not adjacent and aligned"
        )


def assume(op: Operation, condition: Value) -> list[Value]:
    if not condition.all():
        raise KernelFault(f"false assumption at {op.line(quoted=True)}")
    return []


def _holds(hint: str, values: Value, size: int, step: int) -> bool:
    """Along the last axis. `multiple_of` speaks of the first of each run of adjacent values."""
    steps = np.diff(values)
    if hint == "multiple_of":
        return (
            not (values[..., 0] % size).any() and not (values[..., 1:][steps != step] % size).any()
        )
    within = np.arange(1, values.shape[-1]) % size != 0
    return bool((steps[..., within] == (step if hint == "max_contiguous" else 0)).all())


def _widths(ptx: str) -> dict[tuple[int, int], int]:
    """The bytes of the narrowest global access at each line and column of the source."""
    place, inline, widths = (0, 0), False, defaultdict(list)
    for found in _PTX.finditer(ptx):
        if found["inline"]:
            inline = found["inline"] == "begin"
        elif found["line"]:  # within inline assembly, it counts that text's own lines
            place = place if inline else (int(found["line"]), int(found["column"]))
        elif found["bytes"]:
            widths[place].append(int(found["bytes"], 0))
        else:
            widths[place].append(int(found["count"] or 1) * int(found["bits"]) // 8)
    return {place: min(found) for place, found in widths.items()}
