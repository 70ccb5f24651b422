"""What a Python file defines and imports, found by parsing it and never by running it."""

import ast
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from kerneljudge.core.records import Kernel, Source
from kerneljudge.core.sources import code_files, gather_source
from kerneljudge.errors import InputError

MAX_CODE_BYTES = 4 << 20
_RELATIVE_PATH = re.compile(r"\w[\w-]*(?:/[\w-]+)+\.\w+")
_SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def parsed(code: str | bytes) -> ast.Module | None:
    """None if it is not Python. Running it will say why."""
    try:
        return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def bound_names(node: ast.AST) -> Iterator[str]:
    """The global names that a module, or one of its statements, gives a value."""
    if isinstance(node, _SCOPES):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, ast.Lambda | ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from bound_names(child)


def python_files(folder: Path, pattern: str = "*") -> list[Path]:
    """Whatever the letter case of their suffix."""
    return [file for file in code_files(folder, pattern) if file.suffix.lower() == ".py"]


def defines(file: Path, *names: str) -> bool:
    """A file that does not parse counts if it mentions them, so that its fault is reported."""
    if file.suffix.lower() != ".py" or not file.is_file():
        return False
    code = _head(file)
    mentioned = code.replace(b"\0", b"")  # UTF-16 too, which is then refused by name
    if not all(name.encode() in mentioned for name in names):
        return False
    tree = parsed(code)
    return tree is None or set(names) <= set(bound_names(tree))


def required_arguments(file: Path, function: str) -> int:
    """How many positional arguments it has no default for. 0 if no plain `def` says."""
    for node in reversed((parsed(_head(file)) or ast.Module([], [])).body):
        if isinstance(node, ast.FunctionDef) and node.name == function and not node.decorator_list:
            return len(node.args.posonlyargs) + len(node.args.args) - len(node.args.defaults)
    return 0


def read_kernel(file: Path, name: str, skip: Callable[[Path], bool] | None = None) -> Kernel:
    try:
        return Kernel(source=read_with_neighbours(file, skip), defines=name)
    except InputError as error:
        return Kernel(fault=str(error))


def read_with_neighbours(file: Path, skip: Callable[[Path], bool] | None = None) -> Source:
    """With the files and packages beside it that it names, and those that they name."""
    root = file.parent
    beside = {path: [path] for path in code_files(root) if not (skip and skip(path))}
    packages = (path.parent for path in root.glob("*/__init__.py"))
    beside |= {package: code_files(package, "**/*") for package in packages}
    needed, unread = {file}, [file]
    while unread:
        reading = unread.pop()
        code = _head(reading)
        modules = set(_imported(code)) if reading.suffix.lower() == ".py" else set()
        text = code.decode(errors="ignore")  # only to look for names in
        named = [p for p in beside if p.name.partition(".")[0] in modules]
        named += [p for p in beside if p.suffix and p.name in text]
        inner = {root / path for path in _RELATIVE_PATH.findall(text)}
        found = [path for name in dict.fromkeys(named) for path in beside.pop(name)]
        found += [path for path in inner if path.is_file()]
        unread += [path for path in found if path not in needed]
        needed.update(found)
    return gather_source(root, file, needed)


def _imported(code: bytes) -> Iterator[str]:
    for node in ast.walk(parsed(code) or ast.Module([], [])):
        if isinstance(node, ast.alias):
            yield from node.name.split(".")
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield from node.module.split(".")


def _head(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(MAX_CODE_BYTES)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}.") from None
