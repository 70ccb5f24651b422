"""`extract`: many sources into one observations table."""

import glob
import re
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path

import msgspec
import pandas as pd

from kerneljudge.config import DEFAULT_STORE, project_file, project_settings
from kerneljudge.errors import InputError, suggestion
from kerneljudge.outputs import check_output
from kerneljudge.store.observations import REFERENCE_SETUP
from kerneljudge.study.cautions import cautions
from kerneljudge.study.cells import Study
from kerneljudge.study.importers import kernelbench
from kerneljudge.study.importers.backendbench import Device, read_backendbench
from kerneljudge.study.importers.files import Imported, matching
from kerneljudge.study.importers.flashinfer import read_flashinfer
from kerneljudge.study.importers.mapping import read_mapped
from kerneljudge.study.merge import KEY, merge, one_name_a_problem
from kerneljudge.study.selection import given_flags
from kerneljudge.study.sources import read_canon, read_source
from kerneljudge.study.summaries import SeriesSummary, missing_setups, series_summaries
from kerneljudge.study.table import write_table


@dataclass(frozen=True)
class Options:
    """Merge results into an observations table."""

    tables: tuple[Path, ...] = ()
    """Observations tables or stores to merge."""
    _: KW_ONLY
    out: Path
    """The table to write: SQLite if it ends in .db or .sqlite, else CSV."""
    runs: tuple[str, ...] = ()
    """A glob of run folders, stores or tables. A folder's name is its experiment. Repeatable."""
    db: tuple[Path, ...] = ()
    """A store or a table. Repeatable."""
    regrades: tuple[str, ...] = ()
    """A glob of stores or tables whose newer grades replace the other sources'. Repeatable."""
    study: str | None = None
    """A study registered in pyproject.toml: its sources, and the setups that it expects."""
    setup_prefix: str | None = None
    """Keep the setups that start with this, and fold its waves (PREFIX-w2) into it."""
    canon_db: Path | None = None
    """A store whose plain and bench runs are read as sweeps of canon columns."""
    canon_run: tuple[str, ...] = ()
    """Only this run of that store, as ID or NAME=ID. Repeatable."""
    kernelbench: tuple[str, ...] = ()
    """A run folder, a folder of them, an eval_results.json or a baseline file, as PATH or
    NAME=PATH. Repeatable; the first baseline is that of the results."""
    level: int | None = None
    """The only KernelBench level to import, and that of results whose folder does not show it."""
    backendbench: tuple[str, ...] = ()
    """A full_results.json, as FILE or NAME=FILE. Repeatable."""
    csv: tuple[Path, ...] = ()
    """Any CSV with a row for each answer, read through --map. Repeatable."""
    map: tuple[str, ...] = ()
    """COLUMN=SOURCE, COLUMN=:constant, or a template: setup={model}-{gpu}. Repeatable."""
    where: tuple[str, ...] = ()
    """SOURCE=VALUE keeps only those rows of --csv. Repeatable."""
    problems: Path | None = None
    """KernelBench's problem folder, as the runs had it. Otherwise the one in their checkout."""
    allow_other_machine: bool = False
    """Join results to a baseline that was timed on another machine, and label them so."""
    attempted_only: bool = False
    """Do not count the KernelBench problems that a run has no result for."""
    backendbench_device: Device | None = None
    """Where that ran: BackendBench writes a CPU's times in seconds. Otherwise told by the times."""
    flashinfer: tuple[str, ...] = ()
    """FlashInfer-Bench's traces: a data set's folder or a file, as PATH or NAME=PATH.
    Repeatable."""


# The flags that mean something only beside a source's.
_DEPENDENT = {
    "csv": ("map", "where"),
    "kernelbench": ("level", "problems", "allow_other_machine", "attempted_only"),
    "backendbench": ("backendbench_device",),
}


class _Registered(msgspec.Struct, rename="kebab", forbid_unknown_fields=True):
    runs: tuple[str, ...] = ()
    db: tuple[str, ...] = ()
    regrades: tuple[str, ...] = ()
    setup_prefix: str | None = None
    setups: tuple[str, ...] = ()


@dataclass(frozen=True)
class Summary:
    out: Path
    rows: dict[str, int]  # by row_kind
    series: list[SeriesSummary]
    missing_setups: list[str]
    unmatched_regrades: int
    cautions: list[str]


