"""What the importers share: naming a source, and what an import gives."""

import glob
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from kerneljudge.errors import InputError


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


def measured(time: float | None) -> float | None:
    """These files hold -1, 0, NaN or infinity where nothing was timed."""
    return time if time is not None and 0 < time < float("inf") else None
