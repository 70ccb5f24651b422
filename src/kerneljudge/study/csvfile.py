"""Writing CSV whose text a spreadsheet will not run."""

import csv
import math
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kerneljudge.outputs import writing

if TYPE_CHECKING:
    import pandas as pd

# Leading quotes are part of the pattern, so that guarding can be undone exactly.
_FORMULA = re.compile(r"'*\s*[=+\-@\t\r]")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write rows, with None and NaN blank, and a quote before text that starts like a formula."""
    _write(path, header, (map(cell_text, row) for row in rows))


def write_frame(path: Path, frame: "pd.DataFrame") -> None:
    """As `write_csv`. Each distinct value is spelled once, which is several times faster."""
    columns = []
    for name in frame:
        codes, distinct = frame[name].factorize()
        columns.append(np.array([*map(cell_text, distinct.tolist()), ""], dtype=object)[codes])
    _write(path, list(frame.columns), zip(*columns, strict=True))


def _write(path: Path, header: Sequence[str], rows: Iterable[Iterable[str]]) -> None:
    with writing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(chain([map(cell_text, header)], rows))


def unguard(text: str) -> str:
    """The text that `write_csv` was given."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def cell_text(value: object) -> str:
    """A value as the text of a cell."""
    if isinstance(value, float):
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    if not isinstance(value, str):
        return "" if value is None else str(value)
    return f"'{value}" if _FORMULA.match(value) else value
