"""Changing a definition's constant axes, which its reference often spells out as numbers."""

import ast
import re
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from kerneljudge.core.python_files import parsed
from kerneljudge.formats.flashinfer.axes import Sizes
from kerneljudge.formats.flashinfer.schema import Definition
from kerneljudge.formats.function.sizes import edited

WIDE = 512  # from here up, a number in the reference that equals an axis is that axis
_TILING = re.compile(r"block|tile|chunk", re.IGNORECASE)
_BLOCK = 128  # elements that share a scale, in block-scaled types


def constants(definition: Definition) -> Sizes:
    """Its constant axes, but for counts and sizes of blocks, which follow the others or stay."""
    return {
        name: axis.value or 0
        for name, axis in definition.axes.items()
        if axis.type == "const" and not _TILING.search(name)
    }


def with_constants(definition: Definition, changes: Mapping[str, int]) -> Definition:
    by_value = {definition.axes[name].value or 0: size for name, size in changes.items()}
    axes = dict(definition.axes)
    for name, axis in definition.axes.items():
        whole = (axis.value or 0) * _BLOCK
        if name in changes:
            axes[name] = replace(axis, value=changes[name])
        elif axis.type == "const" and name.endswith("blocks") and whole in by_value:
            axes[name] = replace(axis, value=by_value[whole] // _BLOCK)
    return replace(definition, axes=axes, reference=_rewritten(definition.reference, by_value))


def changed_lines(before: Definition, after: Definition) -> dict[str, str]:
    pairs = zip(before.reference.splitlines(), after.reference.splitlines(), strict=True)
    return {old.strip(): new.strip() for old, new in pairs if old != new}


def with_lines_changed(text: str, changes: Mapping[str, str]) -> str:
    """A solution's text, changed in the lines that it shares with the reference."""
    return "".join(
        line.replace(line.strip(), changes.get(line.strip(), line.strip()), 1)
        for line in text.splitlines(keepends=True)
    )


def spelled_out(definition: Definition, solution: str) -> frozenset[int]:
    """The constants that a solution has as numbers in lines of its own, and so counts on."""
    shared = {line.strip() for line in definition.reference.splitlines()}
    own = "\n".join(line for line in solution.splitlines() if line.strip() not in shared)
    numbers = set(re.findall(r"(?<![\w.])\d+(?![\w.])", own))
    return frozenset(size for size in constants(definition).values() if str(size) in numbers)


def _rewritten(text: str, by_value: Mapping[int, int]) -> str:
    edits = [
        (node.lineno, node.col_offset, node.end_col_offset, str(by_value[node.value]))
        for node in _sizes_in(parsed(text) or ast.Module([], []))
        if isinstance(node.value, int) and node.value in by_value
    ]
    return edited(text, edits)


def _sizes_in(node: ast.AST, asserted: bool = False) -> Iterator[ast.Constant]:
    """The numbers that may be sizes. A small one counts only where it is named, or asserted."""
    match node:
        case ast.Assign([name], ast.Constant() as number):
            if not _TILING.search(ast.unparse(name)):
                yield number
        case ast.Compare(name, [ast.Eq()], [ast.Constant() as number]) if asserted:
            if not _TILING.search(ast.unparse(name)):
                yield number
        case ast.Constant(int() as size) if size >= WIDE:
            yield node
        case ast.JoinedStr():
            return
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _sizes_in(child, asserted or isinstance(node, ast.Assert))
