"""Replacing a file's sizes in its text, so that what is derived from them follows.

A key is a module global, or a number such as "224" that is written out in a shape.
Lines keep their numbers, so tracebacks still point at the user's file.
"""

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from kerneljudge.core.records import Source
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError, suggestion
from kerneljudge.formats.function.modules import entry_text

Assignment = ast.Assign | ast.AnnAssign | ast.AugAssign
_LEAST_WRITTEN_SIZE = 32


def parse_sizes(items: tuple[str, ...]) -> dict[str, str]:
    """From `--set` flags: `batch_size=4`, `shape=(3, 8)`, or several with commas between."""
    sizes: dict[str, str] = {}
    for item in (part for flag in items for part in re.split(r"[,;\s]\s*(?=\w+\s*=)", flag)):
        name, _, text = (part.strip() for part in item.partition("="))
        try:
            value = repr(ast.literal_eval(text.rstrip(",")))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = None
        if value is None or not name.isidentifier() or re.fullmatch(r"\d+(,\d{3})+", text):
            raise InputError(f"--set takes NAME=VALUE, such as batch_size=4, not '{item[:60]}'.")
        if sizes.setdefault(name, value) != value:
            raise InputError(f"--set gives {name} two values.")
    return sizes


def sizes_to_set(sources: Mapping[str, Source], settings: Settings) -> dict[str, dict[str, str]]:
    """`sizes_among` the globals of these files."""
    known = {name: _globals(source) if settings.set else {} for name, source in sources.items()}
    return sizes_among(known, settings)


def sizes_among(
    known: Mapping[str, Collection[str]], settings: Settings
) -> dict[str, dict[str, str]]:
    """For each problem, the sizes of `--set` that it has. One that none has is refused."""
    wanted = parse_sizes(settings.set)
    every = {size: None for sizes in known.values() for size in sizes}
    for size in wanted.keys() - every.keys():
        hint = suggestion(size, every) or f" Its sizes: {', '.join([*every][:20]) or 'none'}."
        raise InputError(f"--set: the problem has no size '{size}'.{hint}")
    return {name: {k: v for k, v in wanted.items() if k in known[name]} for name in known}


def _globals(source: Source) -> dict[str, bool]:
    try:
        return global_sizes(entry_text(source))
    except (SyntaxError, ValueError):  # reported when it is loaded
        return {}


def global_sizes(text: str) -> dict[str, bool]:
    """The names that the file assigns, and whether each is a constant rather than derived."""
    found: dict[str, bool] = {}
    for statement in _assignments(ast.parse(text)):
        found |= dict.fromkeys(_targets(statement), _is_constant(statement))
    return found


def written_sizes(text: str) -> list[int]:
    return sorted({int(ast.unparse(node)) for node in _written(ast.parse(text))})


def definitions(text: str) -> dict[str, list[str]]:
    """How each global is spelled, to tell a copy of a size from a namesake."""
    found: dict[str, list[str]] = {}
    for statement in _assignments(ast.parse(text)):
        for name, value in _values(statement):
            found.setdefault(name, []).append(value)
    return found


def resized(text: str, sizes: Mapping[str, str]) -> str:
    if not sizes:
        return text
    tree = ast.parse(text)
    edits = [
        (node.end_lineno, node.end_col_offset, node.end_col_offset, f"; {name} = {sizes[name]}")
        for node in _assignments(tree)
        for name in _targets(node)
        if name in sizes
    ] + [
        (node.lineno, node.col_offset, node.end_col_offset, sizes[str(node.value)])
        for node in _written(tree)
        if str(node.value) in sizes
    ]
    return edited(text, edits)


def edited(text: str, edits: Iterable[tuple[int | None, int | None, int | None, str]]) -> str:
    """Apply edits: each is a line's number, the offsets of what goes, and what comes instead."""
    lines = text.encode().splitlines(keepends=True)  # offsets count bytes
    for number, start, end, new in sorted(edits, reverse=True):
        line = lines[(number or 1) - 1]
        lines[(number or 1) - 1] = line[:start] + new.encode() + line[end:]
    return b"".join(lines).decode()


def _assignments(node: ast.AST) -> Iterator[Assignment]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Assignment):
            yield child
        elif isinstance(child, ast.If | ast.With | ast.Try):
            yield from _assignments(child)


def _sides(statement: Assignment) -> list[ast.expr]:
    return statement.targets if isinstance(statement, ast.Assign) else [statement.target]


def _targets(statement: Assignment) -> list[str]:
    nodes = (node for side in _sides(statement) for node in ast.walk(side))
    return [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]


def _values(statement: Assignment) -> Iterator[tuple[str, str]]:
    for side in _sides(statement):
        pairs = [(side, statement.value)]
        if isinstance(side, ast.Tuple) and isinstance(statement.value, ast.Tuple):
            pairs = list(zip(side.elts, statement.value.elts, strict=False))
        yield from ((ast.unparse(name), ast.unparse(value)) for name, value in pairs if value)


def _is_constant(statement: Assignment) -> bool:
    nodes = ast.walk(statement.value) if statement.value else ()
    return not any(isinstance(node, ast.Name) for node in nodes)


def _written(tree: ast.Module) -> Iterator[ast.Constant]:
    """Numbers in `get_inputs` and in derived globals: the 224 of `(batch_size, 3, 224, 224)`."""
    places: list[ast.AST] = [s for s in _assignments(tree) if not _is_constant(s)]
    places += [f for f in tree.body if isinstance(f, ast.FunctionDef) and f.name == "get_inputs"]
    for node in (node for place in places for node in ast.walk(place)):
        items = getattr(node, "elts", ())
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("rand", "randn")):
            items = node.args
        for item in items:
            whole = isinstance(item, ast.Constant) and type(item.value) is int
            if whole and item.value >= _LEAST_WRITTEN_SIZE:
                yield item
