"""What the importers share: naming a source, reading its JSON, and what an import gives."""

import glob
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import pandas as pd

from kerneljudge.config import read_text
from kerneljudge.errors import InputError

_T = TypeVar("_T")


@dataclass(frozen=True)
class Imported:
    tables: list[pd.DataFrame]
    files: list[Path]  # that were read, and so must not be overwritten
    notes: list[str] = field(default_factory=list)  # what was assumed, changed or not checked


def named_paths(word: str) -> tuple[str, list[Path]]:
    """From `[NAME=]PATH`, where the path may be a glob. The name is blank if not given."""
    name, pattern = "", word
    if "=" in word and not Path(word).exists():
        name, _, pattern = word.partition("=")
    path = Path(pattern).expanduser()
    if path.exists():
        return name, [path]
    # Path.glob cannot take an absolute pattern.
    if found := sorted(glob.glob(str(path), recursive=True)):  # noqa: PTH207
        return name, list(map(Path, found))
    raise InputError(f"{pattern}: No such file or directory.")


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), str(path))


def parse_json(text: str, where: str) -> Any:
    if not text.strip():
        raise InputError(f"{where}: is empty.")
    try:  # the harnesses write NaN and Infinity, which only this parser reads
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}: not JSON: {error}.") from None


def typed(content: Any, kind: type[_T], where: object, what: str) -> _T:
    """Numbers may be spelled as text, and truth values as 0 and 1."""
    try:
        return msgspec.convert(content, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{where}: not {what}: {error}.") from None


def measured(time: float | None) -> float | None:
    """These files hold -1, 0, NaN or infinity where nothing was timed."""
    return time if time is not None and 0 < time < float("inf") else None