def extract(options: Options) -> Summary:
    options, expected = _with_study(options)
    _check_flags(options)
    imports = list(_imports(options))
    check_output(options.out, [file for one in imports for file in one.files], table=True)
    sources = [*_sources(options), *(table for one in imports for table in one.tables)]
    parts = [_under_prefix(part, options.setup_prefix) for part in sources]
    if not parts:
        raise InputError("Name a source, such as --db, --runs, --study, --kernelbench or --csv.")
    table, unmatched = _regraded(merge(parts), options)
    if table.empty:
        narrowed = f" under --setup-prefix {options.setup_prefix}" if options.setup_prefix else ""
        raise InputError(f"The sources hold no observations{narrowed}.")
    study = Study(table)
    every = list(study.series.values())
    said = [note for one in imports for note in one.notes]
    said += cautions(study, every, study.kernels(None, every))
    series = series_summaries(study)
    write_table(table, options.out)
    counts = {str(kind): int(n) for kind, n in table.groupby("row_kind").size().items()}
    return Summary(options.out, counts, series, missing_setups(table, expected), unmatched, said)


def _check_flags(options: Options) -> None:
    for source, names in _DEPENDENT.items():
        if (flags := given_flags(options, names)) and not getattr(options, source):
            raise InputError(f"{flags[0]} applies to --{source}, which is not given.")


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


def _imports(options: Options) -> Iterator[Imported]:
    request = kernelbench.Request(
        words=options.kernelbench,
        level=options.level,
        problems=options.problems,
        allow_other_machine=options.allow_other_machine,
        attempted_only=options.attempted_only,
    )
    yield kernelbench.read_kernelbench(request)
    yield from (read_backendbench(w, options.backendbench_device) for w in options.backendbench)
    yield from map(read_flashinfer, options.flashinfer)
    yield from (read_mapped(path, options.map, options.where) for path in options.csv)


def _globbed(flag: str, patterns: tuple[str, ...]) -> Iterator[pd.DataFrame]:
    for pattern in patterns:
        if not (found := matching(pattern)):
            raise InputError(f"{flag} {pattern}: nothing matches.")
        for path in map(Path.absolute, found):
            yield from (read_source(file, _experiment(file)) for file in _files_of(path))


def _files_of(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    names = (DEFAULT_STORE, DEFAULT_STORE.name, "observations.csv", "observations.db")
    if files := [path / name for name in names if (path / name).is_file()]:
        return files
    hint = " KernelBench's runs go to --kernelbench." if any(path.glob("eval_results.json")) else ""
    raise InputError(f"{path}: holds none of {', '.join(map(str, names))}.{hint}")


def _experiment(store: Path) -> str:
    """A store's own name, or its run folder's if it has the default one."""
    if store.name != DEFAULT_STORE.name:
        return store.stem
    hidden = store.parent.name == DEFAULT_STORE.parent.name
    return (store.parent.parent if hidden else store.parent).name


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
    """Replace answers by their regrades, and count the regrades that match no answer."""
    parts, unmatched = [], 0
    for part in _globbed("--regrades", options.regrades):
        answers = _under_prefix(part[part["row_kind"] == "answer"], options.setup_prefix)
        answers = _renamed_as(table, one_name_a_problem(answers, table))
        matched = answers.merge(table[KEY].astype(answers[KEY].dtypes.to_dict()), on=KEY)
        unmatched += len(answers) - len(matched)
        parts.append(matched)
    return merge([table, *parts]) if parts else table, unmatched


def _renamed_as(table: pd.DataFrame, answers: pd.DataFrame) -> pd.DataFrame:
    """Rename regrades to the answers with their source digest; a store's copy names runs anew."""
    same = ["kernel", "dtype", "slot", "source"]
    strange = ~answers["setup"].isin(table["setup"].unique()) & (answers["source"] != "")
    naming = ["experiment", "setup", "condition", "attempt"]
    originals = table.loc[(table["source"] != "") & (table["model"] == ""), same + naming]
    found = answers[strange].merge(originals, on=same, how="left", suffixes=("_copy", ""))
    found = found.fillna({name: found[f"{name}_copy"] for name in naming})
    return pd.concat([answers[~strange], found[answers.columns]]) if strange.any() else answers
