"""Reading other tools' JSON, YAML and dates, with errors that name the file and the cause."""

import json
import re
import warnings
from collections.abc import Callable, Iterable
from copy import deepcopy
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from dateutil import parser

from kerneljudge.config import read_text
from kerneljudge.errors import InputError

_T = TypeVar("_T")
_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.]\d{4}\b")
_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 2))


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def parse_json(text: str, where: object) -> Any:
    if not text.strip():
        raise InputError(f"{where}: is empty.")
    try:  # the harnesses write NaN and Infinity, which only this parser reads
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}: not JSON: {error}.") from None


def typed(content: Any, kind: type[_T], where: object, what: str) -> _T:
    """Convert plain data to `kind`. Numbers may be spelled as text, and truth values as 0 and 1."""
    try:
        return msgspec.convert(content, kind, strict=False)
    except msgspec.ValidationError as error:
        why = _with_keys(deepcopy(content), kind, str(error))
        raise InputError(f"{where}: not {what}: {why}.") from None


def _with_keys(content: Any, kind: type, message: str) -> str:
    """Name the key for which msgspec writes `[...]`: the one whose entry alone fails alike."""
    head, dots, _ = message.partition("[...]")
    holder = content
    if dots:
        for step in re.findall(r"[^.\[\]]+", head.rpartition("`$")[2]):
            holder = holder[int(step)] if isinstance(holder, list) else holder[step]
    if not dots or not isinstance(holder, dict):
        return message
    for key, value in list(holder.items()):
        holder.clear()
        holder[key] = value
        try:
            msgspec.convert(content, kind, strict=False)
        except msgspec.ValidationError as error:
            if str(error) == message:
                return message.replace("[...]", f".{key}", 1)
    return message


def date_reader(column: Iterable[str]) -> Callable[[str], datetime]:
    """Return a function from one of these texts to its time in UTC, or to a ValueError.

    A time without a zone is UTC. The column's days above 12 show whether the day comes first.
    """
    dates = [(int(date[1]), int(date[2])) for date in map(_YEAR_LAST.match, column) if date]
    shown = {first > 12 for first, second in dates if max(first, second) > 12}
    orders = list(shown) * 2 if len(shown) == 1 else [False, True]

    def read(text: str) -> datetime:
        try:
            return _in_utc(datetime.fromisoformat(text.replace("/", "-")))
        except (ValueError, OverflowError):
            return read_loosely(text)

    def read_loosely(text: str) -> datetime:
        try:  # twice, so that whatever the parser would have to guess shows as a difference
            with warnings.catch_warnings(action="error"):  # of an unknown zone
                one, other = (
                    _in_utc(parser.parse(text, default=default, dayfirst=day_first))
                    for default, day_first in zip(_DEFAULTS, orders, strict=True)
                )
        except (ValueError, OverflowError, Warning):
            raise ValueError("is not a date such as 2026-03-01 14:30") from None
        if one != other:
            raise ValueError("leaves the day or the month in doubt; write it as 2026-03-01 14:30")
        return one

    return read


def _in_utc(when: datetime) -> datetime:
    return when.astimezone(UTC) if when.tzinfo else when.replace(tzinfo=UTC)
