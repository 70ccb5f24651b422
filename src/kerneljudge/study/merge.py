"""Merging sources by natural key. The result does not depend on their order."""

from collections.abc import Sequence

import pandas as pd

from kerneljudge.errors import InputError
from kerneljudge.store.observations import NATURAL_KEY, REFERENCE_SETUP, Status
from kerneljudge.study.names import problem_number
from kerneljudge.study.table import COLUMNS, REMARKS, SETUP_FIELDS, place

KEY = list(NATURAL_KEY)


def merge(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """One row a key, sorted by key."""
    table = pd.concat([part.assign(part=n) for n, part in enumerate(tables)], ignore_index=True)
    table = _one_description_a_setup(one_name_a_problem(table, table))
    table["key"] = table.groupby(KEY, dropna=False).ngroup()
    contested = table["key"].duplicated(keep=False)
    if contested.any():
        rivals = table[contested]
        table = table.drop(index=rivals.index.difference(_winners(rivals)))
    return table.sort_values("key").drop(columns=["key", "part"]).reset_index(drop=True)


def one_name_a_problem(rows: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    """`rows`, with a problem that has only its number under the name that `known` gives it."""
    names: dict[str, list[str]] = {}
    for kernel in sorted(known["kernel"].unique()):
        if (number := problem_number(kernel)) and number != kernel:
            names.setdefault(number, []).append(kernel)
    bare = rows["kernel"].isin(names)
    if not bare.any():
        return rows
    for number in rows.loc[bare, "kernel"].unique():
        if len(names[number]) > 1:
            row = rows[rows["kernel"] == number].iloc[0]
            raise InputError(
                f"{place(row)}: {number} could be {' or '.join(names[number])}. "
                "The sources are of different versions of the problems."
            )
    full = {number: spellings[0] for number, spellings in names.items()}
    return rows.assign(kernel=rows["kernel"].mask(bare, rows["kernel"].map(full)))


def _one_description_a_setup(table: pd.DataFrame) -> pd.DataFrame:
    """Fill in a setup's fields where a row leaves all four blank, and refuse rows that differ."""
    fields = list(SETUP_FIELDS)
    own = (table["row_kind"] != "canon") & (table["setup"] != REFERENCE_SETUP)
    forms = table.loc[own, ["setup", *fields, "origin", "row"]].drop_duplicates(["setup", *fields])
    described = forms[(forms[fields] != "").any(axis=1)]
    _refuse(described, ["setup"], fields, "is held differently")
    if len(forms) > forms["setup"].nunique():
        bare = own & (table[fields] == "").all(axis=1)
        for name in fields:
            known = table.loc[bare, "setup"].map(described.set_index("setup")[name])
            table.loc[bare, name] = known.fillna("")
        implied = bare & (table["condition"] == "default") & (table["packet"] != "")
        table.loc[implied, "condition"] = table.loc[implied, "packet"]
    return table


def _winners(rivals: pd.DataFrame) -> "pd.Index[int]":
    _refuse(rivals, ["part", "key", "graded_at"], [], "has a duplicate key")
    # Owed stands for a fault of the judge too, and replaces nothing but the lack of a result.
    for ungraded in (Status.MISSING, Status.OWED):
        better = rivals["status"] != ungraded
        rivals = rivals[better | ~better.groupby(rivals["key"]).transform("any")]
    sourced = rivals[rivals["source"] != ""].drop_duplicates(["key", "source"])
    _refuse(sourced, ["key"], ["source"], "is held differently")
    # Two sources may file one result under different experiments.
    values = [name for name in COLUMNS if name not in (*KEY, "experiment", *REMARKS)]
    fullest_first = rivals.sort_values(
        ["experiment", *REMARKS], ascending=[True] + [False] * len(REMARKS)
    )
    distinct = fullest_first.drop_duplicates(["key", *values])
    distinct = _without_unjoined(distinct, values)
    _refuse(distinct, ["key", "graded_at"], values, "is held differently")
    return distinct.sort_values("graded_at").drop_duplicates("key", keep="last").index


def _without_unjoined(rows: pd.DataFrame, values: list[str]) -> pd.DataFrame:
    """Drop a result that has no baseline if it was also imported with one."""
    own = ["key", *(name for name in values if not name.startswith("baseline"))]
    joined = (rows["baseline"] != "") | rows["baseline_ms"].notna()
    if joined.all() or not joined.any():
        return rows
    same = rows.groupby(own, dropna=False).ngroup()
    return rows[joined | ~joined.groupby(same).transform("any")]


def _refuse(rows: pd.DataFrame, key: list[str], shown: list[str], fault: str) -> None:
    """Refuse two rows that agree on `key`, naming both and where they differ."""
    again = rows[rows.duplicated(key)]
    if again.empty:
        return
    second = again.iloc[0]
    first = rows[(rows[key] == second[key]).all(axis=1)].iloc[0]
    what = f"{second['row_kind']} of kernel {second['kernel']}, " if "kernel" in rows else ""
    differences = "; ".join(
        f"{name} is {_shown(second[name])} here and {_shown(first[name])} there"
        for name in shown
        if _shown(second[name]) != _shown(first[name])
    )
    hint = differences or "Give repeats their own slot or attempt"
    raise InputError(
        f"{place(second)}: {what}setup {second['setup']} {fault} (see {place(first)}). {hint}."
    )


def _shown(value: object) -> str:
    return "blank" if str(value) in ("", "nan") else str(value)
