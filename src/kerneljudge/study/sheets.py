"""CSV as people and spreadsheets save it: any separator, letter case, title or empty rows."""

import io
import math
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kerneljudge.config import read_text
from kerneljudge.errors import InputError, suggestion
from kerneljudge.study.csvfile import unguard
from kerneljudge.study.names import plain

MAX_TABLE_BYTES = 512 << 20

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50  # rows
_BLANKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-"})
_IN_DOUBT = "could hold a decimal mark or a thousands mark; drop thousands marks"
_TWO_WAYS = re.compile(r"[1-9]\d{0,2}[,.]\d{3}")  # 1,234
_GROUPED = re.compile(r"[1-9]\d{0,2}(?P<mark>[,. '\xa0\u202f])\d{3}(\1\d{3})*((?!\1)[,.]\d+)?")


@dataclass(frozen=True)
class Sheet:
    """Cells as text, under folded column names. The index is the row that a spreadsheet shows."""

    path: Path
    cells: pd.DataFrame

    def require(self, *names: str) -> None:
        for name in names:
            if name not in self.cells:
                hint = suggestion(name, self.cells.columns).replace("Did you mean", "Is it")
                raise InputError(f"{self.path}: the header has no column '{name}'.{hint}")

    def error(self, row: object, cause: str) -> InputError:
        return InputError(f"{self.path}, row {row}: {cause}.")

    def parse(self, name: str, read: Callable[[str], Any], kind: type = object) -> NDArray[Any]:
        """A column through `read`, which sees each distinct cell once and may raise ValueError."""
        if name not in self.cells:
            return np.full(len(self.cells), read(""), dtype=kind)
        codes, distinct = pd.factorize(self.cells[name].to_numpy())
        values = []
        try:
            for cell in distinct.tolist():
                values.append(read(cell.strip()))
        except ValueError as error:
            row = self.cells.index[int(np.argmax(codes == len(values)))]
            raise self.error(row, f"{name} {cell[:60]!r} {error}") from None
        return np.array(values, dtype=kind)[codes]

    def text(self, name: str) -> NDArray[Any]:
        return self.parse(name, lambda cell: plain(unguard(cell)))

    def counts(self, name: str) -> NDArray[np.float64]:
        return self.parse(name, _count, float)

    def amounts(self, *names: str) -> dict[str, NDArray[np.float64]]:
        """Positive numbers. The columns together show whether a comma is the decimal mark."""
        with suppress(ValueError):  # numbers as programs write them are read at once
            texts = self.cells.reindex(columns=list(names), fill_value="").to_numpy(dtype=object)
            numbers = np.where(texts == "", math.nan, texts).astype(float)
            if not ((numbers <= 0) | np.isinf(numbers)).any():
                return dict(zip(names, numbers.T, strict=True))
        cells = (cell for name in names if name in self.cells for cell in self.cells[name].unique())
        commas = any("," in cell and "," in _ungrouped(cell.strip()) for cell in cells)
        read = partial(_amount, doubtful="." if commas else ",")
        return {name: self.parse(name, read, float) for name in names}


def fold(name: str) -> str:
    return re.sub(r"[\s\-]+", "_", plain(name).strip().casefold())


def read_sheet(path: Path, expected: Collection[str]) -> Sheet:
    """Read the table under the first line that holds the most `expected` column names."""
    data = read_text(path, MAX_TABLE_BYTES).encode()
    if b"\0" in data:
        raise InputError(f"{path}: not a text file. Save it as CSV in UTF-8.")
    lines = [line.decode() for line in islice(io.BytesIO(data), _HEADER_WITHIN)]
    words = [re.split(f'["{_SEPARATORS}]', line) for line in lines]
    known = [len(set(map(fold, line)).intersection(expected)) for line in words]
    if not any(known):
        raise InputError(
            f"{path}: no header in the first {_HEADER_WITHIN} rows. "
            f"Expected columns such as {', '.join(islice(expected, 4))}."
        )
    above = known.index(max(known))
    separator = max(_SEPARATORS, key=lines[above].count)
    spare = lines[above].count(separator) + 1  # the column after a separator that ends a row
    try:
        cells = pd.read_csv(
            io.BytesIO(data),
            sep=separator,
            skiprows=above,
            names=range(spare + 1),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        cause = str(error).rpartition("error: ")[2].strip()
        raise InputError(f"{path}: a row has too many cells, or an open quote: {cause}.") from None
    cells.index += above + 1
    if len(spilled := cells.index[cells[spare] != ""]):
        raise InputError(f"{path}, row {spilled[0]}: more cells than the header's {spare}.")
    header = list(map(fold, cells.iloc[0]))
    if repeated := sorted({name for name in header if name and header.count(name) > 1}):
        raise InputError(f"{path}, row {above + 1}: column '{repeated[0]}' appears twice.")
    rows = cells.iloc[1:].set_axis(header, axis="columns").drop(columns="", errors="ignore")
    return Sheet(path, rows[(rows.to_numpy() != "").any(axis=1)])


def _count(cell: str) -> float:
    if _TWO_WAYS.fullmatch(cell) and cell.endswith(".000"):
        raise ValueError(_IN_DOUBT)
    value = _number(_ungrouped(cell))
    if not (math.isnan(value) or value.is_integer()):
        raise ValueError("is not a whole number")
    return value


def _amount(cell: str, doubtful: str) -> float:
    """Read a positive number. `doubtful` is the mark that its column may use for thousands."""
    if not _TWO_WAYS.fullmatch(cell):
        cell = _ungrouped(cell)
    elif doubtful in cell:
        raise ValueError(_IN_DOUBT)
    if (value := _number(cell)) == 0:
        raise ValueError("is zero; leave the cell blank if nothing was measured")
    return value


def _ungrouped(cell: str) -> str:
    """Remove what could be thousands marks."""
    grouped = _GROUPED.fullmatch(cell)
    return cell.replace(grouped["mark"], "") if grouped else cell


def _number(cell: str) -> float:
    if cell.casefold() in _BLANKS:
        return math.nan
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        raise ValueError("is not a number") from None
    if value < 0 or value == math.inf:
        raise ValueError("is negative" if value < 0 else "is infinite")
    return value
