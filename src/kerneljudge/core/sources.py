"""A kernel's files: gathering them from disk, and loading them again elsewhere."""

import importlib.util
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.machinery import SourceFileLoader
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any

from kerneljudge.core.records import Kernel, Source, Task
from kerneljudge.errors import InputError
from kerneljudge.privacy import is_secret_file, masked

MAX_SOURCE_BYTES = 32 << 20
_FOR_COMPILERS = {".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".cl", ".metal", ".ptx", ".s"}
_HEADERS = {".h", ".hh", ".hpp", ".cuh", ".inc", ".inl"}
COMPILED = {*_FOR_COMPILERS, *_HEADERS, ".so", ".dylib", ".cubin"}
DATA = {".json", ".npy"}


def is_code(name: str) -> bool:
    """Whether a file of this name is a program's text."""
    return PurePath(name).suffix.lower() in {".py", *_FOR_COMPILERS, *_HEADERS}


def code_files(folder: Path, pattern: str = "*") -> list[Path]:
    """Programs, as text or built. Data, hidden files and caches are left out."""
    return [
        path
        for path in sorted(folder.glob(pattern))
        if path.suffix.lower() in {".py", *COMPILED}
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and path.is_file()
    ]


def shown_code(files: Mapping[str, str], entry: str) -> dict[str, str]:
    """What a report or a prompt may hold of a source: its code, with any secrets masked."""
    return {name: masked(text) for name, text in files.items() if name == entry or is_code(name)}


def without_secrets(task: Task) -> Task:
    """A stored task, less any file named like a secret, for a script that will be handed on."""

    def cleared(source: Source) -> Source:
        kept = {n: t for n, t in source.files.items() if is_code(n) or not is_secret_file(n)}
        return replace(source, files=kept)

    kernel = task.kernel
    if kernel and kernel.source:
        kernel = replace(kernel, source=cleared(kernel.source))
    return replace(task, kernel=kernel, problem=task.problem and cleared(task.problem))


def gather_source(root: Path, entry: Path | None, files: Iterable[Path]) -> Source:
    paths = sorted({*files, entry} if entry else {*files})
    texts, binaries = {}, {}
    try:
        if sum(path.stat().st_size for path in paths) > MAX_SOURCE_BYTES:
            limit = f"{MAX_SOURCE_BYTES >> 20} MiB"
            raise InputError(f"{entry or root}: with the files beside it, larger than {limit}.")
        for path in paths:
            name, data = path.relative_to(root).as_posix(), path.read_bytes()
            if path == entry or is_code(name):
                with suppress(UnicodeDecodeError):
                    texts[name] = data.decode()
            if name not in texts:  # kept to the byte, and never shown
                binaries[name] = data
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}.") from None
    return Source(entry.relative_to(root).as_posix() if entry else "", texts, binaries)


def write_source(source: Source, folder: Path) -> Path:
    """Put the files under `folder`, and return the entry file."""
    contents = {name: text.encode() for name, text in source.files.items()} | source.binaries
    for name, data in contents.items():
        path = folder / name
        if not path.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"The stored file name {name!r} leads out of its folder.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return folder / source.entry


def add_to_path(*folders: Path) -> None:
    # Last, so that a folder called `random` or `select` hides nothing.
    sys.path += [str(folder) for folder in dict.fromkeys(folders) if str(folder) not in sys.path]


def import_file(path: Path, root: Path, inherited: Mapping[str, Any] | None = None) -> ModuleType:
    """Run a file as a module that can import its neighbours, and those at the root."""
    spec = importlib.util.spec_from_loader(path.stem, SourceFileLoader(path.stem, str(path)))
    assert spec is not None and spec.loader is not None
    add_to_path(path.parent, root)
    module = importlib.util.module_from_spec(spec)
    vars(module).update(inherited or {})
    sys.modules[spec.name] = module  # dataclasses, pickle and Triton look it up
    spec.loader.exec_module(module)
    return module


def load_defined(
    kernel: Kernel, folder: Path, inherited: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """Run the kernel's entry file, and take from it the name that it must define.

    The file can use the `inherited` names without defining them.
    """
    assert kernel.source is not None and kernel.defines is not None
    entry = write_source(kernel.source, folder)
    defined = getattr(import_file(entry, folder, inherited), kernel.defines, None)
    if not callable(defined):
        raise ImportError(f"{entry.name} does not define {kernel.defines}")
    return defined  # type: ignore[no-any-return]


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """Let a folder's files be imported, and forget them afterwards, so that an edit takes hold."""
    folder, path, modules = folder.absolute(), list(sys.path), set(sys.modules)
    caching, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.append(str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = caching
        sys.path[:] = [p for p in sys.path if p in path or not Path(p).is_relative_to(folder)]
        for name in set(sys.modules) - modules:
            file = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "/")
            # Not a package of a virtual environment that happens to lie under the folder.
            if (
                file.is_relative_to(folder)
                and "site-packages" not in file.relative_to(folder).parts
            ):
                del sys.modules[name]
