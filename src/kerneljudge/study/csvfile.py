"""Writing CSV whose text a spreadsheet will not run."""

import csv
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from kerneljudge.outputs import writing

# Leading quotes are part of the pattern, so that guarding can be undone exactly.
_FORMULA = re.compile(r"'*\s*[=+\-@\t\r]")
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """None and NaN are left blank; text that starts like a formula gets a leading quote."""
    with writing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, header))
        writer.writerows(map(_cell, row) for row in rows)


def field(value: object) -> str:
    """One cell as `write_csv` spells it, for a writer that spells each distinct value once."""
    cell = _cell(value)
    if not isinstance(cell, str):
        return "" if cell is None else str(cell)
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell


def unguard(text: str) -> str:
    """The text that `write_csv` was given."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    if isinstance(value, float):
        return None if math.isnan(value) else int(value) if value.is_integer() else value
    return value
