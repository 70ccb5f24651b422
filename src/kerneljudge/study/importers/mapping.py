"""Any CSV as observations, through a column mapping."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from kerneljudge.errors import InputError, suggestion
from kerneljudge.store.observations import Status
from kerneljudge.study.importers.files import Imported
from kerneljudge.study.names import plain
from kerneljudge.study.sheets import Sheet, fold, read_sheet
from kerneljudge.study.table import COLUMNS, TESTS, TOKENS, WORDED_REMARKS, from_sheet

_FIELD = re.compile(r"\{([^{}]+)\}")
_TOKENS = [*TOKENS, "tokens_total"]
_EPISODE = ["setup", "condition", "kernel", "dtype", "slot"]
_STATUS_WORDS = {
    **dict.fromkeys(("true", "yes", "1", "pass", "passed", "ok", "correct"), Status.SOLVED.value),
    **dict.fromkeys(("false", "no", "0", "fail", "wrong", "error"), Status.FAILED.value),
}


def read_mapped(path: Path, mapping: Sequence[str], where: Sequence[str]) -> Imported:
    """An answer for each row, and an episode if tokens are mapped.

    `mapping` holds `COLUMN=SOURCE`, or a template such as `setup=v3-{model}-{gpu}`.
    """
    templates = _templates(mapping)
    filters = [_split("--where", word) for word in where]
    named = [fold(name) for text in templates.values() for name in _FIELD.findall(text) or [text]]
    sheet = read_sheet(path, [*named, *(name for name, _ in filters), *COLUMNS])
    for name, value in filters:
        sheet.require(name)
        held = sheet.parse(name, lambda cell: plain(cell).casefold())
        sheet = Sheet(path, sheet.cells[held == plain(value).casefold()])
        if sheet.cells.empty:
            raise InputError(f"{path}: --where {name}={value} leaves no row.")
    cells = sheet.cells[[name for name in COLUMNS if name in sheet.cells]].copy()
    for name, template in templates.items():
        cells[name] = _filled(sheet, name, template)
    answers = _answers(Sheet(path, cells))
    if not set(_TOKENS) & set(cells):
        return Imported([answers], [path])
    table = pd.concat([answers.assign(**dict.fromkeys(_TOKENS, float("nan"))), _spent(answers)])
    notes = []
    if free := answers.loc[answers[_TOKENS].sum(axis=1, min_count=1) == 0, "row"].tolist():
        notes.append(
            f"{path}: rows with 0 tokens: {len(free)}, first row {free[0]}. No answer is free, so "
            "their cost is left blank, as not known."
        )
    return Imported([table], [path], notes)


def _templates(mapping: Sequence[str]) -> dict[str, str]:
    templates: dict[str, str] = {}
    for name, template in (_split("--map", word) for word in mapping):
        if name not in COLUMNS:
            raise InputError(
                f"--map {name}: no such observation column.{suggestion(name, COLUMNS)}"
            )
        if name in templates:
            raise InputError(f"--map {name}: mapped twice.")
        templates[name] = template
    return templates


def _split(flag: str, word: str) -> tuple[str, str]:
    name, equals, value = word.partition("=")
    if not equals:
        raise InputError(f"{flag} {word}: expected COLUMN=VALUE.")
    return fold(name), value.strip()


def _filled(sheet: Sheet, name: str, template: str) -> "pd.Series[str]":
    if template.startswith(":"):
        template = template[1:]
    elif not _FIELD.search(template):
        template = f"{{{template}}}"
    column = pd.Series("", index=sheet.cells.index, dtype=object, name=name)
    for place, piece in enumerate(_FIELD.split(template)):
        if place % 2:  # the pieces are text and names in turn
            sheet.require(fold(piece))
            column = column + sheet.text(fold(piece))
        else:
            column = column + piece
    return column.astype(object)


def _answers(sheet: Sheet) -> pd.DataFrame:
    cells = sheet.cells
    if "setup" not in cells and "model" in cells:
        cells["setup"] = cells["model"]
    if "row_kind" not in cells:
        cells["row_kind"] = "answer"
    for name in ("setup", "kernel", "status", "candidate_ms"):
        if name not in cells:
            raise InputError(f"{sheet.path}: no column is '{name}'. Add --map {name}=COLUMN.")
    cells["status"] = sheet.parse("status", lambda cell: _STATUS_WORDS.get(cell.casefold(), cell))
    failed = cells["status"].str.casefold() != Status.SOLVED
    for name in {"baseline_ms", "candidate_ms"} & set(cells):
        # Other harnesses write -1 or 0 for the time of a kernel that failed.
        cells.loc[failed & cells[name].str.fullmatch(r"\s*(-1|0)([.,]0*)?\s*"), name] = ""
    for name in {"slot", "attempt"} & set(cells):
        cells[name] = _numbered(cells, name)
    return from_sheet(Sheet(sheet.path, cells.astype(object)))


def _numbered(cells: pd.DataFrame, name: str) -> "pd.Series[str]":
    """Number labels, such as run folders, from 1 in text order, for each setup and kernel."""
    if cells[name].str.fullmatch(r"\s*(\d+(\.0*)?)?\s*").all():
        return cells[name]
    order = pd.Series(pd.factorize(cells[name], sort=True)[0], index=cells.index)
    episodes = order.groupby([cells["setup"].map(plain), cells["kernel"].map(plain)])
    return episodes.rank("dense").astype(int).astype(str)


def _spent(answers: pd.DataFrame) -> pd.DataFrame:
    """Each episode's tokens, over all its attempts. One unrecorded attempt leaves them blank."""
    tokens = answers[_TOKENS].where(answers[_TOKENS].sum(axis=1) > 0)
    episodes = answers.groupby(_EPISODE).ngroup()
    unrecorded = tokens.isna().groupby(episodes).transform("any")
    total = tokens.groupby(episodes).transform("sum").mask(unrecorded)
    texts = ("status", "baseline", "baseline_machine", "graded_at", "source", *WORDED_REMARKS)
    blank = dict.fromkeys(texts, "")
    unknown = dict.fromkeys(("attempt", "baseline_ms", "candidate_ms", *TESTS), float("nan"))
    rows = answers.assign(row_kind="episode", **blank, **unknown, **{n: total[n] for n in _TOKENS})
    return rows.sort_values(["experiment", "machine", "preset"]).drop_duplicates(_EPISODE)
