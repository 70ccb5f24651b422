"""`extract`: many sources into one observations table."""

import glob
import math
import re
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from kerneljudge.config import DEFAULT_STORE, project_file, project_settings
from kerneljudge.errors import InputError, suggestion
from kerneljudge.outputs import check_output
from kerneljudge.store.observations import REFERENCE_SETUP, Status
from kerneljudge.study import importers
from kerneljudge.study.cells import Study
from kerneljudge.study.mapping import read_mapped
from kerneljudge.study.merge import KEY, merge
from kerneljudge.study.sources import read_canon, read_source
from kerneljudge.study.table import write_table


@dataclass(frozen=True)
class Options:
    """Merge results into an observations table.

    Parameters
    ----------
    tables
        Observations tables or stores to merge.
    out
        The table to write: SQLite if it ends in .db or .sqlite, else CSV.
    runs
        A glob of run folders, stores or tables. A folder's name is its experiment. Repeatable.
    db
        A store or a table. Repeatable.
    regrades
        A glob of stores or tables whose newer grades replace the other sources'. Repeatable.
    study
        A study registered in pyproject.toml: its sources, and the setups that it expects.
    setup_prefix
        Keep the setups that start with this, and fold its waves (PREFIX-w2) into it.
    canon_db
        A store whose plain runs are read as sweeps of canon columns.
    canon_run
        Only this run of that store, as ID or NAME=ID. Repeatable.
    kernelbench
        A baseline file or eval_results.json, as FILE or NAME=FILE. Repeatable.
    level
        The KernelBench level of the results, and the only one to import.
    backendbench
        A full_results.json, as FILE or NAME=FILE. Repeatable.
    csv
        Any CSV with a row for each answer, read through --map. Repeatable.
    map
        COLUMN=SOURCE, COLUMN=:constant, or a template: setup={model}-{gpu}. Repeatable.
    where
        SOURCE=VALUE keeps only those rows of --csv. Repeatable.
    """

    tables: tuple[Path, ...] = ()
    _: KW_ONLY
    out: Path
    runs: tuple[str, ...] = ()
    db: tuple[Path, ...] = ()
    regrades: tuple[str, ...] = ()
    study: str | None = None
    setup_prefix: str | None = None
    canon_db: Path | None = None
    canon_run: tuple[str, ...] = ()
    kernelbench: tuple[str, ...] = ()
    level: int | None = None
    backendbench: tuple[str, ...] = ()
    csv: tuple[Path, ...] = ()
    map: tuple[str, ...] = ()
    where: tuple[str, ...] = ()


class _Registered(msgspec.Struct, rename="kebab", forbid_unknown_fields=True):
    runs: tuple[str, ...] = ()
    db: tuple[str, ...] = ()
    regrades: tuple[str, ...] = ()
    setup_prefix: str | None = None
    setups: tuple[str, ...] = ()


@dataclass(frozen=True)
class SeriesSummary:
    name: str
    canon: bool
    served: int
    solved: int
    owed: int
    geomean: float | None  # of the speedups of its solved kernels
    mixed_baselines: bool


@dataclass(frozen=True)
class Summary:
    out: Path
    rows: dict[str, int]  # by row_kind
    series: list[SeriesSummary]
    missing_setups: list[str]
    unmatched_regrades: int


def extract(options: Options) -> Summary:
    options, expected = _with_study(options)
    if (options.map or options.where) and not options.csv:
        raise InputError("--map and --where apply to --csv, which is not given.")
    if options.level is not None and not options.kernelbench:
        raise InputError("--level applies to --kernelbench, which is not given.")
    imported = (Path(word.split("=", 1)[-1]) for word in options.kernelbench + options.backendbench)
    check_output(options.out, [*options.csv, *imported], table=True)
    parts = [_under_prefix(part, options.setup_prefix) for part in _sources(options)]
    if not parts:
        raise InputError("Name a source, such as --db, --runs, --study, --kernelbench or --csv.")
    table, unmatched = _regraded(merge(parts), options)
    if table.empty:
        narrowed = f" under --setup-prefix {options.setup_prefix}" if options.setup_prefix else ""
        raise InputError(f"The sources hold no observations{narrowed}.")
    series = _summaries(table)
    write_table(table, options.out)
    counts = {str(kind): int(n) for kind, n in table.groupby("row_kind").size().items()}
    return Summary(options.out, counts, series, _missing(table, expected), unmatched)


def _with_study(options: Options) -> tuple[Options, tuple[str, ...]]:
    if options.study is None:
        return options, ()
    studies, file = project_settings("extract", "studies"), project_file()
    if file is None or options.study not in studies:
        raise InputError(
            f"No [tool.kerneljudge.extract.studies.{options.study}] in {file or 'pyproject.toml'}."
            + suggestion(options.study, studies)
        )
    try:
        study = msgspec.convert(studies[options.study], _Registered)
    except msgspec.ValidationError as error:
        raise InputError(f"{file}: study {options.study}: {error}.") from None
    root = Path(glob.escape(str(file.parent)))
    return replace(
        options,
        runs=(*options.runs, *(str(root / pattern) for pattern in study.runs)),
        db=(*options.db, *(file.parent / path for path in study.db)),
        regrades=(*options.regrades, *(str(root / pattern) for pattern in study.regrades)),
        setup_prefix=options.setup_prefix or study.setup_prefix,
    ), study.setups


