"""What a Python file defines and which files it needs, found by parsing and never by running."""

import ast
import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePath

from kerneljudge.core.records import Kernel, Source
from kerneljudge.core.sources import COMPILED, DATA, code_files, gather_source, is_code
from kerneljudge.errors import InputError
from kerneljudge.privacy import is_secret_file

MAX_CODE_BYTES = 4 << 20
_INCLUDE = re.compile(r"""^\s*(?:#\s*include|\.inc\w+)\s*["<]([^">\n]+)""", re.MULTILINE)
_WORD = re.compile(r"[\w./*+-]+")
_IMPORTERS = ("import_module", "__import__")
_IMPORTABLE = (".py", ".so", ".dylib")
_KNOWN = (".py", *COMPILED, *DATA)
_LONGEST_PATH = 200
_Listing = Callable[[Path], dict[str, list[str]]]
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
    """With the files beside it that it needs."""
    return gather_source(file.parent, file, needed_files(file.parent, [file], skip))


def needed_files(
    root: Path, entries: Iterable[Path], skip: Callable[[Path], bool] | None = None
) -> set[Path]:
    """`entries`, and the files under `root` that they import, include or name, at any remove.

    A name counts in a string of the code, and not in a comment or a sentence. It is looked for in
    `root`, beside each needed file, and in each folder that the code names.
    """
    needed, folders = set(entries), {root.resolve(): root}  # by their real path, as links may loop
    read: set[Path] = set()
    modules: set[str] = set()
    paths: set[str] = set()
    listing = cache(_listing)
    size = None
    while size != (size := len(needed) + len(folders)):
        for file in needed - read:
            read.add(file)
            if is_code(file.name):
                folders.setdefault(file.parent.resolve(), file.parent)
                _collect(file, modules, paths)
        found = set()
        for folder in folders.values():
            found |= {*_modules_in(folder, modules, listing), *_paths_in(folder, paths, listing)}
        packages = [path.parent for path in found - needed if path.name == "__init__.py"]
        found.update(file for package in packages for file in code_files(package, "**/*"))
        inside = set(filter(None, (_inside(root, path) for path in found - needed)))
        folders = {path.resolve(): path for path in inside if path.is_dir()} | folders
        needed |= {path for path in inside if path.is_file() and not (skip and skip(path))}
    return needed


def imported_packages(code: str | bytes) -> set[str]:
    """The top-level names of its absolute imports."""
    names = []
    for node in _running(parsed(code) or ast.Module([], [])):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return {name.partition(".")[0] for name in names}


def is_main_block(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


def _collect(file: Path, modules: set[str], paths: set[str]) -> None:
    """Add the modules that `file` imports, and the paths that it names. Both may hold a `*`."""
    code = _head(file)
    if file.suffix.lower() != ".py":
        paths.update(_INCLUDE.findall(code.decode(errors="ignore")))
        return
    for node in _running(parsed(code) or ast.Module([], [])):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            modules.update(f"{node.module or ''}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and node.args and _called(node) in _IMPORTERS:
            modules.add(_text(node.args[0]))
        elif text := _text(node):
            paths.update(_paths(text, file.stem))


def _running(tree: ast.Module) -> Iterator[ast.AST]:
    """Its nodes, but for docstrings and what runs only as a script."""
    waiting: list[ast.AST] = [tree]
    while waiting:
        node = waiting.pop()
        if is_main_block(node) or (isinstance(node, ast.Expr) and _text(node.value)):
            waiting += getattr(node, "orelse", [])
            continue
        yield node
        children = ast.iter_child_nodes(node)
        is_pattern = isinstance(node, ast.JoinedStr)
        waiting += [c for c in children if not (is_pattern and isinstance(c, ast.Constant))]


def _called(call: ast.Call) -> str:
    return getattr(call.func, "attr", "") or getattr(call.func, "id", "")


def _text(node: ast.AST) -> str:
    """A string's text, with a `*` for each field of an f-string. Empty for any other node."""
    if isinstance(node, ast.JoinedStr):
        return "".join(_text(part) or "*" for part in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _paths(text: str, stem: str) -> Iterator[str]:
    """The whole string, and the files for a compiler that a command or a C source in it names."""
    words = [word for word in _WORD.findall(text) if PurePath(word).suffix.lower() in COMPILED]
    words += re.findall(r"(?<!\S)-I(\S+)", text)
    if len(text) <= _LONGEST_PATH and text.isprintable():
        words.append(text)
    for word in words:
        # What stands before the first slash is the file's own folder: f"{here}/table.npy".
        path = re.sub(r"\*+", "*", re.sub(r"{\w*}|%[sd]", "*", word)).removeprefix("*/").lstrip("/")
        # A bare suffix would take all the data beside the file, which is likely not the kernel's.
        is_suffix = path.lower() in COMPILED or path.lower().removeprefix("*") in DATA
        yield stem + path.removeprefix("*") if is_suffix else path


def _listing(folder: Path) -> dict[str, list[str]]:
    """The names in a folder, by what stands before their first dot."""
    names: dict[str, list[str]] = {}
    with suppress(OSError):
        for entry in folder.iterdir():
            names.setdefault(entry.name.partition(".")[0], []).append(entry.name)
    return names


def _modules_in(folder: Path, modules: set[str], listing: _Listing) -> Iterator[Path]:
    """The file of each module, and of each package on the way to it."""
    for module in modules:
        place = folder
        for part in filter(None, module.split(".")):
            here = listing(place)
            stems = fnmatch.filter(here, part) if "*" in part and part != "*" else [part]
            names = [name for stem in stems for name in here.get(stem, ())]
            yield from (place / name for name in names if name.lower().endswith(_IMPORTABLE))
            if part not in names:
                break
            place /= part
            yield from (place / name for name in listing(place).get("__init__", ()))


def _paths_in(folder: Path, paths: set[str], listing: _Listing) -> Iterator[Path]:
    here = listing(folder)
    for path in paths:
        is_known = path.lower().endswith(_KNOWN)
        first = path.partition("/")[0].partition(".")[0]
        may_exist = not first or first in here  # most strings are no paths
        with suppress(OSError, ValueError):
            if "*" in path and is_known:
                yield from folder.glob(path)
            elif may_exist and (is_known or "/" in path or (folder / path).is_dir()):
                yield from filter(Path.exists, [folder / path])


def _inside(root: Path, path: Path) -> Path | None:
    """The path without its `..`. None if it leaves `root`, or is hidden or named like a secret."""
    parts = Path(os.path.relpath(path, root)).parts
    if any(part.startswith(".") for part in parts):
        return None
    return None if is_secret_file(path.name) and not is_code(path.name) else root.joinpath(*parts)


def _head(file: Path) -> bytes:
    """As much of a file as is ever parsed."""
    try:
        with file.open("rb") as stream:
            return stream.read(MAX_CODE_BYTES)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}.") from None
