"""Loading observations from whatever holds them."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from kerneljudge.config import DEFAULT_STORE
from kerneljudge.errors import InputError
from kerneljudge.study.merge import merge
from kerneljudge.study.stores import read_store, read_sweeps
from kerneljudge.study.table import is_store, read_table


def read_source(path: Path, experiment: str = "") -> pd.DataFrame:
    """A store of runs, or an observations table in CSV or SQLite."""
    return read_store(path, experiment) if is_store(path) else read_table(path)


def load(paths: Sequence[Path], more: Sequence[pd.DataFrame] = ()) -> pd.DataFrame:
    tables = [*map(read_source, paths), *more]
    if not tables:
        raise InputError("Name an observations file; `kerneljudge extract` writes one.")
    table = merge(tables)
    if table.empty:
        raise InputError(f"{', '.join(map(str, paths))}: no observations.")
    return table


def read_canon(database: Path | None, runs: Sequence[str]) -> list[pd.DataFrame]:
    """Canon columns from a table's canon rows, or from a store's plain runs."""
    if database is None and not runs:
        return []
    path = database or DEFAULT_STORE
    if is_store(path):
        table = read_sweeps(path, runs)
    elif runs:
        raise InputError(f"--canon-run names runs of a store, and {path} is a table.")
    else:
        table = read_table(path)
        table = table[table["row_kind"] == "canon"]
    if table.empty:
        raise InputError(f"{path}: holds no canon column.")
    return [table]