def _sources(options: Options) -> Iterator[pd.DataFrame]:
    yield from map(read_source, (*options.tables, *options.db))
    yield from _globbed("--runs", options.runs)
    yield from read_canon(options.canon_db, options.canon_run)
    yield from importers.kernelbench(options.kernelbench, options.level)
    yield from map(importers.backendbench, options.backendbench)
    yield from (read_mapped(path, options.map, options.where) for path in options.csv)


def _globbed(flag: str, patterns: tuple[str, ...]) -> Iterator[pd.DataFrame]:
    for pattern in patterns:
        # Path.glob cannot take an absolute pattern.
        found = glob.glob(str(Path(pattern).expanduser()), recursive=True)  # noqa: PTH207
        if not found:
            raise InputError(f"{flag} {pattern}: nothing matches.")
        for path in sorted(Path(name).absolute() for name in found):
            yield from (read_source(file, _experiment(file)) for file in _files_of(path))


def _files_of(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    names = (DEFAULT_STORE, DEFAULT_STORE.name, "observations.csv", "observations.db")
    if files := [path / name for name in names if (path / name).is_file()]:
        return files
    raise InputError(f"{path}: holds none of {', '.join(map(str, names))}.")


def _experiment(store: Path) -> str:
    """A store's own name, or its run folder's if it has the default one."""
    if store.name != DEFAULT_STORE.name:
        return store.stem
    return (
        store.parent.parent if store.parent.name == DEFAULT_STORE.parent.name else store.parent
    ).name


def _under_prefix(table: pd.DataFrame, prefix: str | None) -> pd.DataFrame:
    if prefix is None:
        return table
    shared = (table["row_kind"] == "canon") | (table["setup"] == REFERENCE_SETUP)
    table = table[shared | table["setup"].str.startswith(prefix)].copy()
    for wave in table["experiment"].unique():
        if (named := re.fullmatch(r"(.+)-w\d+", wave)) and f"{named[1]}-".startswith(prefix):
            rows = table["experiment"] == wave
            setups = table.loc[rows, "setup"].str.replace(wave, named[1], n=1, regex=False)
            table.loc[rows, "setup"], table.loc[rows, "experiment"] = setups, named[1]
    return table


def _regraded(table: pd.DataFrame, options: Options) -> tuple[pd.DataFrame, int]:
    """Regrades replace answers and never add one; those that match none are counted."""
    parts, unmatched = [], 0
    for part in _globbed("--regrades", options.regrades):
        answers = _under_prefix(part[part["row_kind"] == "answer"], options.setup_prefix)
        answers = _renamed_as(table, answers)
        matched = answers.merge(table[KEY].astype(answers[KEY].dtypes.to_dict()), on=KEY)
        unmatched += len(answers) - len(matched)
        parts.append(matched)
    return merge([table, *parts]) if parts else table, unmatched


def _renamed_as(table: pd.DataFrame, answers: pd.DataFrame) -> pd.DataFrame:
    """A copy of a store names its plain runs anew, so find their answers by source digest."""
    same = ["kernel", "dtype", "slot", "source"]
    strange = ~answers["setup"].isin(table["setup"].unique()) & (answers["source"] != "")
    naming = ["experiment", "setup", "condition", "attempt"]
    originals = table.loc[(table["source"] != "") & (table["model"] == ""), same + naming]
    found = answers[strange].merge(originals, on=same, how="left", suffixes=("_copy", ""))
    found = found.fillna({name: found[f"{name}_copy"] for name in naming})
    return pd.concat([answers[~strange], found[answers.columns]]) if strange.any() else answers


def _summaries(table: pd.DataFrame) -> list[SeriesSummary]:
    study = Study(table)
    runs = study.episodes
    flags = runs.assign(solved=runs["status"] == Status.SOLVED, owed=runs["status"] == Status.OWED)
    cells = flags.groupby(["series", "kernel"]).agg(
        solved=("solved", "any"), owed=("owed", "any"), speedup=("speedup", "median")
    )
    totals = cells.assign(log=np.log(cells["speedup"]), served=1).groupby("series")
    counts, logs = totals[["served", "solved", "owed"]].sum(), totals["log"].mean()
    named = runs[runs["speedup"].notna() & (runs["baseline"] != "")]
    mixed = named.groupby("series")["baseline"].nunique() > 1
    return [
        SeriesSummary(
            name,
            study.series[name].canon,
            served,
            solved,
            owed,
            None if math.isnan(logs[name]) else math.exp(logs[name]),
            bool(mixed.get(name, False)),
        )
        for name, served, solved, owed in counts.itertuples(name=None)
    ]


def _missing(table: pd.DataFrame, expected: tuple[str, ...]) -> list[str]:
    """The study's setups without a row; with no such list, the holes in each experiment's grid."""
    if expected:
        return sorted(set(expected) - set(table["setup"].unique()))
    fields = ["experiment", "model", "language", "packet"]
    setups = table.loc[(table["model"] != "") & (table["experiment"] != ""), fields]
    missing = []
    for experiment, grid in setups.drop_duplicates().groupby("experiment"):
        present = set(grid[fields[1:]].itertuples(index=False, name=None))
        missing += [
            "-".join(filter(None, (str(experiment), model, *variant)))
            for model in {row[0] for row in present}
            for variant in {row[1:] for row in present}
            if (model, *variant) not in present
        ]
    return sorted(missing)
