"""What the importers share: naming a source, and what an import gives."""

import glob
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean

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
    if found := matching(pattern):
        return name, found
    raise InputError(f"{pattern}: No such file or directory.")


def matching(pattern: str) -> list[Path]:
    """The file of that name, or else those that it matches as a glob."""
    path = Path(pattern).expanduser()
    if path.exists():
        return [path]
    # Path.glob cannot take an absolute pattern.
    return list(map(Path, sorted(glob.glob(str(path), recursive=True))))  # noqa: PTH207


def mean_times(cases: Iterable[tuple[float | None, float | None]]) -> tuple[float | None, ...]:
    """The geomeans of the baseline's and the kernel's times, over the cases that have both."""
    timed = [case for case in cases if all(map(measured, case))]
    return tuple(map(geometric_mean, zip(*timed, strict=True))) or (None, None)


def measured(time: float | None) -> float | None:
    """These files hold -1, 0, NaN or infinity where nothing was timed."""
    return time if time is not None and 0 < time < float("inf") else None
