"""Writing a command's output files: whole or not at all, and never over a user's data."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from kerneljudge.errors import InputError

SQLITE_HEADER = b"SQLite format 3\0"
_SQLITE_COMPANIONS = ("-journal", "-wal", "-shm")
_SOURCE_SUFFIXES = frozenset(
    {".py", ".pyx", ".c", ".h", ".cc", ".cpp", ".cxx", ".hpp", ".cu", ".cuh", ".hip", ".cl"}
    | {".metal", ".ptx", ".so", ".onnx"}
)
_HEAD_BYTES = 4096


@contextmanager
def writing(
    path: Path,
    inputs: Iterable[Path | None] = (),
    *,
    signature: str | None = None,
    table: bool = False,
) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` only if the block succeeds.

    The arguments are those of `check_output`, which is applied first.
    """
    check_output(path, inputs, signature=signature, table=table)
    try:
        if path.exists() and not path.is_file():  # /dev/stdout or a pipe, which a rename would end
            yield path
            return
        target = path.resolve()  # so that a link is written through
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name[:100]}.{os.getpid()}.draft")
        try:
            yield draft
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror or error}.") from None


def write_text(
    path: Path, text: str, inputs: Iterable[Path | None] = (), *, signature: str | None = None
) -> None:
    with writing(path, inputs, signature=signature) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def check_output(
    path: Path,
    inputs: Iterable[Path | None] = (),
    *,
    signature: str | None = None,
    table: bool = False,
) -> None:
    """Refuse to replace one of the command's inputs, a database or source code.

    Call it before long work, so that a refusal wastes none.

    Parameters
    ----------
    signature
        For a command that writes code: text near the start of all that it writes. A source file
        that has it is an earlier output, and may be replaced.
    table
        The output is an observations table, so it may replace a database that holds only one.
    """
    try:
        what = _protected(path, inputs, signature, table)
    except (OSError, RuntimeError) as error:  # the latter is a loop of links
        raise InputError(f"{path}: cannot write: {getattr(error, 'strerror', error)}.") from None
    if what:
        raise InputError(f"{path} is {what}, and would be overwritten. Choose another name.")


def _protected(
    path: Path, inputs: Iterable[Path | None], signature: str | None, table: bool
) -> str | None:
    """What the file is, if it must be kept."""
    target = path.resolve()
    if path.is_dir():
        return "a folder"
    if any(_same_file(target, source) for source in inputs if source):
        return "an input"
    if not path.is_file():
        return None
    if target.name.endswith(_SQLITE_COMPANIONS):
        return "part of a database"
    with target.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(SQLITE_HEADER):
        return _database(target, table)
    is_source = bool(_SOURCE_SUFFIXES & {path.suffix.lower(), target.suffix.lower()})
    if is_source and head and not (signature and signature.encode() in head):
        return "source code"
    return None


def _same_file(target: Path, source: Path) -> bool:
    if target.exists() and source.exists():
        return target.samefile(source)  # also under another letter case, or by a hard link
    return target == source.resolve()


def _database(path: Path, table: bool) -> str | None:
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            rows = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            names = {name for (name,) in rows}
    except sqlite3.Error:
        return "a database"  # damaged or locked, and so perhaps a store
    if names == {"observations"}:
        return None if table else "an observations table"
    return "a store of runs" if {"runs", "tasks"} <= names else "a database"
