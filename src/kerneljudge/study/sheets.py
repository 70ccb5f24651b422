"""CSV as people and spreadsheets save it: any separator, letter case, title or empty rows."""

import csv
import io
import math
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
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
_DIGITS, _DECIMALS = re.compile(r"[0-9]*"), re.compile(r"[0-9.eE+-]*")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,. '\xa0\u202f])\d{3}(\1\d{3})*")
_GROUPED_DECIMAL = re.compile(r"([1-9]\d{0,2}([,. '\xa0\u202f])\d{3}(?:\2\d{3})*)(?!\2)[.,](\d+)")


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
        numbers = self._plain(name, _DIGITS)
        return self.parse(name, _count, float) if numbers is None else numbers

    def amounts(self, *names: str) -> dict[str, NDArray[np.float64]]:
        """Positive numbers. The columns together show whether a comma is the decimal mark."""
        numbers = {name: self._plain(name, _DECIMALS) for name in names}
        clean = {n: v for n, v in numbers.items() if v is not None and not (v <= 0).any()}
        if len(clean) == len(names):
            return clean
        cells = (cell for name in names if name in self.cells for cell in self.cells[name].unique())
        decimal_comma = any("," in cell and _shows_decimal_comma(cell.strip()) for cell in cells)
        return {
            name: self.parse(name, lambda cell: _amount(cell, decimal_comma), float)
            for name in names
        }

    def _plain(self, name: str, spelling: re.Pattern[str]) -> NDArray[np.float64] | None:
        """A column of numbers as programs write them, read at once; None for any other."""
        values = np.full(len(self.cells), math.nan)
        if name not in self.cells:
            return values
        cells = self.cells[name].to_numpy()
        filled = cells.astype(bool)
        if not spelling.fullmatch("".join(cells[filled].tolist())):
            return None
        try:
            values[filled] = cells[filled].astype(float)
        except ValueError:
            return None
        return None if np.isinf(values).any() else values


def fold(name: str) -> str:
    return re.sub(r"[\s\-]+", "_", plain(name).strip().casefold())


def read_sheet(path: Path, expected: Collection[str]) -> Sheet:
    """The table under the first row that holds the most `expected` column names."""
    data = read_text(path, MAX_TABLE_BYTES).encode()
    if b"\0" in data:
        raise InputError(f"{path}: not a text file. Save it as CSV in UTF-8.")
    separator, above, offset, header = _find_header(path, data[: 1 << 20], expected)
    if repeated := sorted({name for name in header if name and header.count(name) > 1}):
        raise InputError(f"{path}, row {above + 1}: column '{repeated[0]}' appears twice.")
    buffer = io.BytesIO(data)
    buffer.seek(offset)
    try:
        cells = pd.read_csv(
            buffer,
            sep=separator,
            names=range(len(header) + 1),  # one spare, for a separator that ends the row
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise InputError(f"{path}: {_parser_message(str(error), above)}.") from None
    cells.index += above + 1
    sheet = Sheet(path, _without_empty_rows(cells.iloc[1:]))
    spilled = sheet.cells.index[sheet.cells[len(header)].to_numpy() != ""]
    if len(spilled):
        raise sheet.error(spilled[0], f"more cells than the header's {len(header)}")
    named = {place: name for place, name in enumerate(header) if name}
    return Sheet(path, sheet.cells[list(named)].rename(columns=named))


def _find_header(
    path: Path, start: bytes, expected: Collection[str]
) -> tuple[str, int, int, list[str]]:
    """The separator, the rows and bytes above the header, and its names."""
    lines = start.splitlines(keepends=True)
    best, found = 0, None
    for separator in _SEPARATORS:
        text = (line.decode(errors="replace") for line in lines)
        reader, above = csv.reader(text, delimiter=separator, skipinitialspace=True), 0
        try:
            for row, cells in enumerate(islice(reader, _HEADER_WITHIN)):
                names = [fold(cell) for cell in cells]
                if (hits := len(set(names) & set(expected))) > best:
                    best, found = hits, (separator, row, sum(map(len, lines[:above])), names)
                above = reader.line_num
        except csv.Error:
            continue
    if found is None:
        raise InputError(
            f"{path}: no header in the first {_HEADER_WITHIN} rows. "
            f"Expected columns such as {', '.join(islice(expected, 4))}."
        )
    return found


def _parser_message(message: str, above: int) -> str:
    if line := re.search(r"fields in line (\d+)", message):
        return f"row {int(line[1]) + above} has more cells than the header"
    if line := re.search(r"string starting at row (\d+)", message):
        return f"row {int(line[1]) + above + 1} opens a quote that is never closed"
    return message.strip()


def _without_empty_rows(cells: pd.DataFrame) -> pd.DataFrame:
    empty = np.arange(len(cells))
    for name in cells:
        column = cells[name].to_numpy()[empty]
        empty = empty[~np.array(list(map(str.strip, column.tolist())), dtype=object).astype(bool)]
    return cells.drop(index=cells.index[empty]) if len(empty) else cells


def _shows_decimal_comma(cell: str) -> bool:
    return cell.rfind(",") > cell.rfind(".") and not _GROUPED.fullmatch(cell)


def _count(cell: str) -> float:
    if re.fullmatch(r"[1-9]\d{0,2}\.000", cell):
        raise ValueError("could hold a decimal mark or a thousands mark; drop the mark")
    value = _number(re.sub(r"\D", "", cell) if _GROUPED.fullmatch(cell) else cell)
    if not (math.isnan(value) or value.is_integer()):
        raise ValueError("is not a whole number")
    return value


def _amount(cell: str, decimal_comma: bool) -> float:
    if (decimal_comma or "," in cell or not cell.isascii()) and (group := _GROUPED.fullmatch(cell)):
        if group[2] or group[1] not in ",.":
            cell = re.sub(r"\D", "", cell)
        elif group[1] != ("," if decimal_comma else "."):
            raise ValueError("could hold a decimal mark or a thousands mark; drop thousands marks")
    value = _number(cell)
    if value == 0:
        raise ValueError("is zero; leave the cell blank if nothing was measured")
    return value


def _number(cell: str) -> float:
    try:
        value = float(cell)
    except ValueError:
        if cell.casefold() in _BLANKS:
            return math.nan
        if grouped := _GROUPED_DECIMAL.fullmatch(cell):
            cell = re.sub(r"\D", "", grouped[1]) + "." + grouped[3]
        try:
            value = float(cell.replace(",", "."))
        except ValueError:
            raise ValueError("is not a number") from None
    if value < 0 or value == math.inf:
        raise ValueError("is negative" if value < 0 else "is infinite")
    return value
