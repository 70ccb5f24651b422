"""The observations table: its columns, and reading and writing it as CSV or SQLite.

In memory every column is present; text is "" and a number NaN where blank. `origin` and `row`
say where each observation came from.
"""

import re
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from kerneljudge.core.reading import date_reader
from kerneljudge.errors import InputError
from kerneljudge.outputs import SQLITE_HEADER, writing
from kerneljudge.store.observations import Observation, Status
from kerneljudge.study.csvfile import cell_text, write_frame
from kerneljudge.study.sheets import Sheet, read_sheet

SETUP_FIELDS = ("model", "language", "packet", "harness")
TOKENS = ("tokens_fresh_input", "tokens_cached_input", "tokens_output")
TESTS = ("tests_passed", "tests_total", "tests_refused", "tests_unjudged")
# These describe a result without being it, so sources that differ in them still agree.
WORDED_REMARKS = ("domain", "note", "cause", "harness_status", "judged")
REMARKS = (*TESTS, *WORDED_REMARKS)
COLUMNS = (
    "row_kind", "experiment", "setup", *SETUP_FIELDS, "condition", "kernel", "slot",
    "machine", "preset", "dtype", "attempt", "status", "baseline", "baseline_ms",
    "candidate_ms", "graded_at", "source", *TOKENS, "tokens_total", "scaling_ranks",
    "scaling_ranked_ns", "scaling_single_rank_ns", "scaling_mode", "scaling_work_ratio",
    "scaling_efficiency", "baseline_machine", *REMARKS,
)  # fmt: skip
_COUNTS = ("slot", "attempt", *TOKENS, "tokens_total", "scaling_ranks", *TESTS)
_AMOUNTS = (
    "baseline_ms", "candidate_ms", "scaling_ranked_ns", "scaling_single_rank_ns",
    "scaling_work_ratio", "scaling_efficiency",
)  # fmt: skip
_NEEDED = {
    "answer": ("status", "candidate_ms"),
    "episode": (),
    "canon": ("status", "candidate_ms"),
    "scaling": ("scaling_ranks", "scaling_ranked_ns", "scaling_single_rank_ns"),
}
_SPELLED = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}\+00:00")
_SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")


def is_sqlite(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(SQLITE_HEADER)) == SQLITE_HEADER
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def is_store(path: Path) -> bool:
    """Whether the file is a store of runs, as opposed to an observations table."""
    return is_sqlite(path) and bool(_query(path, "SELECT 1 FROM sqlite_master WHERE name='runs'"))


def read_table(path: Path) -> pd.DataFrame:
    if not is_sqlite(path):
        return from_sheet(read_sheet(path, COLUMNS))
    listed = _query(path, "SELECT lower(name) FROM pragma_table_info('observations')")
    if not listed:
        raise InputError(f"{path}: no such table: observations.")
    query = "SELECT {} FROM observations ORDER BY rowid"
    names = [name for name in COLUMNS if (name,) in listed]
    columns = ((name, chain.from_iterable(_query(path, query.format(name)))) for name in names)
    return _from_values(path, columns)


def from_records(origin: Path, records: Sequence[Observation]) -> pd.DataFrame:
    """Read typed rows as a file of them would be read."""
    rows = msgspec.to_builtins(records)
    return _from_values(origin, ((name, [row.get(name) for row in rows]) for name in COLUMNS))


def _from_values(origin: Path, columns: Iterable[tuple[str, Iterable[object]]]) -> pd.DataFrame:
    """Take one column at a time, and share equal cells, which keeps a large table small."""
    cells = {name: list(map(cache(cell_text), values)) for name, values in columns}
    frame = pd.DataFrame(cells, dtype=object)
    return from_sheet(Sheet(origin, frame.set_axis(frame.index + 1)))


def from_sheet(sheet: Sheet) -> pd.DataFrame:
    """Check the cells of observations, and give each column its type."""
    sheet.require("row_kind", "setup", "kernel")
    columns = sheet.amounts(*_AMOUNTS) | {name: sheet.counts(name) for name in _COUNTS}
    columns["graded_at"] = _dates(sheet)
    columns["row_kind"] = sheet.parse("row_kind", _one_of(*_NEEDED))
    columns["status"] = sheet.parse("status", _one_of(*Status, ""))
    columns["scaling_mode"] = sheet.parse("scaling_mode", _one_of("strong", "weak", ""))
    columns |= {name: sheet.text(name) for name in COLUMNS if name not in columns}
    _require_columns(sheet, columns["row_kind"])
    if "tokens_cached_input" not in sheet.cells:  # a file with no use for it: nothing was cached
        columns["tokens_cached_input"][_filled(columns["tokens_fresh_input"])] = 0
    _check(sheet, columns)
    _fill_defaults(columns)
    columns["origin"] = np.full(len(sheet.cells), str(sheet.path), dtype=object)
    columns["row"] = sheet.cells.index.to_numpy()
    series = {name: pd.Series(column, dtype=column.dtype) for name, column in columns.items()}
    return pd.DataFrame(series, copy=False)


def _dates(sheet: Sheet) -> Any:
    """Spell `graded_at` in one zone and at one length, so that text order is time order."""
    read = date_reader(map(str.strip, sheet.cells.get("graded_at", pd.Series()).unique()))

    def spelled(cell: str) -> str:
        when = cell and read(cell)  # even one that is spelled so may be no date
        if not when or _SPELLED.fullmatch(cell):
            return cell
        return when.isoformat(timespec="microseconds")

    return sheet.parse("graded_at", spelled)


def write_table(table: pd.DataFrame, path: Path) -> None:
    """SQLite or CSV by the suffix, with the columns that the table has a use for."""
    needed = {name for kind in table["row_kind"].unique() for name in _NEEDED[kind]}
    if (table["row_kind"] == "episode").any():
        needed.update(TOKENS)
    names = [name for name in COLUMNS if name in needed or _filled(table[name].to_numpy()).any()]
    writer = _write_sqlite if path.suffix.lower() in _SQLITE_SUFFIXES else write_frame
    writer(path, table[names])


def _write_sqlite(path: Path, table: pd.DataFrame) -> None:
    names, rows = list(table.columns), table.itertuples(index=False, name=None)
    kinds = dict.fromkeys(_COUNTS, "INTEGER") | dict.fromkeys(_AMOUNTS, "REAL")
    declared = ", ".join(f"{name} {kinds.get(name, 'TEXT')}" for name in names)
    values = ", ".join(["NULLIF(?, '')"] * len(names))
    try:
        with (
            writing(path, table=True) as draft,
            closing(sqlite3.connect(draft)) as database,
            database,
        ):
            database.execute(f"CREATE TABLE observations ({declared})")
            database.executemany(f"INSERT INTO observations VALUES ({values})", rows)
    except sqlite3.Error as error:
        raise InputError(f"{path}: cannot write: {error}.") from None


def place(row: "pd.Series[Any] | Mapping[str, Any]") -> str:
    return f"{row['origin']}, row {row['row']}"


def _query(path: Path, statement: str) -> list[Any]:
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            return database.execute(statement).fetchall()
    except sqlite3.Error as error:
        raise InputError(f"{path}: {error}.") from None


def _filled(column: Any) -> Any:
    return column != "" if column.dtype == object else ~np.isnan(column)


def _require_columns(sheet: Sheet, kinds: Any) -> None:
    for kind in pd.unique(kinds):
        sheet.require(*_NEEDED[kind])
    if (kinds == "episode").any() and "tokens_total" not in sheet.cells:
        sheet.require("tokens_fresh_input", "tokens_output")


def _check(sheet: Sheet, columns: dict[str, Any]) -> None:
    episode, scaling = columns["row_kind"] == "episode", columns["row_kind"] == "scaling"
    counted = columns["tests_passed"] + np.nan_to_num(columns["tests_refused"])
    faults = {
        "setup is blank": columns["setup"] == "",
        "kernel is blank": columns["kernel"] == "",
        "status is blank": (columns["status"] == "") & ~episode & ~scaling,
        "scaling_ranks must be 1 or more": scaling & ~(columns["scaling_ranks"] >= 1),
        "tests_passed is above tests_total, less any refused": counted > columns["tests_total"],
    }
    for cause, rows in faults.items():
        if rows.any():
            raise sheet.error(sheet.cells.index[rows.argmax()], cause)


def _fill_defaults(columns: dict[str, Any]) -> None:
    """Give each key column one spelling, so that equal keys compare equal."""
    kinds = columns["row_kind"]
    implied = np.where(columns["packet"] == "", "default", columns["packet"])
    columns["condition"] = np.where(columns["condition"] == "", implied, columns["condition"])
    columns["slot"] = np.nan_to_num(columns["slot"])
    attempts = np.nan_to_num(columns["attempt"], nan=1)
    columns["attempt"] = np.where(kinds == "answer", attempts, np.nan)
    columns["scaling_mode"][(kinds == "scaling") & (columns["scaling_mode"] == "")] = "strong"


def _one_of(*choices: str) -> Callable[[str], str]:
    def read(cell: str) -> str:
        if cell.casefold() not in choices:
            raise ValueError(f"is not one of {', '.join(filter(None, choices))}")
        return cell.casefold()

    return read
